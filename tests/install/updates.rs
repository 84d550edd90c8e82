//! An update fetches only what changed.

use std::fs;

use hrx_test_support::server::Server;
use hrx_test_support::{Release, Run, World};

use crate::samples::{KIB, Samples, flip};

const CHANGED: usize = 300 * KIB;

/// Installs 1.0.0, and publishes 2.0.0, in which one file of several has changed.
fn installed_and_update(world: &World) -> Release {
    let release = |version, seed| {
        let files = [
            ("a", 1, 5000 * KIB),
            ("b/notice", 2, 2000),
            ("c", seed, CHANGED),
            ("d", 4, 700 * KIB),
        ];
        world.data(version, &files)
    };
    world.prepare(release("1.0.0", 3).location()).ok();
    release("2.0.0", 30)
}

#[test]
fn only_the_changed_file_moves() {
    let world = World::new();
    let (release, server) = (installed_and_update(&world), Server::honest(&world));
    let installed = world.prepare(&server.url(&release)).ok().path();
    world.command("diff").args(["-r", "stage"]).arg(installed).ok();
    let requests = server.archive_requests();
    assert_eq!(requests.len(), 1);
    assert!(requests[0].sent < CHANGED + KIB, "{requests:?}");
}

#[test]
fn an_installed_file_that_was_changed_is_fetched_again() {
    let world = World::new();
    let (release, server) = (installed_and_update(&world), Server::honest(&world));
    flip(world.hrx(&["path"]).ok().path().join("d"), 7);
    world.prepare(&server.url(&release)).ok();
    world.hrx(&["verify"]).ok();
    assert!(
        (CHANGED + 700 * KIB..CHANGED + 710 * KIB).contains(&server.sent()),
        "{}",
        server.sent()
    );
}

#[test]
fn a_server_that_ignores_ranges_is_read_once() {
    let world = World::new();
    let release = installed_and_update(&world);
    fs::remove_file(world.hrx(&["path"]).ok().path().join("a")).unwrap();
    let server = Server::start(&world, |_, _, reply| reply.honour_range = false);
    world.prepare(&server.url(&release)).ok();
    world.hrx(&["verify"]).ok();
    assert_eq!(server.archive_requests().len(), 1);
}

#[test]
fn a_repair_fetches_only_the_damaged_file() {
    let world = World::new();
    let release = world.data("1.0.0", &[("a", 1, 900 * KIB), ("b", 2, 100 * KIB)]);
    flip(world.prepare(release.location()).ok().path().join("b"), 0);
    let server = Server::honest(&world);
    world.prepare(&server.url(&release)).ok().says(&["repairing it"]);
    assert!(server.sent() < 110 * KIB);
}

#[test]
fn a_local_manifest_whose_archive_is_on_a_mirror_fetches_only_what_changed() {
    let world = World::new();
    let release =
        |version, seed| world.data(version, &[("a", 1, 900 * KIB), ("b", seed, 100 * KIB)]);
    world.prepare(release("1.0.0", 2).location()).ok();
    let new = release("2.0.0", 3);
    let copy = world.write(new.name(), std::fs::read(&new.manifest).unwrap());
    let server = Server::honest(&world);
    world
        .hrx(&["prepare", "--sha256", &new.digest()])
        .arg(copy)
        .env("HRX_MIRROR", &server.base)
        .ok();
    assert!(server.sent() < 120 * KIB, "{}", server.sent());
}

#[test]
fn one_changed_byte_in_a_large_file_moves_one_frame() {
    for damaged in [false, true] {
        let world = World::new();
        let installed = world
            .prepare(world.data("1.0.0", &[("large", 1, 16_000 * KIB)]).location())
            .ok()
            .path();
        if damaged {
            flip(installed.join("large"), 0);
        }
        flip(world.path("stage/large"), 9000 * KIB);
        let release =
            world.publish("stage", &["--name", "demo", "--version", "2.0.0", "--level", "1"]);
        let server = Server::honest(&world);
        let installed = world.prepare(&server.url(&release)).ok().path();
        world.command("diff").args(["-r", "stage"]).arg(installed).ok();
        assert!(damaged || server.sent() < 4200 * KIB, "{}", server.sent());
    }
}

#[test]
fn many_scattered_changes_take_few_requests() {
    let world = World::new();
    let names: Vec<String> = (0..60).map(|n| format!("{n:02}")).collect();
    let release = |version, shift: u64| {
        let files =
            names.iter().zip(1..).map(|(name, n)| (name.as_str(), 2 * n + n % 2 * shift, 70 * KIB));
        world.data(version, &files.collect::<Vec<_>>())
    };
    world.prepare(release("1.0.0", 0).location()).ok();
    let (new, server) = (release("2.0.0", 1000), Server::honest(&world));
    let installed = world.prepare(&server.url(&new)).ok().path();
    world.command("diff").args(["-r", "stage"]).arg(installed).ok();
    assert!(server.archive_requests().len() <= 12, "{:?}", server.archive_requests());
}
