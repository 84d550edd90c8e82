//! Servers that misbehave.

use std::io::Write;
use std::time::Duration;

use hrx_test_support::server::{Reply, Seen, Server, Then};
use hrx_test_support::{Release, Run, World};

use crate::samples::{KIB, Samples, files_below, flip};

/// Ten frames of 100 KiB.
pub fn ten_frames(world: &World) -> Release {
    let names: Vec<String> = (0..10).map(|n| format!("file{n}")).collect();
    let files: Vec<_> =
        names.iter().zip(0..).map(|(name, seed)| (name.as_str(), seed, 100 * KIB)).collect();
    world.data("1.0.0", &files)
}

#[test]
fn a_dropped_connection_resumes_or_restarts() {
    for (honour_range, most) in [(true, 1010 * KIB), (false, 1910 * KIB)] {
        let world = World::new();
        let release = ten_frames(&world);
        let server = Server::start(&world, move |seen, earlier, reply| {
            reply.honour_range = honour_range;
            reply.cut = (seen.is_archive() && earlier == 0).then_some((900 * KIB, Then::Close));
        });
        world.prepare(&server.url(&release)).ok().says(&["the connection was lost"]);
        world.hrx(&["verify"]).ok();
        assert_eq!(server.archive_requests().len(), 2);
        assert!(server.sent() < most, "{}", server.sent());
    }
}

#[test]
fn the_next_run_resumes_a_failed_download() {
    let world = World::new();
    let release = ten_frames(&world);
    for (command, out) in [("prepare", &[][..]), ("download", &["--out", "mirror"])] {
        let fetch = |server: &Server| {
            world.hrx(&[command, &server.url(&release), "--key", "key.pub"]).args(out).run()
        };
        let failing = Server::start(&world, |seen, earlier, reply| {
            reply.cut = seen
                .is_archive()
                .then_some((if earlier == 0 { 920 * KIB } else { 0 }, Then::Close));
        });
        fetch(&failing).exits(1).says(&["it resumes where it stopped"]);
        let honest = Server::honest(&world);
        fetch(&honest).exits(0);
        assert!(honest.sent() < 110 * KIB, "{}", honest.sent());
    }
    world.hrx(&["verify"]).ok();
    assert_eq!(world.names("cache/work-v1"), [""; 0]);
}

#[test]
fn a_late_first_byte_is_awaited_visibly_and_the_total_has_no_cap() {
    let world = World::new();
    let release = world.small("1.0.0");
    let server = Server::start(&world, |seen, _, reply| {
        if seen.is_archive() {
            std::thread::sleep(Duration::from_millis(2500));
            reply.pace = Duration::from_millis(400);
        }
    });
    world
        .prepare(&server.url(&release))
        .env("HRX_HTTP_TIMEOUT", "5")
        .ok()
        .says(&["waiting for http", "of 5 s allowed"]);
}

#[test]
fn a_stalled_mirror_gives_way_to_the_next() {
    let world = World::new();
    let release = ten_frames(&world);
    let stalled = Server::start(&world, |seen, earlier, reply| {
        let sent = if earlier == 0 { 550 * KIB } else { 0 };
        reply.cut = seen.is_archive().then_some((sent, Then::Stall));
    });
    let honest = Server::honest(&world);
    let impatient = [("HRX_HTTP_TIMEOUT", "1"), ("HRX_MIRROR", &stalled.base)];
    world
        .prepare(&honest.url(&release))
        .envs(impatient)
        .ok()
        .says(&["nothing arrived for 1 s", "trying http"]);
    assert!(honest.sent() < 510 * KIB);

    std::fs::remove_dir_all(world.path("cache")).unwrap();
    world
        .prepare(&stalled.url(&release))
        .envs(impatient)
        .fails(&["nothing arrived", "HRX_HTTP_TIMEOUT"]);
}

#[test]
fn a_busy_server_gets_a_bounded_backoff() {
    let world = World::new();
    let release = world.small("1.0.0");
    let busy = |status, pause: &'static str, times| {
        Server::start(&world, move |seen, earlier, reply| {
            if seen.is_archive() && earlier < times {
                reply.set(status, pause, b"busy");
            }
        })
    };
    for (server, requests) in
        [(busy(503, "", usize::MAX), 4), (busy(429, "Retry-After: 86400", usize::MAX), 1)]
    {
        world.prepare(&server.url(&release)).fails(&["the answer was HTTP"]);
        assert_eq!(server.archive_requests().len(), requests);
    }
    world
        .prepare(&busy(429, "Retry-After: 1", 1).url(&release))
        .ok()
        .says(&["HTTP 429; trying again in 1.0 s"]);
}

