//! `ci/quickstart`'s modes for AMD hardware. The libraries are the simulators, which a server on
//! loopback offers in place of upstream's source and of the release of hrx-rs.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs};

use hrx_test_support::{Run, built, repository};
use serde_json::{Value, json};

use crate::fixture::{Ended, Project, has};
use crate::native::{toml_of, with_peer};
use crate::services::Server;

fn quickstart(project: &Project, words: &str) -> Command {
    let mut command = project.program(repository().join("ci/quickstart"));
    command.args(words.split(' ')).env("CARGO_TARGET_DIR", project.path("target"));
    command.env("HRX_BIN_DIR", built("hrx").parent().unwrap());
    command
}

/// A project whose cargo has the hrx-rs crate, and a server that has `libraries.tar.gz`.
fn with_stand_ins() -> (Project, Server) {
    let project = Project::new();
    let krate = fs::read(with_peer().path("peer.crate")).unwrap();
    project.write("home/.cargo/registry/cache/any/hrx-rs-0.12.0.crate", krate);
    project.write("NOTICE", "Stand-ins.\n");
    for (ours, theirs) in
        [("libhrx_amdf_sim.so", "libamdf.so"), ("libhrx_loomc_sim.so", "libloomc.so")]
    {
        project.program("strip").arg(built(ours)).args(["-o", theirs]).ok();
    }
    project
        .sh("mkdir www; tar -I 'gzip -1' -cf www/libraries.tar.gz NOTICE libamdf.so libloomc.so");
    let server = Server::files(project.path("www"));
    (project, server)
}

#[test]
fn native_builds_a_bundle_and_leaves_the_report() {
    let (project, server) = with_stand_ins();
    // The real recipe, with the download and the compile of hrx-system replaced.
    let mut recipe = toml_of("manifests/native.toml");
    let sources = recipe["source"].as_array_mut().unwrap();
    sources.retain(|source| source.get("url").is_none());
    for path in sources.iter_mut().filter_map(|source| source.get_mut("path")) {
        *path = json!(repository().join("manifests").join(path.as_str().unwrap()));
    }
    let url = format!("{}/libraries.tar.gz", server.url);
    sources.push(json!({ "name": "hrx-system", "url": url, "license": "MIT" }));
    let component = &mut recipe["component"][0];
    *component = json!({
        "name": "hrx-system", "source": "hrx-system", "outputs": component["outputs"],
        "steps": ["install -D -t \"$OUT/lib\" *.so"],
    });
    (recipe["image"], recipe["license-files"]) = (json!("image.toml"), json!(["LICENSE"]));
    // Compiling the corpus for a dozen GPUs would show no more of this script.
    recipe["targets"] = json!(["gfx942"]);
    project.write("recipe.toml", toml::to_string(&recipe).unwrap());

    let ran = quickstart(&project, "native recipe.toml -- --only add-gfx1151").ok();
    ran.says(&["0 failed; none was run", "send back", "quickstart-native/selftest.json"]);
    let report = project.json("target/quickstart-native/selftest.json");
    assert_eq!([&report["passed"], &report["bundle"]["verified"]], [&json!(1), &json!(true)]);
    has(&project.read("recipe.lock"), &[&project.digest("www/libraries.tar.gz").to_string()]);
}

#[test]
fn prebuilt_stops_after_compiling_the_corpus_where_there_is_no_device() {
    let (project, server) = with_stand_ins();
    let mut manifest = with_peer().json("peer/bundle.json");
    let files = ["NOTICE", "libamdf.so", "libloomc.so"]
        .map(|name| (name, project.digest(name).to_string()));
    manifest["files"] = Value::from_iter(files);
    manifest["url"] = format!("{}/libraries.tar.gz", server.url).into();
    project.write("published/bundle.json", manifest.to_string());
    let run = || {
        quickstart(&project, "prebuilt published/bundle.json").env("AMDF_SIM", "devices=none").run()
    };
    run().fails(&[&project.digest("www/libraries.tar.gz").to_string()]);

    manifest["archive_sha256"] = project.digest("www/libraries.tar.gz").to_string().into();
    project.write("published/bundle.json", manifest.to_string());
    run().exits(3).says(&[
        "ok      gemm-f16",
        "0 failed; none was run",
        "Stopped after compiling the corpus",
    ]);
    assert!(
        project.path("target/quickstart-prebuilt/stage/share/licenses/hrx-rs/NOTICE").is_file()
    );
}

#[test]
fn the_engines_and_apt_are_tried_before_anything_is_compiled() {
    let project = Project::bare();
    let program = |name: &str, script: &str| {
        project.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(project.path("bin").join(name), fs::Permissions::from_mode(0o755))
            .unwrap();
    };
    for engine in ["bwrap", "podman", "docker"] {
        program(engine, "echo Permission denied >&2; exit 1");
    }
    program("cargo", "echo \"compiling for $HRX_ENGINE\"; exit 7");
    let path = format!("{}:{}", project.path("bin").display(), env::var("PATH").unwrap());
    let run = || quickstart(&project, "native").env_remove("HRX_BIN_DIR").env("PATH", &path).run();
    assert!(!run().fails(&["bwrap: Permission denied", "docker: "]).mentions("compiling"));
    program("podman", "true");
    run().exits(7).says(&["compiling for podman"]);

    // As on Fedora or Arch, there is no apt with which to lock the image.
    project.sh("ln -s /usr/bin/bash /usr/bin/dirname bin");
    let mut elsewhere = quickstart(&project, "native");
    elsewhere.env_remove("HRX_BIN_DIR").env("PATH", project.path("bin"));
    assert!(!elsewhere.run().fails(&["takes apt-get"]).mentions("compiling"));
    quickstart(&project, "other").run().exits(2).says(&["usage: "]);
}
