//! OCI registries: Docker's own, `oras`, and the token service of the large ones.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};

use hrx_test_support::server::Server;
use hrx_test_support::{Run, World, sample};

use crate::daemons::Daemon;
use crate::samples::{Samples, chmod};

#[test]
fn a_login_comes_from_dockers_file_or_its_helpers() {
    let world = World::new();
    let registry = Daemon::registry(&world, true);
    let host = format!("127.0.0.1:{}", registry.port);
    let site = format!("oci://{host}/demo");
    world.publish_to(&site, "1.0.0", "key").fails(&["denies access", "docker login"]);
    let config = |json: String| world.write("home/.docker/config.json", format!("\u{feff}{json}"));
    config(format!(r#"{{"auths": {{"http://{host}/v2/": {{"auth": "bWU6aHVudGVyMg=="}}}}}}"#));
    world.publish_to(&site, "1.0.0", "key").ok();
    assert!(!world.prepare(&site).arg("-v").ok().mentions("bWU6"));
    config(format!(r#"{{"auths": {{"{host}": {{"username": "me", "password": "hunter2"}}}}}}"#));
    world.prepare(&site).ok();

    let helper = format!(
        "#!/bin/sh\n[ \"$(cat)\" = {host} ] && echo '{{\"Username\": \"me\", \"Secret\": \"'$SECRET'\"}}'"
    );
    chmod(world.write("bin/docker-credential-test", helper), 0o755);
    let path = format!("{}:{}", world.path("bin").display(), std::env::var("PATH").unwrap());
    for json in
        [format!(r#"{{"credHelpers": {{"{host}": "test"}}}}"#), r#"{"credsStore": "test"}"#.into()]
    {
        config(json);
        world.prepare(&site).env("PATH", &path).env("SECRET", "hunter2").ok();
        let refused = world
            .prepare(&site)
            .env("PATH", &path)
            .env("SECRET", "hunter3")
            .fails(&["denies access"]);
        assert!(!refused.mentions("hunter"));
    }
    config(r#"{"auths": "hunter2"}"#.into());
    assert!(!world.prepare(&site).fails(&["config.json is not valid"]).mentions("hunter"));
}

#[test]
fn conda_forge_oras_pulls_what_is_published_and_pushes_what_is_prepared() {
    let world = World::new();
    let registry = Daemon::registry(&world, false);
    let (host, release) = (format!("127.0.0.1:{}", registry.port), world.packed("1.0.0+a"));
    let oras =
        |args: &[&str]| world.command(sample("conda/bin/oras")).args(args).arg("--plain-http").ok();
    world.publish_to(&format!("oci://{host}/demo"), "1.0.0+a", "key").ok();
    for tag in [release.name().replace(".json", "").replace('+', "_"), "index".into()] {
        oras(&["pull", &format!("{host}/demo:{tag}"), "--output", "pulled"]);
    }
    world.prepare("pulled").ok().says(&[&release.digest()]);

    let own = world.small("2.0.0");
    let files = [own.manifest.clone(), own.signature(), own.archive()]
        .map(|path| format!("dist/{}", path.file_name().unwrap().display()));
    oras(&["push", &format!("{host}/pushed:v2"), &files[0], &files[1], &files[2]]);
    world.prepare(&format!("oci://{host}/pushed:v2")).arg("--save").ok().says(&["demo 2.0.0"]);
    fs::remove_dir_all(world.path("cache")).unwrap();
    world.hrx(&["prepare"]).ok().says(&[&own.digest()]);
    world.prepare(&format!("oci://{host}/pushed")).fails(&["does not exist", "hrx-bundle publish"]);

    // What someone else has pushed under a release's tag is not replaced.
    oras(&["push", &format!("{host}/demo:{}", own.name().replace(".json", "")), &files[0]]);
    let site = format!("oci://{host}/demo");
    world.publish_to(&site, "2.0.0", "key").fails(&["is there already, with other bytes"]);
    let base = format!("{site}:{}", release.name().replace(".json", "").replace('+', "_"));
    world.publish_to(&site, "3.0.0", "key").args(["--delta-from", &base]).ok().says(&["The delta"]);
}

#[test]
fn a_repository_holds_one_bundle_and_a_web_server_takes_none() {
    let world = World::new();
    let registry = Daemon::registry(&world, false);
    let site = format!("oci://127.0.0.1:{}/demo", registry.port);
    world.publish_to(&site, "1.0.0", "key").ok();
    let other = world.publish("stage-1.0.0", &["--name", "other", "--version", "1.0.0"]);
    let publish =
        |to: &str| world.bundler(&["publish", other.location(), "--to", to, "--secret", "key.sec"]);
    publish(&site).fails(&["holds the bundle demo"]);
    publish(&Server::honest(&world).base).fails(&["releases cannot be written to"]);
}

/// What the registry on `port` answers to a GET of `path`.
fn get(port: u16, path: &str) -> (u16, Vec<u8>) {
    use std::io::{Read, Write};
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), Vec::new());
    write!(
        stream,
        "GET {path} HTTP/1.0\r\nAccept: application/vnd.oci.image.manifest.v1+json\r\n\r\n"
    )
    .unwrap();
    stream.read_to_end(&mut answer).unwrap();
    let body = answer.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4;
    (str::from_utf8(&answer[9..12]).unwrap().parse().unwrap(), answer.split_off(body))
}

#[test]
fn tokens_that_expire_redirects_to_storage_and_rate_limits_are_followed() {
    let world = World::new();
    let registry = Daemon::registry(&world, false);
    let port = registry.port;
    world.publish_to(&format!("oci://127.0.0.1:{port}/demo"), "1.0.0", "key").ok();
    let storage = Server::start(&world, move |seen, _, reply| {
        (reply.status, reply.body) = get(port, &seen.target);
        reply.honour_range = true;
    });
    // Each token is good for three requests.
    static USES: AtomicUsize = AtomicUsize::new(0);
    let issuer = Server::start(&world, |seen, _, reply| {
        assert!(seen.target.ends_with("service=hub&scope=repository%3Ademo%3Apull"), "{seen:?}");
        assert_eq!(seen.header("authorization"), Some("Basic bWU6aHVudGVyMg=="));
        reply.set(
            200,
            "",
            format!(r#"{{"token": "t{}"}}"#, USES.load(Ordering::SeqCst) / 3).as_bytes(),
        );
    });
    let challenge = format!(
        r#"WWW-Authenticate: Bearer realm="{}/token",service="hub",scope="repository:demo:pull""#,
        issuer.base
    );
    let base = storage.base.clone();
    let hub = Server::start(&world, move |seen, earlier, reply| {
        if seen.header("authorization")
            != Some(&format!("Bearer t{}", USES.load(Ordering::SeqCst) / 3))
        {
            return reply.set(401, &challenge, b"");
        }
        USES.fetch_add(1, Ordering::SeqCst);
        match earlier {
            0 => reply.set(429, "Retry-After: 0", b""),
            _ => reply.set(307, &format!("Location: {base}{}", seen.target), b""),
        }
    });
    let host = hub.base.trim_start_matches("http://");
    world.write(
        "home/.docker/config.json",
        format!(r#"{{"auths": {{"{host}": {{"auth": "bWU6aHVudGVyMg=="}}}}}}"#),
    );
    world
        .prepare(&format!("oci://{host}/demo"))
        .ok()
        .says(&["HTTP 429; trying again", "demo 1.0.0"]);
    assert!(issuer.seen().len() > 1);
    assert!(storage.seen().iter().all(|seen| seen.header("authorization").is_none()));
    assert!(storage.seen().iter().any(|seen| seen.header("range").is_some()));

    // A mirror serves when the registry itself is down.
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    fs::remove_dir_all(world.path("cache")).unwrap();
    world
        .prepare(&format!("oci://{closed}/demo"))
        .env("HRX_MIRROR", format!("oci://127.0.0.1:{port}/demo"))
        .ok();
}