#[test]
fn a_mirror_that_lacks_or_alters_a_file_gives_way_to_the_next() {
    let world = World::new();
    let release = world.small("1.0.0");
    let empty = Server::start(&world, |_, _, reply| reply.set(404, "", b""));
    let altering = Server::start(&world, |seen, _, reply| {
        if seen.is_archive() {
            reply.body[50_000] ^= 1;
        }
    });
    let mirrors = [("HRX_MIRROR", format!("{}/a/ , {}", empty.base, altering.base))];
    world.prepare(&empty.url(&release)).envs(mirrors.clone()).fails(&[
        "every source failed",
        "was altered",
        "does not exist",
    ]);
    world.prepare(&Server::honest(&world).url(&release)).envs(mirrors).ok();
    assert_eq!(empty.seen()[0].target, format!("/a/{}", release.name()));
}

#[test]
fn a_captive_portal_is_called_a_web_page() {
    let world = World::new();
    let release = world.small("1.0.0");
    let page = b"\n<!DOCTYPE html><title>Sign in</title>";
    for (ending, expected) in
        [(".json", release.digest()), (".zst", release.read().archive.sha256.to_string())]
    {
        let portal = Server::start(&world, move |seen, _, reply| {
            if seen.file().ends_with(ending) {
                reply.set(200, "Content-Type: text/html", page);
            }
        });
        let parts = [
            "answered with a web page",
            &portal.base,
            &expected,
            &hrx::Digest::of(page).to_string(),
        ];
        world.hrx(&["prepare", &portal.url(&release), "--sha256", &release.digest()]).fails(&parts);
        world.prepare(&portal.url(&release)).fails(&parts[..2]);
    }
}

#[test]
fn re_encoded_and_mislabelled_bodies_give_the_files_own_bytes() {
    type Encode = fn(&[u8]) -> Vec<u8>;
    let gzip: Encode = |body| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(body).unwrap();
        encoder.finish().unwrap()
    };
    let zstd: Encode = |body| zstd::encode_all(body, 1).unwrap();
    for (label, encode) in [
        ("gzip", gzip),
        ("zstd", zstd),
        ("zstd", <[u8]>::to_vec),
        ("gzip", <[u8]>::to_vec),
        ("deflate", <[u8]>::to_vec),
        ("aws-chunked", <[u8]>::to_vec),
        ("gzip,aws-chunked", gzip),
    ] {
        let world = World::new();
        let release = ten_frames(&world);
        let server = Server::start(&world, move |_, _, reply| {
            reply.body = encode(&reply.body);
            reply.headers.push(format!("Content-Encoding: {label}"));
        });
        world.prepare(&server.url(&release)).ok();
    }
}

#[test]
fn control_codes_from_a_server_do_not_reach_the_terminal() {
    let world = World::new();
    let release = world.small("1.0.0");
    let server = Server::start(&world, |_, _, reply| {
        reply.headers.push("Content-Encoding: a\u{9b}2j\u{202e}".into());
    });
    let ran = world.prepare(&server.url(&release)).ok().says(&["the encoding", "2j"]);
    assert!(!ran.stderr.contains(['\u{9b}', '\u{202e}']));
}

#[test]
fn an_endless_body_is_cut_off() {
    for (ending, message) in [
        (".json", Some("larger than 32.0 MiB")),
        (".minisig", Some("larger than 16.0 KiB")),
        (".zst", None),
    ] {
        let world = World::new();
        let release = world.small("1.0.0");
        let server = Server::start(&world, move |seen, _, reply| {
            reply.honour_range = false;
            reply.cut = seen.file().ends_with(ending).then_some((usize::MAX, Then::SendForever));
        });
        match message {
            Some(message) => world.prepare(&server.url(&release)).fails(&[message]),
            // Every declared byte was right, and nothing after them is read.
            None => world.prepare(&server.url(&release)).ok(),
        };
    }
}

