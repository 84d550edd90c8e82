//! `hrx-bundle pack`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use hrx::Digest;
use hrx_test_support::{Release, Run, World, built, noise};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::samples::{KIB, Samples, chmod};

const NAMED: [&str; 4] = ["--name", "demo", "--version", "1.0.0"];

/// A tree with every kind of entry and awkward name, made forwards or backwards.
fn tree(world: &World, dir: &str, backwards: bool) {
    let long = format!("deep/{}/{}", "d".repeat(120), "f".repeat(120));
    let text: Vec<u8> =
        (0..700_000).flat_map(|n: u64| format!("{} ", n * n % 99_991).into_bytes()).collect();
    let mut files = vec![
        ("B", b"upper".to_vec()),
        ("a b/naïve 文件.txt", b"text".to_vec()),
        ("a-b", noise(1, 70 * KIB)),
        ("bin/tool", b"#!/bin/sh\n".to_vec()),
        ("empty", Vec::new()),
        ("spans/frames", [text, noise(2, 400 * KIB)].concat()),
        (&long, b"far".to_vec()),
    ];
    if backwards {
        files.reverse();
    }
    for (name, bytes) in files {
        chmod(world.write(format!("{dir}/{name}"), bytes), if backwards { 0o600 } else { 0o664 });
    }
    chmod(world.path(format!("{dir}/bin/tool")), if backwards { 0o700 } else { 0o775 });
    fs::create_dir(world.path(format!("{dir}/nothing"))).unwrap();
    symlink("../empty", world.path(format!("{dir}/bin/link"))).unwrap();
    symlink(&long, world.path(format!("{dir}/long-link"))).unwrap();
}

fn pack(world: &World, stage: &str) -> std::process::Command {
    let mut command = world.bundler(&["pack", stage, "--out", &format!("{stage}-out")]);
    command.args(NAMED);
    command
}

#[test]
fn the_same_files_give_the_golden_bytes() {
    let world = World::new();
    tree(&world, "one", false);
    tree(&world, "two", true);
    world.command("find").args(["two", "-exec", "touch", "-h", "-d", "2001-02-03", "{}", "+"]).ok();
    pack(&world, "one").args(["--jobs", "1"]).ok();
    let second = pack(&world, "two")
        .args(["--jobs", "5"])
        .envs([("LC_ALL", "tr_TR.UTF-8"), ("TZ", "Asia/Kathmandu")])
        .ok();
    world.command("diff").args(["-r", "one-out", "two-out"]).ok();

    let archive = Release { manifest: world.path(second.path()) }.read().archive;
    assert!(archive.frames.len() > 4);
    // A change here changes every release's bytes, and breaks `rebuild` of the published ones.
    assert_eq!(
        archive.tar_sha256.to_string(),
        "89272e6fc10123dcfa90a49f8141366a8d3098f5c44ee1a76728432a0f569d4e"
    );
    let manifest = fs::read_to_string(world.path(second.path())).unwrap();
    let manifest = manifest.replace(&hrx_install::manifest::host_platform(), "x86_64-linux");
    assert_eq!(
        Digest::of(manifest).to_string(),
        "95c41ff4edb03c87135ab78e31d037aa696b98f47f6ef8f50da0ce40728035ca"
    );
}

#[test]
fn as_root_owners_do_not_show() {
    let world = World::new();
    tree(&world, "one", false);
    tree(&world, "two", false);
    world.command("chown").args(["-hR", "1234:4321", "two"]).ok();
    pack(&world, "one").ok();
    pack(&world, "two").ok();
    world.command("diff").args(["-r", "one-out", "two-out"]).ok();
}

#[test]
fn gnu_tar_and_prepare_both_give_back_the_tree() {
    let world = World::new();
    tree(&world, "stage", false);
    let release = world.publish("stage", &NAMED);
    let listed = world
        .command("tar")
        .args(["--zstd", "--quoting-style=literal", "-tf"])
        .arg(release.archive())
        .ok();
    let listed: Vec<&str> = listed.stdout.lines().map(|line| line.trim_end_matches('/')).collect();
    assert_eq!(listed, release.read().entries.iter().map(|entry| &entry.path).collect::<Vec<_>>());

    fs::create_dir(world.path("untarred")).unwrap();
    let untarred =
        world.command("tar").args(["--zstd", "-C", "untarred", "-xf"]).arg(release.archive()).ok();
    assert_eq!(untarred.stderr, "");
    for copy in [world.path("untarred"), world.prepare(release.location()).ok().path()] {
        world.command("diff").args(["-r", "--no-dereference", "stage"]).arg(&copy).ok();
        let runs = |name| fs::metadata(copy.join(name)).unwrap().permissions().mode() & 0o111 != 0;
        assert!(runs("bin/tool") && !runs("B"));
    }
}

