//! Whatever the dynamic loader loads from a directory loads from a bundle, with the same providers.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use hrx_test_support::{Ran, Run, World, noise, sample};

pub const ORIGIN: &str = "-Wl,-rpath,$ORIGIN";

pub fn pack(world: &World, stage: impl AsRef<Path>, flags: &[&str]) -> Ran {
    let mut pack = world.bundler(&[
        "pack",
        "--out",
        "dist",
        "--name",
        "demo",
        "--version",
        "1.0.0",
        "--level",
        "1",
    ]);
    pack.arg(stage.as_ref()).args(flags).run()
}

/// Packs and installs `stage`, and gives what `pack` said.
pub fn install(world: &World, stage: impl AsRef<Path>, flags: &[&str]) -> Ran {
    let packed = pack(world, stage, flags).exits(0);
    let digest = hrx::Digest::of(fs::read(world.path(packed.path())).unwrap()).to_string();
    world.hrx(&["prepare", "--sha256", &digest]).arg(packed.path()).ok();
    packed
}

/// The files under `root` whose initialisers `command` ran, by the dynamic loader's own account.
fn initialised(command: &mut std::process::Command, root: &Path) -> Option<BTreeSet<String>> {
    let ran = command.env("LD_DEBUG", "libs").run();
    let inner = |line: &str| {
        let path = fs::canonicalize(line.split_once("calling init: ")?.1).ok()?;
        Some(path.strip_prefix(root.canonicalize().ok()?).ok()?.display().to_string())
    };
    (ran.code == 0).then(|| ran.stderr.lines().filter_map(inner).collect())
}

#[test]
#[ignore = "other tests run it, to load one library in a process of its own"]
fn child() {
    hrx::Bundle::resolve().unwrap().library(&std::env::var("WANTED").unwrap()).unwrap();
}

/// Holds the installed bundle to the dynamic loader, if that loads `library` from `stage`.
pub fn compare(world: &World, stage: &Path, library: &str) -> bool {
    compare_with(world, stage, library, Path::new(""))
}

/// The same, but the dynamic loader also searches `directory`.
fn compare_with(world: &World, stage: &Path, library: &str, directory: &Path) -> bool {
    if !world.path("dlopen").exists() {
        world.write(
            "dlopen.c",
            "#include <dlfcn.h>\nint main(int n, char **a) { return !dlopen(a[1], RTLD_NOW); }",
        );
        world.command("cc").args(["dlopen.c", "-o", "dlopen"]).ok();
    }
    let Some(expected) = initialised(
        world.command("./dlopen").arg(stage.join(library)).env("LD_LIBRARY_PATH", directory),
        stage,
    ) else {
        return false;
    };
    let mut child = world.command(std::env::current_exe().unwrap());
    child.args(["--exact", "loading::child", "--ignored"]).env("WANTED", library);
    let found = initialised(&mut child, &world.hrx(&["path"]).ok().path());
    assert_eq!(found, Some(expected), "{library}: {}", child.env_remove("LD_DEBUG").run().stdout);
    true
}

#[test]
fn generated_layouts_get_the_dynamic_loaders_providers() {
    const DIRECTORIES: [&str; 3] = ["lib", "lib/a", "vendor"];
    let mut compared = 0;
    for seed in 1..=24 {
        let (world, mut dice) = (World::new(), noise(seed * 7, 512).into_iter().map(usize::from));
        let mut roll = |sides: usize| dice.next().unwrap() % sides;
        let mut earlier: Vec<String> = Vec::new();
        for name in ["libn0.so", "libn1.so", "libn2.so", "libtop.so"] {
            let copies = BTreeSet::from([roll(3), if name == "libtop.so" { 0 } else { roll(3) }]);
            let mut path = String::new();
            for directory in copies.into_iter().map(|place| DIRECTORIES[place]) {
                let up = "../".repeat(directory.matches('/').count() + 1);
                let search = Vec::from_iter(
                    (0..roll(4) + 1).map(|_| format!("$ORIGIN/{up}{}", DIRECTORIES[roll(3)])),
                );
                let kind = ["-Wl,--enable-new-dtags", "-Wl,--disable-new-dtags"][roll(2)];
                let rpath = format!("-Wl,-rpath,{}", search.join(":"));
                let mut flags = vec![kind, &rpath, "-Wl,--no-as-needed"];
                flags.extend(earlier.iter().filter(|_| roll(3) > 0).map(String::as_str));
                path = format!("stage/{directory}/{name}");
                world.library(
                    &path,
                    &format!("char *{} = {path:?};", name.replace('.', "_")),
                    &flags,
                );
                if name == "libtop.so" {
                    break;
                }
            }
            earlier.push(path);
        }
        install(&world, "stage", &[]);
        compared += usize::from(compare(&world, &world.path("stage"), "lib/libtop.so"));
    }
    assert!(compared >= 8, "only {compared} layouts load at all");
}

