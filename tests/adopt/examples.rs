//! The crates under `docs/examples`, each with the bundle that its guide makes.

use std::fs;
use std::process::Command;

use hrx_test_support::{Run, World, built, portable_stage, repository};

use crate::cargo::{cargo, read, scratch, workspace};
use crate::publisher::Publisher;

/// Pins the release in the world's `dist` in a copy of an example, and builds that.
fn example(name: &str, world: &World, key: &str) -> Command {
    let (root, original) = (scratch(name), repository().join("docs/examples").join(name));
    let runtime = repository().join("runtime");
    let manifest = read(original.join("Cargo.toml"));
    workspace(&root, &manifest.replace("../../../runtime", runtime.to_str().unwrap()));
    fs::create_dir_all(root.join("src")).unwrap();
    let files = ["build.rs", "src/main.rs"].into_iter().filter(|file| original.join(file).exists());
    let sources = Vec::from_iter(files.map(|file| (file, read(original.join(file)))));
    assert!(sources[0].1.lines().count() < 30);
    assert!(read("docs/applications.md").contains(&sources[0].1), "the guide has another {name}");
    for (file, source) in sources {
        fs::write(root.join(file), source).unwrap();
    }

    _ = fs::remove_file(root.join("hrx.toml"));
    let mut prepare = world.command(built("hrx"));
    prepare.current_dir(&root).env("HRX_CACHE_DIR", world.path("authors-cache"));
    prepare.arg("prepare").arg(world.path("dist")).arg("--key").arg(world.path(key));
    prepare.arg("--save").ok();
    let mut build = cargo("build --offline");
    build.env("HRX_CACHE_DIR", world.path("cache")).env("HRX_CONFIG_DIR", world.path("config"));
    build.current_dir(&root).ok();
    world.command(scratch("target/debug").join(name))
}

#[test]
fn an_application_installs_its_pinned_bundle_and_runs_a_kernel() {
    let world = World::new();
    world.publish(portable_stage(), &["--level", "1"]);
    let mut application = example("kernel", &world, "key.pub");
    assert_eq!(application.ok().stdout, "[1, 4, 9, 16]\n");
    fs::remove_dir_all(world.path("dist")).unwrap();
    assert_eq!(application.ok().stdout, "[1, 4, 9, 16]\n");
}

#[test]
fn five_commands_sign_a_cmake_project_from_debian_and_an_application_calls_it() {
    // The block is `no_run` to the tests of the manual, which have no mirror for it.
    let guide = read("docs/init.md");
    let script = guide.split("```sh no_run\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(script.lines().count(), 5);
    let publisher = Publisher::new();
    publisher.sh(script).env("HRX_KEY_PASSWORD", "a password").ok();
    let output = example("library", &publisher.world, "release.pub").ok().stdout;
    assert_eq!(output, "{\"primes\":[2,3,5]}\n");

    let world = &publisher.world;
    let mut linked = example("linked", world, "release.pub");
    world.hrx(&["gc", "0"]).ok().says(&["kept cjson", "linked/hrx.toml"]);
    assert_eq!(linked.ok().stdout, "1.7.15\n");
}
