//! Installing from a disk, and the commands that work on the result.

use std::fs;

use hrx_test_support::{Run, World};

use crate::samples::{Samples, chmod, flip};

#[test]
fn every_way_to_name_a_release_gives_one_directory() {
    let world = World::new();
    world.small("0.9.0");
    let release = world.small("0.10.0");
    let installed = world.prepare(release.location()).ok().path();
    assert_eq!(installed, world.path(format!("cache/bundles-v1/{}/files", release.digest())));
    let url = format!("file://{}", release.location());
    for location in ["dist", release.archive().to_str().unwrap(), &url] {
        assert_eq!(world.prepare(location).ok().path(), installed);
    }
    fs::remove_file(release.signature()).unwrap();
    fs::remove_dir_all(world.path("cache")).unwrap();
    let digest = format!(" {}\r\n", release.digest().to_uppercase());
    assert_eq!(world.hrx(&["prepare", "dist", "--sha256", &digest]).ok().path(), installed);
}

#[test]
fn verify_path_list_and_info_describe_the_bundle() {
    let world = World::new();
    let release = world.libraries();
    let installed = world.prepare(release.location()).ok().path();
    assert_eq!(world.hrx(&["path"]).ok().path(), installed);
    world.hrx(&["list"]).ok().says(&["demo 1.0.0", &release.digest()[..12], "last prepared"]);
    assert_eq!(
        world.hrx(&["list", "--json"]).ok().json()["bundles"][0]["sha256"],
        release.digest()
    );
    world.hrx(&["info"]).ok().says(&["lib/libtop.so", &release.digest()]);
    assert_eq!(
        world.hrx(&["info", "--json"]).ok().json()["libraries"][1]["needs"][0],
        "lib/libbase.so.1"
    );
    let loaded = world.hrx(&["verify", "--load", "--json"]).ok().json()["loaded"].clone();
    assert_eq!(
        loaded,
        serde_json::json!([installed.join("lib/libbase.so.1"), installed.join("lib/libtop.so")])
    );
}

#[test]
fn installed_bundles_are_chosen_by_name_version_or_digest() {
    let world = World::new();
    let (old, new) = (world.small("1.0.0"), world.small("2.0.0"));
    let (old_path, new_path) =
        (world.prepare(old.location()).ok().path(), world.prepare(new.location()).ok().path());
    for (choice, path) in
        [("demo", &new_path), ("demo@1.0.0", &old_path), (&old.digest()[..8], &old_path)]
    {
        assert_eq!(world.hrx(&["path", "--bundle", choice]).ok().path(), *path);
    }
    world.hrx(&["path", "--bundle", "other"]).fails(&["other is not installed"]);
}

#[test]
fn verify_names_the_library_that_does_not_load() {
    for (source, cause) in [
        ("int absent(void); int f(void) { return absent(); }", "absent"),
        ("__attribute__((constructor)) void f(void) { __builtin_trap(); }", "ended the process"),
    ] {
        let world = World::new();
        world.library("stage/liba.so", "int a;", &[]);
        world.library("stage/libbad.so", source, &[]);
        world.install(&world.publish("stage", &["--name", "demo", "--version", "1.0.0"]));
        world.hrx(&["verify"]).ok();
        let failed = world.hrx(&["verify", "--load"]).run().exits(1);
        assert!(
            failed.stdout.contains("liba.so") && failed.stderr.contains("libbad.so"),
            "{failed:?}"
        );
        failed.says(&[cause]);
    }
}

#[test]
fn a_damaged_bundle_is_never_used_and_is_repaired_from_its_source() {
    let world = World::new();
    let release = world.small("1.0.0");
    let root = world.prepare(release.location()).ok().path();
    let by_digest = |location| world.hrx(&["prepare", location, "--sha256", &release.digest()]);
    let damages: [(&dyn Fn(), &str); 5] = [
        (&|| flip(root.join("large"), 9), "large was changed"),
        (&|| fs::remove_file(root.join("a/small")).unwrap(), "a/small is missing"),
        (
            &|| fs::write(root.join("a/libc.so.6"), "").unwrap(),
            "a/libc.so.6 is not part of the bundle",
        ),
        (&|| flip(root.with_file_name("manifest.json"), 9), "manifest.json was changed"),
        (&|| fs::remove_dir_all(&root).unwrap(), "files is missing"),
    ];
    for (damage, message) in damages {
        damage();
        for command in ["path", "verify", "info", "prepare"] {
            world.hrx(&[command]).fails(&[message]);
        }
        by_digest("gone/demo.json").fails(&[message]);
        assert_eq!(
            by_digest(release.location()).ok().says(&[message, "repairing it"]).path(),
            root
        );
        world.hrx(&["verify"]).ok();
        world.holds_only(&[&release]);
    }
}

#[test]
fn a_warm_start_reads_no_file_until_one_changes() {
    let world = World::new();
    let root = world.prepare(world.small("1.0.0").location()).ok().path();
    let reads = |always: &str, command: &str| {
        let mut traced = world.wrapped(&["strace", "-f", "-e", "trace=openat,open"], &[command]);
        traced.env("HRX_ALWAYS_HASH", always).ok().stderr.contains("files/large")
    };
    assert!(!reads("", "path") && !reads("", "prepare"));
    assert!(reads("1", "path") && reads("", "verify"));

    chmod(root.join("large"), 0o440);
    assert!(reads("", "path"));
    assert!(!reads("", "path"));

    // The same size, mode and modification time: only the change time tells.
    flip(root.join("large"), 0);
    world.command("touch").arg("-r").args([root.join("a/small"), root.join("large")]).ok();
    world.hrx(&["path"]).fails(&["large was changed"]);
}

#[test]
fn a_copied_cache_is_checked_again_and_works() {
    let world = World::new();
    world.install(&world.libraries());
    world.command("cp").args(["-r", "cache", "restored"]).ok();
    let restored = |args| world.hrx(args).env("HRX_CACHE_DIR", "restored").run();
    let root = restored(&["path"]).exits(0).path();
    assert!(root.starts_with(world.path("restored")));
    restored(&["verify", "--load"]).exits(0);
    flip(root.join("lib/libtop.so"), 100);
    restored(&["path"]).exits(1).says(&["libtop.so was changed"]);
}

#[test]
fn progress_shows_on_a_terminal_and_nowhere_else() {
    let world = World::new();
    let release = world.small("1.0.0");
    let server = hrx_test_support::server::Server::start(&world, |_, _, reply| {
        reply.pace = std::time::Duration::from_millis(60);
    });
    let line = format!(
        "{} prepare {} --key key.pub",
        hrx_test_support::built("hrx").display(),
        server.url(&release)
    );
    world
        .command("script")
        .args(["-qec", &line, "/dev/null"])
        .env("TERM", "xterm")
        .ok()
        .says(&["demo 1.0.0 [", "KiB/s"]);
    fs::remove_dir_all(world.path("cache")).unwrap();
    let piped = world.prepare(&server.url(&release)).ok();
    assert_eq!(piped.stderr, format!("demo 1.0.0 is ready, sha256 {}\n", release.digest()));
    assert_eq!(world.prepare(release.location()).arg("--quiet").ok().stderr, "");
}

#[test]
fn a_choice_that_fails_is_explained_in_words_and_in_json() {
    let world = World::new();
    world.hrx(&["path", "--bundle", "demo@2.0.0"]).fails(&["no bundle in `hrx list` is called"]);
    world.write("hrx.toml", "format = 2");
    assert_eq!(world.hrx(&["verify", "--json"]).run().exits(1).json()["verified"], false);
}
