//! Each page's `sh` blocks run as one script, in a directory that holds the signed portable release
//! in `dist/`, its stage in `stage/`, the keys `release.key` and `release.pub`, and the project's
//! recipes. A loopback server stands in for `https://example.com/releases`.

use std::fs;
use std::os::unix::fs::symlink;

use hrx_test_support::server::Server;
use hrx_test_support::{Run, World, built, portable_stage, repository};

use crate::page::Page;

/// It needs root, and has a test of its own.
const AIR_GAP: &str = "air-gap.md";
/// Their readers start with nothing installed.
const GUIDES: [&str; 2] = ["developing.md", "releasing.md"];

fn reader() -> World {
    let world = World::new();
    world.command("cp").arg("-r").arg(portable_stage()).arg("stage").ok();
    world.publish("stage", &["--level", "1"]);
    for (from, to) in [("key.sec", "release.key"), ("key.pub", "release.pub")] {
        fs::copy(world.path(from), world.path(to)).unwrap();
    }
    for name in ["manifests", "container", "patches", "tests", "LICENSE-APACHE", "LICENSE-MIT"] {
        symlink(repository().join(name), world.path(name)).unwrap();
    }
    world
}

/// Adds the files that only this page's examples take for granted.
fn furnish(world: &World, page: &Page) {
    let copy = |from: &str| world.command("sh").args(["-c", &format!("cp {from} .")]).ok();
    match page.name() {
        "from-hrx-rs.md" => {
            fs::remove_dir_all(world.path("stage")).unwrap();
            world.pack_with_peer("https://127.0.0.1:1/unused.tar.gz");
            copy("dist/bundle.json dist/*.tar.gz");
        }
        "developing.md" | AIR_GAP => {
            world.bundler(&["publish", "dist", "--to", "dist", "--secret", "release.key"]).ok();
        }
        "recipes.md" => {
            let recipe = page.blocks.iter().find(|(info, _)| info == "toml").unwrap();
            world.write("recipe.toml", &recipe.1);
            world.write("src/greeter.c", "int greet(void) { return 0; }");
            world.write("LICENSE", "MIT");
            copy("container/debian-12.*");
        }
        _ => {}
    }
}

fn write_script(world: &World, page: &Page) {
    let script = page.script().replace("https://example.com/releases", &Server::honest(world).base);
    // Where a guide says that time passes, the publisher acts.
    let home = world.path("");
    let script = script.replace(
        "# Some time later, the publisher releases 0.1.1.",
        &format!(
            "(cd '{}' && sed -i s/0.1.0/0.1.1/ stage/share/hrx/stage.json &&
              hrx-bundle pack stage --out next --level 1 &&
              hrx-bundle publish next --to dist --secret release.key)",
            home.display()
        ),
    );
    let programs = built("hrx").parent().unwrap().display().to_string();
    world.write("script", format!("PATH='{programs}':$PATH\nset -euxo pipefail\n{script}"));
}

#[test]
fn every_pages_examples_run() {
    let mut pages = Page::all();
    pages.retain(|page| !page.script().is_empty() && page.name() != AIR_GAP);
    assert!(pages.len() > 5);
    let failures = pages.iter().filter_map(|page| {
        let world = reader();
        if !GUIDES.contains(&page.name()) {
            world.hrx(&["prepare", "dist", "--key", "release.pub"]).ok();
        }
        furnish(&world, page);
        write_script(&world, page);
        let ran = world
            .command("bash")
            .arg("script")
            .env("HRX_BUILD_DIR", hrx_test_support::build_cache())
            .run();
        (ran.code != 0).then(|| format!("=== {}\n{}{}", page.name(), ran.stdout, ran.stderr))
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn as_root_the_air_gap_guide_runs_in_a_read_only_container_with_no_network() {
    let world = reader();
    let page = Page::read(repository().join("docs").join(AIR_GAP));
    furnish(&world, &page);
    write_script(&world, &page);
    // The image is hrx and a few links; the host lends it /usr, for glibc and lavapipe.
    fs::create_dir_all(world.path("image/opt")).unwrap();
    fs::copy(built("hrx"), world.path("image/opt/hrx")).unwrap();
    for name in ["bin", "lib", "lib64"] {
        symlink(format!("usr/{name}"), world.path("image").join(name)).unwrap();
    }
    let engine = world.write(
        "containers.conf",
        r#"[containers]
volumes = ["/usr:/usr:ro"]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
"#,
    );
    // /var/lib and /run are this test's own, so the real paths serve and nothing stays behind.
    let outer = "mount -t tmpfs -o mode=755 none /var/lib; mount -t tmpfs none /run
         tar -C image -c . | podman import --change ENV=PATH=/opt - my-image
         sudo() { \"$@\"; }; export -f sudo; umask 077; bash script";
    let mut command = world.command("unshare");
    command.args(["--mount", "bash", "-ec", outer]).env_remove("HRX_SYSTEM_DIR");
    let ran = command.env("CONTAINERS_CONF", engine).env("STORAGE_DRIVER", "vfs").ok();
    ran.says(&[
        "/var/lib/hrx/bundles-v1/",
        "matmul",
        "lavapipe",
        "kept portable",
        "portable 0.1.1",
    ]);
    assert!(!world.path("cache/bundles-v1").exists());
}