/// Installs a real directory as it is, loads all of it, and compares some of its libraries.
fn real(stage: &Path, flags: &[&str], libraries: &[&str]) -> Ran {
    let world = World::new();
    install(&world, stage, flags);
    let loaded = world.hrx(&["verify", "--load"]).ok();
    let info = world.hrx(&["info", "--json"]).ok().json();
    for wanted in libraries {
        let mut paths = info["libraries"]
            .as_array()
            .unwrap()
            .iter()
            .map(|library| library["path"].as_str().unwrap());
        let path = paths.find(|path| path.contains(wanted)).unwrap();
        assert!(compare_with(&world, stage, path, stage.join(path).parent().unwrap()), "{wanted}");
    }
    loaded
}

#[test]
fn pillows_wheel_loads_unaltered() {
    real(&sample("wheels/pillow"), &[], &["libtiff", "libfreetype"])
        .says(&["not tried: PIL/_imaging.", "it is a plugin"]);
}

#[test]
fn onetbbs_wheel_loads_unaltered() {
    // oneTBB opens whichever of these fits the host's hwloc, if the host has any.
    let loaded = real(&sample("wheels/tbb"), &["--plugin", "libtbbbind*"], &["libtbb.so.12"]);
    assert_eq!(loaded.stdout.matches("/libtbb.so").count(), 1, "{}", loaded.stdout);
}

#[test]
fn a_conda_forge_lib_directory_loads_unaltered() {
    real(&sample("conda/lib"), &[], &["libcairo.so", "libgio-2.0.so"]).says(&["libharfbuzz.so"]);
}

#[test]
fn libraries_may_need_each_other_or_take_symbols_from_their_user() {
    let world = World::new();
    world.library("stage/libleft.so.1", "int left;", &[]);
    world.library("stage/libbase.so.1", "int base;", &[]);
    world.library("stage/libunder.so", "extern int given; int *under = &given;", &[]);
    let right = "extern int left, base; int *right[] = {&left, &base};";
    world.library(
        "stage/libright.so.1",
        right,
        &[ORIGIN, "stage/libleft.so.1", "stage/libbase.so.1"],
    );
    let left = "extern int right; int left, *both = &right;";
    world.library("stage/libleft.so.1", left, &[ORIGIN, "stage/libright.so.1"]);
    let app = "extern int left, under; int given, *app[] = {&left, &under};";
    world.library("stage/libapp.so", app, &[ORIGIN, "stage/libleft.so.1", "stage/libunder.so"]);
    install(&world, "stage", &[]);
    world.hrx(&["verify", "--load"]).ok();
    for library in ["libapp.so", "libleft.so.1", "libright.so.1"] {
        assert!(compare(&world, &world.path("stage"), library));
    }
    world.library("stage/libleft.so.1", left, &["stage/libright.so.1"]);
    pack(&world, "stage", &[]).exits(1).says(&["needs it in turn", "patchelf --set-rpath"]);
}

#[test]
fn stubs_scripts_and_debug_files_are_data_and_alternatives_are_not_all_loaded() {
    let world = World::new();
    world.library("host/libdrv.so.1", "int drv;", &[]);
    world.library("stage/other/libdrv.so.1", "int drv = 34;", &[]);
    world.library("stage/lib/stubs/libunused.so.1", "int unused;", &[]);
    world.library(
        "stage/lib/libuser.so.1",
        "extern int drv; int *user = &drv;",
        &["-g", ORIGIN, "host/libdrv.so.1"],
    );
    world.write("stage/lib/libuser.so", "/* GNU ld script */\nGROUP ( libuser.so.1 )");
    world.write("stage/debug/.keep", "");
    world
        .command("objcopy")
        .args(["--only-keep-debug", "stage/lib/libuser.so.1", "stage/debug/libuser.so.1"])
        .ok();
    for (dir, value) in [("avx2", 1), ("avx512", 2), ("lib", 3), ("lib/glibc-hwcaps/x86-64-v2", 4)]
    {
        world.library(&format!("stage/{dir}/libk.so.1"), &format!("int k = {value};"), &[]);
    }
    world.library(
        "stage/lib/libmath.so",
        "extern int k; int *m = &k;",
        &[ORIGIN, "stage/lib/libk.so.1"],
    );
    world.write("stage/lib/libuser.a", "");
    install(&world, "stage", &["--exclude", "*.a"])
        .says(&["other/libdrv.so.1 answers to", "stubs/libunused.so.1 answers to"]);
    let loaded = world.hrx(&["verify", "--load"]).env("LD_LIBRARY_PATH", world.path("host")).ok();
    assert_eq!(loaded.stdout.matches("loaded /").count(), 3, "{}", loaded.stdout);
    loaded.says(&["not tried: avx2/libk.so.1"]);
    assert!(compare(&world, &world.path("stage"), "lib/libmath.so"));
    assert!(!world.hrx(&["path"]).ok().path().join("lib/libuser.a").exists());
}

