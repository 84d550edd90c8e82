//! The days after a release key was stolen.

use std::fs;

use hrx_test_support::{Run, World};

use crate::channels::{INDEX, copy, keys, version};
use crate::samples::Samples;

/// 1.0.0 is in `own`. A thief with `key` has added 9.0.0, in `dist` and in `thief`.
fn robbed() -> World {
    let world = World::new();
    world.keygen("root");
    world.keygen("new");
    keys(&world, "dist", &["--add", "key.pub"]).ok();
    world.publish_to("dist", "1.0.0", "key").ok();
    copy(&world, "dist", "own");
    world.publish_to("dist", "9.0.0", "key").ok();
    copy(&world, "dist", "thief");
    world
}

/// Revokes first and restores the index second, as someone in a hurry would.
fn recover(world: &World) {
    let revoke = || keys(world, "dist", &["--revoke", "key.pub", "--add", "new.pub"]).ok();
    revoke();
    world.command("sh").args(["-c", "cp own/demo.index* dist"]).ok();
    world.publish_to("dist", "1.0.1", "new").fails(&["repeat `hrx-bundle keys --revoke`"]);
    revoke();
    world.publish_to("dist", "1.0.1", "new").ok();
}

#[test]
fn a_pin_of_the_thiefs_release_is_warned_of_and_moved_back() {
    for by_index in [true, false] {
        let world = robbed();
        let manifest = format!("dist/{}", world.packed("9.0.0").name());
        let location = if by_index { INDEX } else { &manifest };
        world.hrx(&["prepare", location, "--key", "root.pub", "--save"]).ok();
        recover(&world);
        world.hrx(&["prepare"]).ok().says(&["demo 9.0.0 was signed by key", "revoked"]);
        world.hrx(&["update"]).ok().says(&["9.0.0 -> 1.0.1"]);
    }
}

#[test]
fn a_machine_that_has_only_the_pin_refuses_the_revoked_key() {
    let world = robbed();
    recover(&world);
    world.hrx(&["prepare", INDEX, "--key", "root.pub", "--save"]).ok();
    fs::remove_dir_all(world.path("dist")).unwrap();
    copy(&world, "thief", "dist");
    world.hrx(&["update"]).env("HRX_CONFIG_DIR", "fresh").fails(&["demo.keys", "old copy"]);
    assert_eq!(version(&world), "1.0.1");
}

#[test]
fn another_trusted_key_does_not_take_a_pin_over() {
    let world = World::new();
    world.publish_to("dist", "1.0.0", "key").ok();
    world.prepare(INDEX).arg("--save").ok();
    fs::remove_dir_all(world.path("dist")).unwrap();
    world.keygen("other");
    world.publish_to("dist", "2.0.0", "other").ok();
    world.hrx(&["trust", "add", "other.pub"]).ok();
    world.hrx(&["update"]).run().exits(1);
    world.hrx(&["update", "--key", "other.pub"]).ok().says(&["-> 2.0.0"]);
}

#[test]
fn a_revocation_in_the_wrong_place_fails() {
    let world = robbed();
    keys(&world, "dits", &["--revoke", "key.pub"]).fails(&["does not list demo"]);
}
