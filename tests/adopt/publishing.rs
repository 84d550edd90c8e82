//! `hrx-bundle init`. The CMake project is the one in `examples.rs`.

use std::fs;
use std::process::Command;

use hrx_test_support::Run;

use crate::cargo::read;
use crate::publisher::Publisher;
use crate::schemas::validate;

/// Calls the `int NAME(void)` or `long NAME(void)` of a library, in a process of its own.
fn call(bundle: &hrx::Bundle, soname: &str, name: &str) -> String {
    let script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1])[sys.argv[2]]())";
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", script]).arg(bundle.path().join("lib").join(soname)).arg(name);
    python.ok().stdout.trim().to_owned()
}

#[test]
fn a_make_project_from_debian_builds_as_init_leaves_it() {
    let publisher = Publisher::new();
    let source = "pool/main/h/http-parser/http-parser_2.9.4.orig.tar.gz";
    let url = format!("{}/{source}", publisher.mirror.base);
    publisher.sh(&format!("hrx-bundle init new/parser --license MIT --source {url}")).ok();
    let bundle = publisher.release("new/parser");
    assert_eq!((bundle.name(), &*bundle.version()), ("http-parser", "2.9.4"));
    let mut readelf = Command::new("readelf");
    readelf.arg("-d").arg(bundle.path().join("lib/libhttp_parser.so.2.9"));
    readelf.ok().says(&["[$ORIGIN:$ORIGIN/../lib]"]);
    let version = call(&bundle, "libhttp_parser.so.2.9", "http_parser_version");
    assert_eq!(version, 0x02_09_04.to_string());
    assert!(bundle.path().join("share/licenses/http-parser/LICENSE-MIT").is_file());
}

#[test]
fn a_meson_project_from_debian_builds_as_init_leaves_it() {
    let publisher = Publisher::new();
    let source = "pool/main/f/fribidi/fribidi_1.0.8.orig.tar.bz2";
    let init = format!("hrx-bundle init fribidi --license LGPL-2.1-or-later --source {source}");
    publisher.sh(&init).ok().says(&["fribidi 1.0.8, built with Meson"]);
    let bundle = ship_everything(&publisher, "fribidi");
    assert_eq!(call(&bundle, "libfribidi.so.0", "fribidi_debug_status"), "0");
    finds_its_own(&bundle, "bin/fribidi", "libfribidi.so.0", "fribidi");
}

/// Releases a project with its programs, headers and `.pc` files.
fn ship_everything(publisher: &Publisher, project: &str) -> hrx::Bundle {
    let outputs = r#"s|^outputs = .*|outputs = ["*"]|"#;
    publisher.sh(&format!("sed -i '{outputs}' {project}/bundle/recipe.toml")).ok();
    publisher.release(project)
}

/// Asserts that the loader and pkg-config both stay inside the bundle.
fn finds_its_own(bundle: &hrx::Bundle, file: &str, need: &str, package: &str) {
    let root = bundle.path().display();
    Command::new("ldd").arg(bundle.path().join(file)).ok().says(&[&format!("{need} => {root}/")]);
    let mut pkg_config = Command::new("pkg-config");
    pkg_config
        .args(["--cflags", "--libs", package])
        .env("PKG_CONFIG_PATH", format!("{root}/lib/pkgconfig"));
    let flags = pkg_config.ok().says(&[&format!("-I{root}/"), &format!("-L{root}/")]);
    assert!(!flags.mentions("-I/usr") && !flags.mentions("-L/usr"), "{}", flags.stdout);
}

#[test]
fn a_renamed_bundle_keeps_its_sources_name_and_finds_its_own_libraries() {
    let publisher = Publisher::new();
    let source = "pool/main/c/cjson/cjson_1.7.15.orig.tar.gz";
    let init = format!(
        "hrx-bundle init ours --name ours --version 9.0.0 --license MIT --source {source}
        sed -i 's/-DBUILD_TESTING=OFF/-DENABLE_CJSON_TEST=OFF -DENABLE_CJSON_UTILS=ON/' ours/bundle/recipe.toml"
    );
    publisher.sh(&init).ok();
    let bundle = ship_everything(&publisher, "ours");
    finds_its_own(&bundle, "lib/libcjson_utils.so.1", "libcjson.so.1", "libcjson");
    let sbom = std::fs::read_to_string(bundle.path().join("share/hrx/sbom.cdx.json")).unwrap();
    assert!(sbom.contains("pkg:generic/cjson@1.7.15") && !sbom.contains("pkg:generic/ours"));
}

