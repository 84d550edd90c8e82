//! Bundles that the `hrx pack` of hrx-rs 0.12.0 makes.

use std::fs;

use hrx_test_support::server::Server;
use hrx_test_support::{PEER_ARCHIVE as ARCHIVE, Run, World};

use crate::samples::{Samples, flip};

#[test]
fn it_installs_from_beside_its_archive() {
    let world = World::new();
    let server = Server::honest(&world);
    let digest = world.pack_with_peer(&format!("https{}/{ARCHIVE}", &server.base[4..]));
    world.hrx(&["prepare", "dist/bundle.json"]).fails(&["--sha256"]);
    for location in [
        "dist/bundle.json",
        "dist",
        &format!("dist/{ARCHIVE}"),
        &format!("{}/bundle.json", server.base),
    ] {
        _ = fs::remove_dir_all(world.path("cache"));
        let installed = world.hrx(&["prepare", location, "--sha256", &digest]).ok().path();
        world.command("diff").args(["-r", "stage"]).arg(installed).ok();
    }
    world.hrx(&["verify", "--load"]).ok().says(&["libamdf.so", "libloomc.so"]);
    world.hrx(&["info"]).ok().says(&["gfx1151", "not yet run on AMD hardware"]);
}

#[test]
fn it_installs_from_its_url_and_crosses_an_air_gap() {
    let world = World::new();
    let nginx = crate::daemons::Daemon::nginx(&world, true, "");
    let digest = world.pack_with_peer(&format!("https://localhost:{}/{ARCHIVE}", nginx.port));
    fs::rename(world.path("dist/bundle.json"), world.path("bundle.json")).unwrap();
    let variables = [
        ("HRX_BUNDLE_MANIFEST", "bundle.json"),
        ("HRX_BUNDLE_SHA256", &digest),
        ("SSL_CERT_FILE", "ca.pem"),
    ];
    world
        .hrx(&["prepare"])
        .envs(variables)
        .env("HRX_OFFLINE", "1")
        .fails(&["HRX_OFFLINE", ARCHIVE]);
    world.hrx(&["prepare"]).envs(variables).ok();

    world.hrx(&["download", "--out", "mirror"]).envs(variables).ok();
    fs::remove_dir_all(world.path("cache")).unwrap();
    world.hrx(&["prepare", "mirror", "--sha256", &digest]).env("HRX_OFFLINE", "1").ok();
}

#[test]
fn a_changed_archive_is_refused() {
    let world = World::new();
    let digest = world.pack_with_peer("https://127.0.0.1:1/unused.tar.gz");
    flip(world.path(format!("dist/{ARCHIVE}")), 200);
    world
        .hrx(&["prepare", "dist", "--sha256", &digest])
        .env("HRX_OFFLINE", "1")
        .fails(&["is not the file that was asked for"]);
    world.holds_only(&[]);
}
