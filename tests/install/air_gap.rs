//! `HRX_OFFLINE`, `hrx download` and the system store.

use std::fs;
use std::process::Stdio;

use hrx_test_support::server::{Server, Then};
use hrx_test_support::{Run, World, built};

use crate::samples::{Samples, flip};

const OFFLINE: [(&str, &str); 1] = [("HRX_OFFLINE", "1")];

#[test]
fn the_commands_in_the_offline_message_cross_the_gap() {
    let (connected, site) = (World::new(), World::new());
    let release = connected.small("1.0.0");
    let server = Server::honest(&connected);
    fs::copy(connected.path("key.pub"), site.path("key.pub")).unwrap();
    for voucher in [["--key", "key.pub"], ["--sha256", &release.digest()]] {
        let refused = site
            .hrx(&["prepare", &server.url(&release)])
            .args(voucher)
            .envs(OFFLINE)
            .fails(&["HRX_OFFLINE"]);
        let commands: Vec<Vec<&str>> = refused
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("    hrx "))
            .map(|line| line.split(' ').collect())
            .collect();
        connected.hrx(&commands[0]).ok();
        connected.command("diff").args(["-r", "dist", "hrx-mirror"]).ok();
        connected.holds_only(&[]);

        _ = fs::remove_dir_all(site.path("hrx-mirror"));
        fs::rename(connected.path("hrx-mirror"), site.path("hrx-mirror")).unwrap();
        let requests = server.seen().len();
        site.hrx(&commands[1]).envs(OFFLINE).ok();
        site.hrx(&["prepare", &server.url(&release)]).args(voucher).envs(OFFLINE).ok();

        // The directory is a mirror too.
        fs::remove_dir_all(site.path("cache")).unwrap();
        site.prepare(&server.url(&release)).envs(OFFLINE).env("HRX_MIRROR", "hrx-mirror").ok();
        fs::remove_dir_all(site.path("cache")).unwrap();
        assert_eq!(server.seen().len(), requests);
    }
}

#[test]
fn an_alias_that_was_carried_over_is_found_by_its_url() {
    let world = World::new();
    let release = world.small("1.0.0");
    fs::copy(&release.manifest, world.path("dist/latest.json")).unwrap();
    fs::copy(release.signature(), world.path("dist/latest.json.minisig")).unwrap();
    let url = format!("{}/latest.json", Server::honest(&world).base);
    let refused = world.prepare(&url).envs(OFFLINE).fails(&["HRX_OFFLINE"]);
    let commands = refused.stderr.lines().filter(|line| line.starts_with("    "));
    for (command, offline) in commands.zip(["0", "1"]) {
        let command = command.replacen("hrx ", "\"$0\" ", 1);
        world
            .command("sh")
            .args(["-c", &command])
            .arg(built("hrx"))
            .env("HRX_OFFLINE", offline)
            .ok();
    }
    world.prepare(&url).envs(OFFLINE).ok();
}

#[test]
fn download_leaves_nothing_of_a_bad_release() {
    let world = World::new();
    let release = world.small("1.0.0");
    flip(release.archive(), 50_000);
    world
        .hrx(&[
            "download",
            &Server::honest(&world).url(&release),
            "--key",
            "key.pub",
            "--out",
            "out",
        ])
        .fails(&["was altered"]);
    assert_eq!(world.names("out"), [""; 0]);
}

#[test]
fn offline_opens_no_socket() {
    let world = World::new();
    let release = world.libraries();
    let url = Server::honest(&world).url(&release);
    let sockets = |offline: &str, args: &[&str], code| {
        let mut traced =
            world.wrapped(&["strace", "-f", "-o", "trace", "-e", "trace=%network"], args);
        traced.env("HRX_OFFLINE", offline).env("HRX_MIRROR", &url).run().exits(code);
        fs::read_to_string(world.path("trace")).unwrap().matches("socket(").count()
    };
    let remote = ["prepare", &url, "--key", "key.pub"];
    assert_eq!(sockets("1", &remote, 1), 0);
    assert_eq!(sockets("1", &["download", &url, "--key", "key.pub"], 1), 0);
    assert_eq!(sockets("1", &["prepare", "dist", "--key", "key.pub"], 0), 0);
    assert_eq!(sockets("1", &remote, 0), 0);
    assert_eq!(sockets("1", &["verify", "--load"], 0), 0);
    assert!(sockets("0", &remote, 0) > 0);
}