#[test]
fn any_tree_comes_back_whole() {
    let world = World::new();
    let size = prop_oneof![0..3usize, 510..515usize, 65_000..66_000usize, 300_000..600_000usize];
    let files = prop::collection::btree_map("(d[ab é]{1,60}/){0,3}f[a-c. é]{0,110}", size, 1..12);
    let config = Config {
        cases: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let round_trip = |files: std::collections::BTreeMap<String, usize>| {
        let files: Vec<_> =
            files.iter().map(|(name, size)| (name.as_str(), *size as u64, *size)).collect();
        let installed =
            world.prepare(world.data("1.0.0", &files).location()).arg("--allow-downgrade").ok();
        world.command("diff").args(["-r", "stage"]).arg(installed.path()).ok();
        Ok(())
    };
    TestRunner::new(config).run(&files, round_trip).unwrap();
}

#[test]
fn libraries_get_an_order_and_host_needs() {
    let world = World::new();
    let cxx = world.library("stage/lib/libstdc++.so.6", "int cxx;", &[]);
    let source = "extern int cxx; double cos(double); double f(double x) { return cos(x) + cxx; }";
    world.library("stage/a/liba.so", source, &[cxx.to_str().unwrap(), "-lm"]);
    let manifest = world.publish("stage", &NAMED).read();
    let order: Vec<&str> = manifest.libraries.iter().map(|library| &*library.path).collect();
    assert_eq!(order, ["lib/libstdc++.so.6", "a/liba.so"]);
    assert_eq!(manifest.host.sonames, ["libm.so.6"]);
    assert!(manifest.host.glibc.unwrap().starts_with("2."));
}

#[test]
fn what_cannot_be_released_is_refused_by_name() {
    let world = World::new();
    let whole = fs::read(world.library("good/libx.so", "int x;", &[])).unwrap();
    world.write("empty/libx.so", "");
    world.write("text/libx.so.1", "version https://git-lfs.github.com/spec/v1\n");
    world.write("cut/libx.so", &whole[..whole.len() / 3]);
    world.library("rpath/libx.so", "int x;", &["-Wl,-rpath,/build/tree"]);
    world.library("stack/libx.so", "int x;", &["-Wl,-z,execstack"]);
    for (dir, target) in [("up", "../key.sec"), ("absolute", "/etc/hostname")] {
        world.write(format!("{dir}/file"), "");
        symlink(target, world.path(format!("{dir}/way-out"))).unwrap();
    }
    world.write("pipe/file", "");
    world.command("mkfifo").arg("pipe/fifo").ok();
    fs::create_dir(world.path("bare")).unwrap();
    world.write("leak/release.key", fs::read(world.path("key.sec")).unwrap());
    for (stage, parts) in [
        ("empty", ["libx.so", "no loader would accept"]),
        ("text", ["libx.so.1", "no loader would accept"]),
        ("cut", ["libx.so", "no loader would accept"]),
        ("rpath", ["libx.so", "/build/tree"]),
        ("stack", ["libx.so", "executable stack"]),
        ("up", ["way-out", "leaves the bundle"]),
        ("absolute", ["way-out", "leaves the bundle"]),
        ("pipe", ["pipe/fifo", "a pipe"]),
        ("leak", ["leak/release.key", "a secret key"]),
        ("bare", ["bare", "is empty"]),
        ("absent", ["absent", "No such file"]),
    ] {
        pack(&world, stage).fails(&parts);
        assert_eq!(world.names(&format!("{stage}-out")), [""; 0]);
    }
    world.bundler(&["pack", "good", "--out", "out"]).fails(&["--name"]);
    world
        .bundler(&["pack", "good", "--out", "good/out"])
        .args(NAMED)
        .fails(&["inside the directory"]);
    world
        .bundler(&["pack", "good", "--out", "out", "--name", "../x", "--version", "1.0.0"])
        .fails(&["../x"]);
    world
        .bundler(&["pack", "good", "--out", "out", "--name", "x", "--version", "1"])
        .run()
        .exits(2);
}

#[test]
fn a_plain_directorys_search_path_may_go_up_as_far_as_the_cache() {
    let world = World::new();
    world.library("near/libx.so", "int x;", &["-Wl,-rpath,$ORIGIN/../../../lib"]);
    world.library("far/libx.so", "int x;", &["-Wl,-rpath,$ORIGIN/../../../../lib"]);
    pack(&world, "near").ok();
    pack(&world, "far").fails(&["outside the bundle"]);
}

#[test]
fn the_umask_decides_who_reads_a_release() {
    let world = World::new();
    world.write("stage/file", "x");
    for (umask, mode) in [("022", 0o644), ("027", 0o640)] {
        let script = format!(
            "umask {umask}; m=$(\"$0\" pack stage --out {umask} --name a --version 1.0.0); \"$0\" sign $m --secret key.sec"
        );
        world.command("sh").args(["-ec", &script]).arg(built("hrx-bundle")).ok();
        let modes = world.names(umask).into_iter().map(|name| {
            fs::metadata(world.path(umask).join(name)).unwrap().permissions().mode() & 0o777
        });
        assert_eq!(modes.collect::<Vec<_>>(), [mode; 3]);
    }
}
