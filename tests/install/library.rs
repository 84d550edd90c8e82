//! The library, called in this process or in a child that runs one test again.

use std::fs;
use std::sync::{Arc, Mutex};

use hrx::{Bundle, Error, Event, Pin, Request};
use hrx_test_support::server::Server;
use hrx_test_support::{Run, World};

use crate::samples::{Samples, flip};

/// Runs [`child`], which loads `libtop.so` in a process whose environment the test chooses.
fn in_child(world: &World) -> std::process::Command {
    let mut command = world.command(std::env::current_exe().unwrap());
    command.args(["--exact", "library::child", "--ignored", "--nocapture"]);
    command
}

#[test]
#[ignore = "other tests run it, in an environment of their making"]
#[expect(unsafe_code)]
fn child() -> Result<(), String> {
    let library = Bundle::resolve()
        .and_then(|bundle| bundle.library("libtop.so"))
        .map_err(|error| error.to_string())?;
    // SAFETY: this is the signature in the sample's source.
    let top: extern "C" fn() -> i32 = unsafe { library.symbol(c"top") }.unwrap();
    assert_eq!(top(), 42);
    Ok(())
}

#[test]
fn the_bundled_library_wins_over_the_search_path() {
    let world = World::new();
    world.install(&world.libraries());
    let decoy = world.library("decoy/libbase.so.1", "int base(void) { return 0; }", &[]);
    world.library("decoy/libtop.so", "int top(void) { return 0; }", &[]);
    in_child(&world).env("LD_LIBRARY_PATH", world.path("decoy")).ok().says(&["1 passed"]);
    in_child(&world)
        .env("LD_PRELOAD", decoy)
        .run()
        .exits(101)
        .says(&["has already loaded", "decoy/libbase.so.1"]);
}

#[test]
fn resolve_installs_what_the_environment_names_and_ignores_the_working_directory() {
    let world = World::new();
    let release = world.libraries();
    world.prepare(release.location()).arg("--save").ok();
    fs::remove_dir_all(world.path("cache")).unwrap();
    in_child(&world).run().exits(101).says(&["no bundle is selected"]);
    let variables = [
        ("HRX_BUNDLE_MANIFEST", release.location()),
        ("HRX_BUNDLE_KEY", "key.pub"),
        ("HRX_OFFLINE", "1"),
    ];
    in_child(&world).envs(variables).ok().says(&["1 passed"]);

    flip(world.hrx(&["path"]).ok().path().join("lib/libtop.so"), 200);
    in_child(&world)
        .env("HRX_BUNDLE_SHA256", release.digest())
        .run()
        .exits(101)
        .says(&["libtop.so was changed"]);
}

#[test]
fn an_older_libstdcxx_that_the_program_brings_is_named_at_load() {
    let world = World::new();
    let versioned = |dir: &str, version: &str| {
        let map = world.write("versions", format!("GLIBCXX_{version} {{ global: cxx; }};"));
        world.library(
            &format!("{dir}/libstdc++.so.6"),
            "int cxx;",
            &[&format!("-Wl,--version-script={}", map.display())],
        )
    };
    versioned("old", "3.4.9");
    let new = versioned("new", "3.4.21");
    world.library(
        "stage/libtop.so",
        "extern int cxx; int top(void) { return cxx; }",
        &[new.to_str().unwrap()],
    );
    world.install(&world.publish("stage", &["--name", "demo", "--version", "1.0.0"]));
    let parts = ["GLIBCXX 3.4.21 or newer", "has 3.4.9", "old/libstdc++.so.6"];
    in_child(&world).env("LD_LIBRARY_PATH", world.path("old")).run().exits(101).says(&parts);
}

#[test]
fn an_embedded_pin_prepares_inside_an_async_runtime_and_from_many_threads() {
    let world = World::new();
    let (release, server) = (world.small("1.0.0"), Server::honest(&world));
    let pin: Pin =
        format!("manifest = {:?}\nsha256 = {:?}", server.url(&release), release.digest())
            .parse()
            .unwrap();
    let advanced = Arc::new(Mutex::new(0));
    let counter = advanced.clone();
    let request = Request::pinned(&pin).settings(world.settings()).on_event(move |event| {
        if let Event::Advanced(bytes) = event {
            *counter.lock().unwrap() += bytes;
        }
    });
    assert!(matches!(request.open(), Err(Error::NotInstalled { .. })));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                assert_eq!(
                    runtime.block_on(async { request.prepare() }).unwrap().digest(),
                    pin.digest()
                );
            });
        }
    });
    assert_eq!(server.archive_requests().len(), 1);
    assert_eq!(*advanced.lock().unwrap(), release.read().archive.size);
    assert!(matches!(
        request.open().unwrap().library("compiler"),
        Err(Error::NoSuchLibrary { .. })
    ));
}
