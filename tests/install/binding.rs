//! Symbols bind in a bundle as they do under the dynamic loader, and never to a stranger's file.

use std::fs;
use std::process::Command;

use hrx_test_support::{Run, World};

use crate::loading::{ORIGIN, compare, install, pack};

/// Loads one library of the bundle in a process of its own.
fn load(world: &World, library: &str) -> Command {
    let mut child = world.command(std::env::current_exe().unwrap());
    child.args(["--exact", "loading::child", "--ignored"]).env("WANTED", library);
    child
}

/// An initialiser that ends the process unless `condition` holds.
fn insisting(condition: &str) -> String {
    format!(
        "void abort(void); __attribute__((constructor)) static void check(void) {{ if (!({condition})) abort(); }}"
    )
}

#[test]
fn a_user_overrides_its_needs_symbol_and_a_need_takes_one_from_its_sibling() {
    let world = World::new();
    let dep = "int hook(void) { return 1; } int call(void) { return hook(); }";
    world.library("stage/libdep.so", dep, &["-Wl,-z,now"]);
    let app =
        format!("int call(void); int hook(void) {{ return 2; }} {}", insisting("call() == 2"));
    world.library("stage/libapp.so", &app, &[ORIGIN, "stage/libdep.so"]);
    world.library("stage/libb.so", "int b;", &[]);
    world.library(
        "stage/liba.so",
        "extern int b; int *a = &b;",
        &["-Wl,--no-as-needed", "-l:libz.so.1"],
    );
    let flags = [ORIGIN, "-Wl,--no-as-needed", "stage/liba.so", "stage/libb.so"];
    world.library("stage/libboth.so", "int both;", &flags);
    let over = "int call(void); int hook(void) { return 2; } int over(void) { return call(); }";
    world.library("stage/libover.so", over, &[ORIGIN, "stage/libdep.so"]);
    install(&world, "stage", &[]);
    for library in ["libapp.so", "libboth.so"] {
        assert!(compare(&world, &world.path("stage"), library));
    }
    world.library("decoy/libdep.so", &insisting("0"), &[]);
    load(&world, "libover.so").env("LD_LIBRARY_PATH", world.path("decoy")).ok();
}

#[test]
fn a_strangers_file_never_passes_for_a_library_with_no_soname() {
    let world = World::new();
    let script = "mkdir stage decoy; echo 'int dep;' | cc -shared -xc - -o stage/libdep.so
        echo 'int dep = 1;' | cc -shared -xc - -o decoy/libdep.so";
    world.command("sh").args(["-ec", script]).ok();
    world.library(
        "stage/libapp.so",
        "extern int dep; int *app = &dep;",
        &[ORIGIN, "-Lstage", "-ldep"],
    );
    install(&world, "stage", &[]);
    load(&world, "libapp.so").ok();
    let shadowed = load(&world, "libapp.so").env("LD_LIBRARY_PATH", world.path("decoy")).run();
    shadowed.exits(101).says(&["decoy/libdep.so"]);
}

#[test]
fn a_stub_beside_its_user_provides_nothing_and_the_working_copy_is_kept() {
    let world = World::new();
    let stub = world.library("stage/lib/libdrv.so.1", "int drv;", &[]);
    world.library(
        "stage/lib/libuser.so",
        "extern int drv; int *user = &drv;",
        &[ORIGIN, "stage/lib/libdrv.so.1"],
    );
    fs::rename(&stub, world.path("stage/lib/libdrv.so")).unwrap();
    world.library("stage/inner/libleaf.so", "int leaf;", &[]);
    let mid = "extern int leaf; int *mid = &leaf;";
    let mid = world.library("stage/inner/libmid.so", mid, &[ORIGIN, "stage/inner/libleaf.so"]);
    fs::copy(mid, world.path("stage/libmid.so")).unwrap();
    world.write("stage/lib/pkgconfig/user.pc", "prefix=/opt/builder");
    install(&world, "stage", &[]).says(&["lib/libdrv.so answers to", "user.pc points outside"]);
    assert!(compare(&world, &world.path("stage"), "inner/libmid.so"));
}

#[test]
fn versions_filters_and_borrowed_tls_are_audited() {
    let world = World::new();
    let versioned = |version: &str| {
        world.write("map", format!("{version} {{ global: v; }};"));
        world.library("stage/libv.so", "int v;", &["-Wl,--version-script=map"])
    };
    versioned("V2");
    world.library("stage/libuser.so", "extern int v; int *user = &v;", &[ORIGIN, "stage/libv.so"]);
    versioned("V1");
    world.library("stage/libaux.so", "int aux;", &["-Wl,-f,/opt/libf.so"]);
    pack(&world, "stage", &[])
        .exits(1)
        .says(&["symbol version V2", "\"/opt/libf.so\" by its path"]);

    world.library("tls/libbig.so", "__thread char big[65536];", &[]);
    let user = "extern __thread char big[]; char *f(void) { return big; }";
    world.library("tls/libuser.so", user, &[ORIGIN, "-ftls-model=initial-exec", "tls/libbig.so"]);
    world.library("tls/module.so", "int PyInit_module;", &["-Wl,-rpath,/usr/local/lib64"]);
    install(&world, "tls", &[]).says(&["65536 bytes of static", "module.so searches"]);
}

#[test]
fn an_install_loads_no_host_library_that_would_shadow_the_bundles() {
    let world = World::new();
    world.write("map", "HOST_1 { global: host; };");
    world.library("host/libshared.so", "int shared;", &[]);
    let flags = [ORIGIN, "-Wl,--version-script=map", "host/libshared.so"];
    world.library("host/libhost.so", "extern int shared; int *host = &shared;", &flags);
    world.library("stage/libshared.so", "int shared = 1;", &[]);
    let app = "extern int shared, host; int *app[] = {&shared, &host};";
    world.library("stage/libapp.so", app, &[ORIGIN, "stage/libshared.so", "host/libhost.so"]);
    let release = world.publish("stage", &["--name", "demo", "--version", "1.0.0"]);
    let mut first_run = load(&world, "libapp.so");
    first_run.env("HRX_BUNDLE_MANIFEST", release.location()).env("HRX_BUNDLE_KEY", "key.pub");
    first_run.env("LD_LIBRARY_PATH", world.path("host")).ok();
}
