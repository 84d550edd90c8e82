//! `hrx gc`.

use std::fs;

use hrx_test_support::{Run, World};

use crate::samples::Samples;

fn age(world: &World, path: &str, days: u32) {
    world.command("touch").args(["-d", &format!("{days} days ago"), path]).ok();
}

#[test]
fn it_keeps_what_is_loaded_pinned_default_or_recent() {
    let world = World::new();
    let releases = [1, 2, 3, 4, 5].map(|major| world.small(&format!("{major}.0.0")));
    let [idle, loaded, pinned, recent, default] = &releases;
    world.prepare(idle.location()).ok();
    let in_use = world.install(loaded);
    world.write("project/file", "");
    world
        .hrx(&["prepare", pinned.location(), "--key", "../key.pub", "--save"])
        .current_dir(world.path("project"))
        .ok();
    world.prepare(recent.location()).ok();
    world.prepare(default.location()).ok();
    for release in &releases {
        age(&world, &format!("cache/bundles-v1/{}/used", release.digest()), 40);
    }
    world.hrx(&["path", "--bundle", "demo@4.0.0"]).ok();

    world.hrx(&["gc", "41"]).ok().says(&["freed 0 B"]);
    let reasons = ["in use", "project/hrx.toml", "used lately", "last prepared"];
    world.hrx(&["gc", "--dry-run"]).ok().says(&["would remove demo 1.0.0"]).says(&reasons);
    world.holds_only(&releases.each_ref());
    let done = world.hrx(&["gc", "--json"]).ok().json();
    assert!(done["freed"].as_u64().unwrap() > 100 << 10);
    world.holds_only(&[loaded, pinned, recent, default]);

    drop(in_use);
    fs::remove_dir_all(world.path("project")).unwrap();
    world.hrx(&["gc", "0"]).ok().says(&[
        "removed demo 2.0.0",
        "removed demo 3.0.0",
        "removed demo 4.0.0",
    ]);
    world.holds_only(&[default]);
}

#[test]
fn it_clears_leftovers_and_leaves_the_peers_folders() {
    let world = World::new();
    let part = format!("cache/work-v1/{}.part", "ab".repeat(32));
    let gone = ["cache/work-v1/1.new/files/half", &part, "cache/kernels-v1/old"];
    let kept = ["cache/runtime/old", "cache/kernels/old", "cache/kernels-v1/fresh"];
    for path in gone.iter().chain(&kept) {
        world.write(path, "x");
        age(&world, path, if path.ends_with("fresh") { 1 } else { 99 });
    }
    world.hrx(&["gc"]).ok().says(&[
        "an interrupted install",
        "an unfinished download",
        "a compiled kernel",
    ]);
    assert!(gone.iter().all(|path| !world.path(path).exists()));
    assert!(kept.iter().all(|path| world.path(path).exists()));
}
