//! nginx with a private CA, and tinyproxy.

use std::fs;

use hrx_test_support::{Run, World};

use crate::daemons::Daemon;
use crate::samples::Samples;

#[test]
fn a_private_ca_works_from_a_variable_or_the_system_store() {
    let world = World::new();
    let release = world.small("1.0.0");
    let nginx = Daemon::nginx(&world, true, "");
    let url = format!("https://127.0.0.1:{}/{}", nginx.port, release.name());
    world.prepare(&url).fails(&["unknown issuer", "system store", "SSL_CERT_FILE"]);
    world.prepare(&url).env("SSL_CERT_FILE", "ca.pem").ok();

    let in_store = |file: &str| {
        let store = format!(
            "mount -t tmpfs none /etc/ssl/certs; cp {file} /etc/ssl/certs/ca-certificates.crt"
        );
        world.with_mounts(&format!("{store}; hrx prepare {url} --key key.pub")).run()
    };
    in_store("ca.pem").exits(0);
    in_store("/dev/null").exits(1).says(&["unknown issuer"]);
}

#[test]
fn a_proxy_is_used_by_curls_rules() {
    let world = World::new();
    let release = world.small("1.0.0");
    let (plain, secure, proxy) =
        (Daemon::nginx(&world, false, ""), Daemon::nginx(&world, true, ""), Daemon::proxy(&world));
    let http = format!("http://127.0.0.1:{}/{}", plain.port, release.name());
    let https = format!("https://localhost:{}/{}", secure.port, release.name());
    let (anonymous, login) = (
        format!("127.0.0.1:{}", proxy.port),
        format!("http://pat:proxypass@127.0.0.1:{}", proxy.port),
    );
    let prepare = |url: &str, variables: &[(&str, &str)]| {
        let ran =
            world.prepare(url).env("SSL_CERT_FILE", "ca.pem").envs(variables.iter().copied()).run();
        assert!(!ran.mentions("proxypass"));
        ran
    };
    prepare(&http, &[("http_proxy", &login)]).exits(0);
    proxy.log(&world, &format!("GET {}", http.replace(".json", ".tar.zst")));
    prepare(&https, &[("HTTPS_PROXY", &login)]).exits(0);
    proxy.log(&world, &format!("CONNECT localhost:{}", secure.port));

    // With no login the proxy refuses, which shows whether it was asked.
    for (url, name) in [
        (&http, "http_proxy"),
        (&https, "https_proxy"),
        (&http, "ALL_PROXY"),
        (&https, "all_proxy"),
    ] {
        prepare(url, &[(name, &anonymous)]).exits(1).says(&["HTTP 407", "USER:PASSWORD"]);
        for exceptions in ["*", "example.com, 127.0.0.0/8,LOCALHOST", "127.0.0.1 .localhost"] {
            prepare(url, &[(name, &anonymous), ("no_proxy", exceptions)]).exits(0);
        }
        prepare(url, &[(name, &anonymous), ("NO_PROXY", "host,127.0.0.2")]).exits(1);
    }
    prepare(&http, &[("HTTP_PROXY", &anonymous), ("https_proxy", &anonymous)]).exits(0);
    prepare(&https, &[("https_proxy", &login), ("HTTPS_PROXY", &anonymous)]).exits(0);
    prepare(&http, &[("http_proxy", "ftp://pat:proxypass@127.0.0.1")])
        .exits(1)
        .says(&["http_proxy does not hold"]);
    drop(proxy);
    prepare(&http, &[("http_proxy", &login)]).exits(1).says(&["may be the proxy's"]);
}