#[test]
fn endless_or_local_redirects_are_refused() {
    let world = World::new();
    let release = world.small("1.0.0");
    for target in ["/again".to_owned(), format!("file://{}", release.location())] {
        let server = Server::start(&world, move |_, _, reply| {
            reply.set(302, &format!("Location: {target}"), b"")
        });
        world.prepare(&server.url(&release)).fails(&["redirects do not lead to a file"]);
    }
}

#[test]
fn secrets_in_a_url_are_sent_but_never_printed_or_stored() {
    let world = World::new();
    let release = world.small("1.0.0");
    let secret = |server: &Server| {
        format!("{}?token=hunter3", server.url(&release).replace("://", "://me:hunter2@"))
    };
    let (honest, denying) =
        (Server::honest(&world), Server::start(&world, |_, _, reply| reply.set(403, "", b"")));
    let runs = [
        world.prepare(&secret(&denying)).fails(&["HTTP 403"]),
        world.prepare(&secret(&honest)).env("HRX_OFFLINE", "1").fails(&["hrx download"]),
        world.prepare(&secret(&honest)).env("HRX_MIRROR", secret(&denying)).arg("--save").ok(),
        world.hrx(&["download", &secret(&honest), "--out", "mirror"]).ok(),
        world.hrx(&["doctor"]).env("HRX_BUNDLE_MANIFEST", secret(&denying)).run(),
    ];
    assert!(runs.iter().all(|ran| !ran.mentions("hunter")), "{runs:#?}");
    for seen in honest.seen() {
        assert!(seen.target.ends_with("?token=hunter3"));
        assert_eq!(seen.header("authorization"), Some("Basic bWU6aHVudGVyMg=="));
    }
    for path in files_below(&world.path("")) {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("hunter"),
            "{path:?}"
        );
    }
}

#[test]
fn a_url_that_is_mistyped_or_misplaced_keeps_its_secret() {
    let world = World::new();
    let base = Server::honest(&world).base;
    let url = &format!("{}/b/a.json", base.replace("://", "://me:hunter2@"));
    let offline = |args: &[&str], name, value: &str| {
        world.hrx(args).env("HRX_OFFLINE", "1").env(name, value).run()
    };
    let (quoted, spaced) = (format!("<{url}>"), format!("{base}/a {url}"));
    let mut runs = vec![
        offline(&["list"], "HRX_MIRROR", &url.replace("http", "ftp")).says(&["HRX_MIRROR"]),
        offline(&["path"], "HRX_BUNDLE_MANIFEST", &quoted).says(&["HRX_BUNDLE_MANIFEST"]),
        world.prepare("a.json").env("HRX_MIRROR", spaced).run().says(&[&format!("{base}/b/")]),
    ];
    for args in [
        &["prepare", &url["http://".len()..]][..],
        &["prepare", &url.replace("//", "/")],
        &["prepare", "a.json", "--key", url],
        &["prepare", "--sha256", url],
        &["verify", url],
        &[url],
    ] {
        runs.push(offline(args, "HRX_MIRROR", "").says(&["URL"]));
    }
    assert!(runs.iter().all(|ran| ran.code != 0 && !ran.mentions("hunter")), "{runs:#?}");
}

#[test]
fn a_netrc_file_is_read_as_curl_reads_it() {
    let world = World::new();
    let release = world.small("1.0.0");
    let server = Server::honest(&world);
    let sent = |netrc: &[u8]| {
        world.write("home/.netrc", netrc);
        world.prepare(&server.url(&release)).ok();
        server.seen().pop().unwrap().header("authorization").map(str::to_owned)
    };
    for netrc in [
        &b"machine 127.0.0.1 login \"me\" password \"#\\pw\""[..],
        b"MACHINE 127.0.0.1\r\n\tLOGIN me\r\n\tPASSWORD #pw\r\nmachine",
        b"machine a login b # caf\xe9 login\nmachine 127.0.0.1 password #pw login me",
        b"macdef init\nmachine 127.0.0.1\n\nmachine 127.0.0.1 login me password #pw",
        b"machine 127.0.0.1 login me password #pw default login a password b",
    ] {
        assert_eq!(sent(netrc).as_deref(), Some("Basic bWU6I3B3"), "{}", netrc.escape_ascii());
    }
    assert_eq!(sent(b"machine a login b password c default login me password pw"), None);
    let named = world.prepare(&server.url(&release)).env("NETRC", "lost").ok();
    named.says(&["no netrc login is used", "lost does not exist"]);
}