#[test]
fn the_switch_has_two_meanings_and_no_third() {
    let world = World::new();
    let url = Server::honest(&world).url(&world.small("1.0.0"));
    for value in ["1", "true", " YES "] {
        world.prepare(&url).env("HRX_OFFLINE", value).fails(&["HRX_OFFLINE forbids"]);
    }
    world.prepare(&url).env("HRX_OFFLINE", "banana").fails(&["\"banana\"", "1, true", "0, false"]);
    for value in ["0", "False", ""] {
        world.prepare(&url).env("HRX_OFFLINE", value).ok();
        fs::remove_dir_all(world.path("cache")).unwrap();
    }
}

#[test]
fn offline_does_not_wait_for_another_process_that_is_downloading() {
    let world = World::new();
    let (old, new) = (world.small("1.0.0"), world.small("2.0.0"));
    world.prepare(old.location()).ok();
    let stalled = Server::start(&world, |seen, _, reply| {
        reply.cut = seen.is_archive().then_some((0, Then::Stall))
    });
    let mut downloader = world.prepare(&stalled.url(&new)).stderr(Stdio::null()).spawn().unwrap();
    stalled.wait_for_archive();

    assert!(!world.prepare(old.location()).envs(OFFLINE).ok().mentions("waiting"));
    world.prepare(&stalled.url(&new)).envs(OFFLINE).fails(&["HRX_OFFLINE forbids"]);
    world
        .prepare(new.location())
        .envs(OFFLINE)
        .ok()
        .says(&["waiting for another process that is installing demo 2.0.0"]);
    assert!(downloader.try_wait().unwrap().is_none());
    downloader.kill().unwrap();
    downloader.wait().unwrap();
}

#[test]
fn as_root_another_user_loads_from_a_read_only_image_and_writes_nothing() {
    for store in [&["--system"][..], &[]] {
        let world = World::new();
        let release = world.libraries();
        fs::create_dir(world.path("cache")).unwrap();
        let mut prepare = world.command("sh");
        prepare.args(["-c", "umask 077; exec \"$@\"", "sh"]).arg(built("hrx"));
        prepare.args(["prepare", "dist", "--key", "key.pub"]).args(store).ok();
        world.as_user(1234, &["path"]).ok();

        let user = "setpriv --reuid=1234 --regid=1234 --clear-groups ./hrx";
        let script = format!(
            "mount --bind -o ro . .; cd \"$PWD\"; test ! -w .
             {user} verify --load; {user} prepare; {user} prepare dist --sha256 {}; {user} prepare dist --key key.pub",
            release.digest()
        );
        world
            .command("unshare")
            .args(["--mount", "sh", "-ec", &script])
            .envs(OFFLINE)
            .ok()
            .says(&["loaded ", "libtop.so"]);
    }
}

#[test]
fn the_system_store_is_read_and_never_written() {
    let world = World::new();
    let release = world.small("1.0.0");
    let shared = world.prepare(release.location()).arg("--system").ok().path();
    assert!(shared.starts_with(world.path("system")));
    let listing = || world.command("ls").args(["-lRi", "--full-time", "system"]).ok().stdout;
    let before = listing();
    assert_eq!(world.hrx(&["path"]).ok().path(), shared);
    assert_eq!(world.prepare(release.location()).ok().path(), shared);
    world.hrx(&["list"]).ok().says(&["system store"]);
    world.hrx(&["gc", "0"]).ok();
    assert_eq!(listing(), before);
    world.holds_only(&[]);
}

#[test]
fn a_url_names_the_release_that_was_carried_into_the_system_store() {
    let world = World::new();
    let release = world.small("1.0.0");
    world.prepare("dist").arg("--system").ok();
    world.keygen("other");
    let url = Server::honest(&world).url(&release);
    let verify = |key| {
        let variables =
            [("HRX_OFFLINE", "1"), ("HRX_BUNDLE_MANIFEST", &url), ("HRX_BUNDLE_KEY", key)];
        world.hrx(&["verify"]).envs(variables).run()
    };
    verify("key.pub").exits(0);
    verify("other.pub").exits(1).says(&["is not installed"]);
}

#[test]
fn downloads_into_one_directory_take_turns() {
    let world = World::new();
    let release = world.small("1.0.0");
    let server =
        Server::start(&world, |_, _, reply| reply.pace = std::time::Duration::from_millis(30));
    let args = ["download", &server.url(&release), "--key", "key.pub", "--out", "mirror"];
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| world.hrx(&args).ok())));
    assert_eq!(server.archive_requests().len(), 1);
    assert_eq!(world.names("mirror"), world.names("dist"));
}
