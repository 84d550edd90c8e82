//! Keys and signatures, against the `minisign` program.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use hrx_test_support::{Run, World};

use crate::samples::Samples;

#[test]
fn minisign_verifies_our_signatures_and_we_verify_its() {
    let world = World::new();
    let release = world.small("1.0.0");
    let verify = |key: &str| {
        world.command("minisign").args(["-V", "-p", key, "-m", release.location()]).run()
    };
    verify("key.pub").exits(0).says(&["name:demo version:1.0.0"]);

    world.command("minisign").args(["-G", "-W", "-s", "its.sec", "-p", "its.pub"]).ok();
    verify("its.pub").exits(1);
    world.sign(&release, "its");
    verify("its.pub").exits(0);

    for (key, form) in [("its", "-S"), ("its", "-Sl"), ("key", "-S")] {
        let secret = format!("{key}.sec");
        world
            .command("minisign")
            .args([form, "-s", &secret, "-t", "any words ", "-m", release.location()])
            .ok();
        world.hrx(&["prepare", release.location(), "--key", &format!("{key}.pub")]).ok();
    }
}

#[test]
fn encrypted_keys_work_in_both_directions() {
    let world = World::new();
    let release = world.small("1.0.0");
    let password = [("HRX_KEY_PASSWORD", "open sesame")];
    let typed = |script: &str| {
        let script = format!("printf 'open sesame\\nopen sesame\\n' | minisign {script}");
        world.command("sh").args(["-c", &script]).ok()
    };
    world.bundler(&["keygen", "--secret", "ours.sec", "--public", "ours.pub"]).envs(password).ok();
    typed(&format!("-S -s ours.sec -m {}", release.location()));
    world.hrx(&["prepare", release.location(), "--key", "ours.pub"]).ok();

    let sign = |key| world.bundler(&["sign", release.location(), "--secret", key]);
    sign("ours.sec").env("HRX_KEY_PASSWORD", "wrong").fails(&["does not open ours.sec"]);
    typed("-G -s its.sec -p its.pub");
    sign("its.sec").envs(password).ok();
    world.hrx(&["prepare", release.location(), "--key", "its.pub"]).ok();
}

#[test]
fn a_secret_key_is_private_and_never_overwritten() {
    let world = World::new();
    let before = fs::read(world.path("key.sec")).unwrap();
    assert_eq!(fs::metadata(world.path("key.sec")).unwrap().permissions().mode() & 0o777, 0o600);
    world
        .bundler(&["keygen", "--secret", "key.sec", "--public", "new.pub", "--no-password"])
        .fails(&["key.sec exists"]);
    assert_eq!(fs::read(world.path("key.sec")).unwrap(), before);
    assert!(!world.path("new.pub").exists());
    world.bundler(&["keygen", "--secret", "a", "--public", "b", "--password", "x"]).run().exits(2);
}

#[test]
fn the_wrong_half_of_a_pair_is_named_and_not_shown() {
    let world = World::new();
    let release = world.small("1.0.0");
    let secret = fs::read_to_string(world.path("key.sec")).unwrap();
    let refused = world
        .hrx(&["prepare", release.location(), "--key", "key.sec"])
        .fails(&["it is a secret key"]);
    assert!(!refused.mentions(secret.lines().last().unwrap()));
    world
        .bundler(&["sign", release.location(), "--secret", "key.pub"])
        .fails(&["not a whole minisign secret key"]);
}