#[test]
fn a_socks_proxy_works_too() {
    let world = World::new();
    let release = world.small("1.0.0");
    let (nginx, socks) = (Daemon::nginx(&world, true, ""), Daemon::socks(&world));
    let prepare = |password: &str| {
        let proxy = format!("socks5h://pat:{password}@127.0.0.1:{}", socks.port);
        let mut command =
            world.prepare(&format!("https://127.0.0.1:{}/{}", nginx.port, release.name()));
        command.env("SSL_CERT_FILE", "ca.pem").env("ALL_PROXY", proxy);
        command
    };
    assert!(!prepare("mistyped").fails(&["ALL_PROXY"]).mentions("mistyped"));
    prepare("proxypass").ok();
}

#[test]
fn a_login_reaches_its_own_host_and_not_the_one_it_redirects_to() {
    let world = World::new();
    let release = world.small("1.0.0");
    let storage = Daemon::nginx(&world, false, "");
    let directives = format!(
        "auth_basic x; auth_basic_user_file {}; location ~ zst$ {{ return 302 http://localhost:{}$uri; }}",
        world.write("users", "me:{PLAIN}p@ss\n").display(),
        storage.port
    );
    let mirror = Daemon::nginx(&world, false, &directives);
    let url = format!("http://127.0.0.1:{}/{}", mirror.port, release.name());
    world.prepare(&url).fails(&["HTTP 401", ".netrc"]);
    world.prepare(&url.replace("://", "://me:p%40ss@")).ok();

    fs::remove_dir_all(world.path("cache")).unwrap();
    world.write("home/.netrc", "# mirror\r\nmachine 127.0.0.1\r\n login me\r\n password p@ss\r\ndefault login any password one\r\n");
    world.prepare(&url).ok();
    assert!(mirror.log(&world, ".tar.zst 302").contains("Basic"));
    assert!(!storage.log(&world, ".tar.zst 20").contains("Basic"));
}

#[test]
fn nginx_serves_an_update_by_ranges() {
    let world = World::new();
    let nginx = Daemon::nginx(&world, false, "");
    for (version, seed) in [("1.0.0", 2), ("2.0.0", 3)] {
        let release =
            world.data(version, &[("a", 1, 900_000), ("b", seed, 100_000), ("c", 4, 900_000)]);
        world.prepare(&format!("http://127.0.0.1:{}/{}", nginx.port, release.name())).ok();
    }
    let log = nginx.log(
        &world,
        "2.0.0-x86_64-linux.tar.zst 206"
            .replace("x86_64-linux", &hrx_install::manifest::host_platform())
            .as_str(),
    );
    let sent: usize = log.lines().last().unwrap().split(' ').nth(2).unwrap().parse().unwrap();
    assert!((100_000..101_000).contains(&sent), "{log}");
}

#[test]
fn a_refused_certificate_is_called_what_it_is_and_a_trusted_self_signed_one_works() {
    let world = World::new();
    let release = world.small("1.0.0");
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mirror -keyout host.key -out host.pem \
        -addext subjectAltName=IP:127.0.0.1";
    world.command("openssl").args(request.split_whitespace()).ok();
    fs::copy(world.path("host.pem"), world.path("ca.pem")).unwrap();
    let (secure, plain) = (Daemon::nginx(&world, true, ""), Daemon::nginx(&world, false, ""));
    let prepare =
        |host: &str, port: u16| world.prepare(&format!("https://{host}:{port}/{}", release.name()));
    prepare("127.0.0.1", secure.port).fails(&["is self-signed", "SSL_CERT_FILE"]);
    prepare("localhost", secure.port)
        .env("SSL_CERT_FILE", "ca.pem")
        .fails(&["not for this host's name"]);
    prepare("127.0.0.1", plain.port).fails(&["no TLS connection", "http://"]);
    prepare("127.0.0.1", secure.port).env("SSL_CERT_FILE", "ca.pem").ok();

    world
        .command("openssl")
        .args("x509 -in ca.pem -signkey host.key -days -1 -out host.pem".split(' '))
        .ok();
    let expired = Daemon::nginx(&world, true, "");
    prepare("127.0.0.1", expired.port)
        .env("SSL_CERT_FILE", "host.pem")
        .fails(&["not valid at this date", "clock"]);
}