#[test]
fn every_fault_is_named_in_one_run_and_every_failure_to_load_too() {
    let world = World::new();
    world.library("stage/liba.so", "int a;", &["-Wl,-rpath,/opt/builder"]);
    world.library("stage/libb.so", "int b;", &["-Wl,-z,execstack"]);
    for (name, machine) in [("c", 183), ("d", 3), ("e", 62)] {
        let path = world.library(&format!("stage/lib{name}.so"), "int c;", &[]);
        let mut bytes = fs::read(&path).unwrap();
        bytes[18] = machine;
        // The first segment's address.
        bytes[80] += u8::from(name == "e");
        fs::write(path, bytes).unwrap();
    }
    let parts = [
        "5 findings",
        "liba.so searches",
        "--clear-execstack",
        "another processor, aarch64",
        "32-bit x86",
        "whole pages",
    ];
    pack(&world, "stage", &[]).exits(1).says(&parts);

    fs::remove_dir_all(world.path("stage")).unwrap();
    world.library("gone/libgone.so", "int gone;", &[]);
    world.library("stage/liba.so", "extern int gone; int *a = &gone;", &["gone/libgone.so"]);
    world.library(
        "stage/libb.so",
        "void abort(void); __attribute__((constructor)) void b(void) { abort(); }",
        &[],
    );
    world.library("stage/libc1.so", "int c;", &[]);
    world.library(
        "stage/libtls.so",
        "__thread char big[65536]; char *f(void) { return big; }",
        &["-ftls-model=initial-exec"],
    );
    world.library("stage/plugins/p.so", "extern int host; int *p = &host;", &[]);
    install(&world, "stage", &[])
        .says(&["65536 bytes of static thread-local", "takes host from whoever opens it"]);
    world.hrx(&["verify", "--load"]).run().exits(1).says(&[
        "libgone.so",
        "libb.so ended the process",
        "libc1.so",
    ]);
    assert!(!world.hrx(&["doctor"]).run().exits(1).mentions("hrx doctor"));
    assert!(!install(&world, "stage", &["--plugin", "plugins"]).mentions("whoever opens it"));
}

#[test]
fn any_symbol_version_that_the_host_lacks_is_refused_before_installing() {
    let world = World::new();
    for (dir, version) in [("old", "ZED_1"), ("new", "ZED_2")] {
        world.write("map", format!("{version} {{ global: zed; }};"));
        world.library(
            &format!("{dir}/libzed.so.1"),
            "int zed(void) { return 0; }",
            &["-Wl,--version-script=map"],
        );
    }
    // Only a program needs it.
    world.write("tool.c", "int zed(void); int main(void) { return zed(); }");
    world.write("stage/bin/tool", "");
    world.command("cc").args(["tool.c", "new/libzed.so.1", "-o", "stage/bin/tool"]).ok();
    let release = world.publish("stage", &["--name", "demo", "--version", "1.0.0"]);
    let prepare = |dir: &str| {
        world
            .hrx(&["prepare", release.location(), "--key", "key.pub"])
            .env("LD_LIBRARY_PATH", world.path(dir))
            .run()
    };
    prepare("old").exits(1).says(&["symbol version ZED_2", "old/libzed.so.1"]);
    prepare("none").exits(0).says(&["needs the host library libzed.so.1"]);
}

#[test]
fn the_portable_loader_leaves_the_hosts_name_alone() {
    let world = World::new();
    let bundle = world.install_portable();
    let own = bundle.library("libvulkan.so.1").unwrap();
    assert_eq!(own.path(), bundle.library("device").unwrap().path());
    let shared = hrx_install::loader::find_host_library("libvulkan.so.1");
    assert!(!shared.is_ok_and(|path| path.starts_with(bundle.path())));
    assert!(!bundle.path().join("lib/libvulkan.so.1").exists());
}

#[test]
fn a_cache_path_that_the_loader_would_rewrite_is_named() {
    let world = World::new();
    let (release, cache) = (crate::samples::Samples::libraries(&world), world.path("$LIB/cache"));
    world
        .hrx(&["prepare", release.location(), "--key", "key.pub"])
        .env("HRX_CACHE_DIR", &cache)
        .ok()
        .says(&["expands"]);
    world
        .hrx(&["verify", "--load"])
        .env("HRX_CACHE_DIR", &cache)
        .run()
        .exits(1)
        .says(&["hint: set HRX_CACHE_DIR"]);
}