#[test]
fn a_local_project_is_patched_and_compiled_afresh_and_its_key_is_not_published() {
    let publisher = Publisher::new();
    let world = &publisher.world;
    publisher.write_project();
    publisher.sh("cd answer; hrx-bundle init . --license MIT; cp ../key.sec release.key").ok();
    publisher.sh("make -C answer").ok();
    for (schema, file) in [("recipe", "recipe"), ("image", "image"), ("series", "patches/series")] {
        let path = world.path(format!("answer/bundle/{file}.toml"));
        let named = read(&path).lines().next().unwrap().replace("#:schema ", "");
        assert_eq!(
            read(path.with_file_name(named)),
            read(format!("manifests/schemas/{schema}.json"))
        );
        validate(schema, &[path]).exits(0);
    }

    let patch = "--- a/answer.c\n+++ b/answer.c\n@@ -1 +1 @@\n\
        -int answer(void) { return 41; }\n+int answer(void) { return 42; }\n";
    world.write("answer/bundle/patches/0001-example.patch", patch);
    publisher.sh(r"sed -i '/\[\[patch/,$s/^# //' answer/bundle/patches/series.toml").ok();
    assert_eq!(call(&publisher.release("answer"), "libanswer.so.1", "answer"), "42");
    let listing = r#"tar -tf "$(hrx-bundle sources answer/bundle/recipe.toml --out dist)""#;
    assert!(!publisher.sh(listing).ok().says(&["answer.c"]).mentions("release.key"));
    assert!(!publisher.sh("find stage").ok().mentions("answer.c"));
}

#[test]
fn actionlint_passes_the_workflow() {
    let publisher = Publisher::new();
    publisher.write_project();
    publisher
        .sh("hrx-bundle init answer --license MIT; actionlint answer/.github/workflows/*")
        .ok();
}

#[test]
fn the_workflows_steps_make_a_release() {
    let publisher = Publisher::new();
    let world = &publisher.world;
    publisher.write_project();
    publisher.sh("hrx-bundle init answer --license MIT --version 1.2.3").ok();
    let workflow = world.path("answer/.github/workflows/bundle.yml");

    // The steps between installing hrx and uploading, with the settings that the workflow passes.
    let steps = "import sys, yaml\n\
        for step in yaml.safe_load(open(sys.argv[1]))['jobs']['build']['steps'][2:-1]: print(step['run'])";
    let script = Command::new("/usr/bin/python3").args(["-c", steps]).arg(&workflow).ok().stdout;
    let run = |tag: &str| {
        let mut steps = publisher.sh(&script);
        steps.current_dir(world.path("answer")).env("TAG", tag);
        steps.env("SITE", world.path("site"));
        steps.env("RUNNER_TEMP", world.path(tag)).env("HRX_OFFLINE", "1");
        steps.env("HRX_SECRET_KEY", read(world.path("key.sec")));
        steps.env("HRX_BUNDLE_KEY", read(world.path("key.pub")).lines().nth(1).unwrap());
        steps.env("HRX_BUNDLE_MANIFEST", world.path(tag).join("dist")).run()
    };
    run("answer-1.2.3").exits(0).says(&["matches byte for byte", "libanswer.so.1"]);
    run("answer-1.2.4").exits(1).says(&["answer-1.2.4-x86_64-linux.json"]);
}

#[test]
fn init_refuses_what_it_cannot_start_and_leaves_nothing() {
    let publisher = Publisher::new();
    let init = |words: &str| publisher.sh(&format!("hrx-bundle init {words}"));
    publisher.world.write("(empty)/README", "");
    init("absent --license MIT").fails(&["absent is not a directory"]);
    init("'(empty)' --license MIT").fails(&["no CMakeLists.txt", "--system"]);
    init("'(empty)' --license MIT --system CMake").fails(&["(empty)", "--name"]);
    init("'(empty)' --license 'my own'").run().exits(2).says(&["SPDX"]);
    init("absent --license MIT --source ../x.tar").run().exits(2).says(&["http"]);
    let missing = format!("absent --license MIT --source {}/x.tar", publisher.mirror.base);
    init(&missing).fails(&["x.tar"]);
    init(&missing).env("HRX_OFFLINE", "1").fails(&["HRX_OFFLINE"]);
    assert!(!publisher.world.path("absent").exists());
    assert_eq!(fs::read_dir(publisher.world.path("(empty)")).unwrap().count(), 1);

    let recipe = init("'(empty)' --license MIT --system cmake --name mine").ok().path();
    let before = read(publisher.world.path(&recipe));
    init("'(empty)' --license MIT --system make --name other").fails(&["exists already"]);
    assert_eq!(read(publisher.world.path(recipe)), before);
}
