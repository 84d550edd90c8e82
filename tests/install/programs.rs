//! A bundle's use from shells, other languages and build scripts, and its care by an operator.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use hrx::{Pin, Request};
use hrx_test_support::{Release, Run, World};

use crate::samples::{Samples, flip};

/// Libraries with no search path, and a tool that uses them.
fn with_tool(world: &World) -> Release {
    world.write(
        "tool.c",
        "#include <stdio.h>\nint top(void); int main(void) { printf(\"%d\", top()); return 7; }",
    );
    world.libraries();
    fs::create_dir(world.path("stage/bin")).unwrap();
    world
        .command("cc")
        .args([
            "tool.c",
            "stage/lib/libtop.so",
            "-Wl,-rpath-link,stage/lib",
            "-o",
            "stage/bin/tool",
        ])
        .ok();
    let flags = ["--name", "demo", "--version", "1.0.0"];
    world
        .bundler(&["pack", "stage", "--out", "other"])
        .args(flags)
        .ok()
        .says(&["bin/tool has no search path", "host's copy"]);
    world.publish("stage", &flags)
}

fn other(world: &World) -> Release {
    world.write("other-stage/data", "x");
    world.publish("other-stage", &["--name", "other", "--version", "1.0.0"])
}

#[test]
fn exec_and_env_put_the_bundles_tools_and_libraries_first() {
    let world = World::new();
    world.prepare(other(&world).location()).arg("--save").ok();
    let root = world.prepare(with_tool(&world).location()).arg("--save").ok().path();
    world.library("decoy/libbase.so.1", "int base(void) { return 0; }", &[]);
    let decoy = [("LD_LIBRARY_PATH", world.path("decoy"))];
    assert_eq!(world.hrx(&["exec", "--", "tool"]).envs(decoy.clone()).run().exits(7).stdout, "42");
    let script = world.hrx(&["env"]).envs(decoy).ok().says(&["decoy"]).stdout;
    assert_eq!(world.command("sh").args(["-c", &format!("{script}tool")]).run().stdout, "42");
    assert!(!world.hrx(&["env"]).ok().stdout.contains("lib:\n"));
    let ctypes = "import ctypes; print(ctypes.CDLL('libtop.so').top())";
    world.hrx(&["exec", "/usr/bin/python3", "-c", ctypes]).ok().says(&["42"]);
    world.hrx(&["exec", "--", "absent"]).run().exits(127).says(&["hint: "]);
    assert_eq!(
        world.hrx(&["path", "--library", "libbase.so.1"]).ok().path(),
        root.join("lib/libbase.so.1")
    );
    world.hrx(&["path", "--library", "absent"]).fails(&["no library"]);
}

#[test]
fn a_running_program_and_a_build_scripts_pin_hold_off_gc() {
    let world = World::new();
    let (release, other) = (world.small("1.0.0"), other(&world));
    world.prepare(release.location()).ok();
    let mut running = world
        .hrx(&["exec", "--", "sh", "-c", "echo; read _"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    running.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    world.prepare(other.location()).ok();
    world.hrx(&["gc", "0"]).ok().says(&["in use"]);
    world.hrx(&["remove", "demo"]).fails(&["is in use"]);
    running.wait().unwrap();
    world.hrx(&["gc", "0"]).ok().says(&["removed demo"]);

    let pin = world.write(
        "project/hrx.toml",
        format!("manifest = {:?}\nsha256 = {:?}", release.location(), release.digest()),
    );
    Request::pinned(&Pin::read(pin).unwrap()).settings(world.settings()).prepare().unwrap();
    world.hrx(&["gc", "0"]).ok();
    world.holds_only(&[&release, &other]);
}

#[test]
fn every_bundle_is_checked_and_any_can_be_removed() {
    let world = World::new();
    world.hrx(&["verify", "--all"]).run().exits(3);
    let damaged = world.prepare(world.small("1.0.0").location()).ok().path();
    world.prepare(world.small("2.0.0").location()).arg("--save").ok();
    world.hrx(&["verify", "--all"]).ok().says(&["demo 1.0.0", "demo 2.0.0"]);
    flip(damaged.join("large"), 0);
    world
        .hrx(&["verify", "--all"])
        .run()
        .exits(1)
        .says(&["error: demo 1.0.0", "demo 2.0.0: 2 files"]);
    world.hrx(&["doctor"]).run().exits(1).says(&["PROBLEM  bundle   demo 1.0.0"]);
    let listed = &world.hrx(&["list", "--json"]).ok().json()["bundles"][0];
    assert!(
        listed["signer"].is_string() && listed["installed"].as_str().unwrap().ends_with('Z'),
        "{listed}"
    );
    world.hrx(&["sbom"]).fails(&["no bill of materials"]);
    world.hrx(&["trust", "add", "key.pub"]).ok();
    world.hrx(&["trust", "remove", "key.pub"]).ok().says(&["hrx.toml still holds key"]);

    world.hrx(&["remove", "demo"]).fails(&["several bundles", "--all"]);
    world.hrx(&["remove", "demo@1.0.0"]).ok();
    world.hrx(&["verify", "--all"]).ok();
    world.hrx(&["remove", "demo"]).ok().says(&["still pins it"]);
    world.hrx(&["remove", "demo"]).fails(&["hrx list"]);
    world.holds_only(&[]);
}

#[test]
fn a_bundle_with_no_compiler_does_not_displace_the_one_that_compiles() {
    let world = World::new();
    world.install_portable();
    assert_eq!(world.hrx(&["sbom"]).ok().json()["bomFormat"], "CycloneDX");
    world.write("k.comp", "#version 460\nlayout(local_size_x = 1) in; void main() {}");
    for flags in [&[][..], &["--save"]] {
        world.prepare(other(&world).location()).args(flags).ok();
        world.hrx(&["gc", "0"]).ok().says(&["last prepared with a compiler"]);
        world.hrx(&["compile", "k.comp", "--target", "vulkan1.2"]).ok();
    }
    world.hrx(&["compile", "k.comp", "--target", "vulkan1.2", "--bundle", "other"]).run().exits(1);
}

#[test]
fn verbose_tells_the_choice_the_requests_the_locks_and_the_libraries() {
    let world = World::new();
    let (release, server) = (world.libraries(), hrx_test_support::server::Server::honest(&world));
    let url = format!("{}?token=hunter2", server.url(&release));
    let logged = world.prepare(&url).arg("-v").ok().says(&[
        "GET http",
        "206",
        "locked /",
        "is signed by key",
    ]);
    assert!(!logged.mentions("hunter"));
    world
        .hrx(&["verify", "--load", "-v"])
        .ok()
        .says(&["for the bundle last prepared", "] loaded /"]);
    assert!(!world.hrx(&["verify", "--load"]).ok().mentions("debug"));
}