#[test]
fn a_body_of_no_stated_length_is_fetched_again_before_it_is_called_short() {
    for (drops, code, message) in [(1, 0, "is ready"), (usize::MAX, 1, "is truncated")] {
        let world = World::new();
        let release = ten_frames(&world);
        let server = Server::start(&world, move |seen, earlier, reply| {
            if seen.is_archive() && earlier < drops {
                // This header overrides the length, so the body ends where the connection does.
                reply.headers.push("Transfer-Encoding: identity".into());
                (reply.honour_range, reply.cut) = (false, Some((900 * KIB, Then::Close)));
            }
        });
        world.prepare(&server.url(&release)).run().exits(code).says(&[message]);
        assert_eq!(server.archive_requests().len(), 2);
    }
}

#[test]
fn a_damaged_file_is_named_when_its_host_is_down() {
    let world = World::new();
    let release = world.small("1.0.0");
    flip(world.prepare(release.location()).ok().path().join("large"), 0);
    let server = Server::start(&world, |_, _, reply| reply.set(403, "", b""));
    world
        .hrx(&["prepare", &server.url(&release), "--sha256", &release.digest()])
        .fails(&["large was changed", "HTTP 403"]);
}

#[test]
fn a_large_archive_comes_over_several_connections_or_over_one_if_it_must() {
    type Quirk = fn(&Seen, usize, &mut Reply);
    let quirks: [(Quirk, usize); 6] = [
        (|_, _, _| {}, 13),
        (|_, _, reply| reply.honour_range = false, 13),
        // It takes one connection at a time.
        (
            |_, earlier, reply| {
                if (1..6).contains(&earlier) {
                    reply.set(503, "", b"")
                }
            },
            13,
        ),
        (|_, earlier, reply| reply.cut = (earlier == 2).then_some((KIB, Then::Stall)), 14),
        // It sends a range under status 200, and says so or not.
        (|seen, _, reply| slice(seen, reply, true), 13),
        (|seen, _, reply| slice(seen, reply, false), 16),
    ];
    fn slice(seen: &Seen, reply: &mut Reply, says: bool) {
        let size = reply.body.len();
        if let Some(range) = seen.range(size) {
            let header = format!("Content-Range: bytes {}-{}/{size}", range.start, range.end - 1);
            let body = reply.body[range].to_vec();
            reply.set(200, if says { &header } else { "" }, &body);
        }
    }
    let world = World::new();
    let release = world.data("1.0.0", &[("large", 1, 12_500 * KIB)]);
    for (place, (quirk, most)) in quirks.into_iter().enumerate() {
        _ = std::fs::remove_dir_all(world.path("cache"));
        let server = Server::start(&world, move |seen, earlier, reply| {
            if seen.is_archive() {
                quirk(seen, earlier, reply);
            }
        });
        world.prepare(&server.url(&release)).ok();
        world.hrx(&["verify"]).ok();
        // A piece that a slow machine takes over from another connection is fetched twice.
        assert!(server.sent() < 2 * most * KIB * KIB, "{place}: {}", server.sent());
        assert!(place != 0 || server.archive_requests().len() >= 6);
        assert!(place != 1 || server.archive_requests().len() == 1);
    }
}

#[test]
fn a_refusal_names_the_presigned_address_or_the_redirect_behind_it() {
    let world = World::new();
    let release = world.small("1.0.0");
    let denying = Server::start(&world, |seen, _, reply| {
        if !seen.target.contains(".json?") {
            reply.set(403, "", b"");
        }
    });
    world
        .prepare(&format!("{}?X-Amz-Signature=abc", denying.url(&release)))
        .fails(&["presigned", "good for one file"]);
    let target = format!("Location: {}/file", denying.base);
    let redirecting = Server::start(&world, move |_, _, reply| reply.set(302, &target, b""));
    world.prepare(&redirecting.url(&release)).fails(&[
        "it redirects to",
        &denying.base,
        "only to the host",
    ]);
}
