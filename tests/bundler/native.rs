//! The `native` recipe cannot be built without its downloads. What it pins is checked against the
//! hrx-rs crate, which cargo has because the peer's command is installed from it.

use std::{env, fs};

use hrx_test_support::{Run, repository};
use serde_json::Value;

use crate::fixture::{Ended, Project};

pub fn toml_of(path: &str) -> Value {
    toml::from_str(&fs::read_to_string(repository().join(path)).unwrap()).unwrap()
}

/// A project with the crate unpacked in `peer/`, and as `peer.crate`.
pub fn with_peer() -> Project {
    let project = Project::bare();
    let home = env::var_os("CARGO_HOME")
        .map_or_else(|| env::home_dir().unwrap().join(".cargo"), Into::into);
    let mut copies = fs::read_dir(home.join("registry/cache"))
        .unwrap()
        .map(|registry| registry.unwrap().path().join("hrx-rs-0.12.0.crate"));
    let found =
        copies.find(|path| path.is_file()).expect("cargo lacks hrx-rs 0.12.0: run `ci/test`");
    fs::copy(found, project.path("peer.crate")).unwrap();
    project.sh("mkdir peer; tar -xf peer.crate -C peer --strip-components=1");
    project
}

#[test]
fn every_pin_is_the_one_that_the_crate_states() {
    let project = with_peer();
    let (lock, stated) =
        (toml_of("manifests/native.lock"), project.json("peer/native/release-inputs.json"));
    assert_eq!(toml_of("container/ubuntu-26.04.toml")["base"], stated["build_image"]);
    for (name, pin) in lock["source"].as_object().unwrap() {
        if name == "hrx-rs" {
            assert_eq!(pin["sha256"], project.digest("peer.crate").to_string());
        } else {
            let download = &stated["downloads"][name];
            assert_eq!(
                (&pin["url"], &pin["sha256"]),
                (&download["url"], &download["sha256"]),
                "{name}"
            );
        }
    }
    let series = toml_of("patches/hrx-system/series.toml");
    assert_eq!(series["patch"].as_array().unwrap().len(), 7);
    for patch in series["patch"].as_array().unwrap() {
        assert_eq!(
            patch["sha256"],
            project.digest(format!("peer/{}", patch["file"].as_str().unwrap())).to_string()
        );
    }
}

#[test]
fn the_part_that_needs_only_the_crate_builds() {
    let (peer, project) = (with_peer(), Project::new());
    let mut recipe = toml_of("manifests/native.toml");
    for (table, name) in [("source", "hrx-rs"), ("component", "corpus")] {
        recipe[table].as_array_mut().unwrap().retain(|entry| entry["name"] == name);
    }
    recipe["image"] = "image.toml".into();
    recipe
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["library", "license-files"].contains(&&**key));
    project.write("recipe.toml", toml::to_string(&recipe).unwrap());
    project.write(
        "home/.cargo/registry/cache/any/hrx-rs-0.12.0.crate",
        fs::read(peer.path("peer.crate")).unwrap(),
    );
    project.run("lock recipe.toml").ok();
    project.build().ok();
    assert_eq!(
        project.digest("stage/share/corpus/gemm_i8_256.loom"),
        peer.digest("peer/native/qualification/gemm_i8_256.loom")
    );
    assert!(
        project.path("stage/share/licenses/hrx-rs/native/licenses/LICENSE-CORE-MATH.txt").is_file()
    );
}

#[test]
fn building_it_says_what_is_left_to_pin() {
    let project = Project::bare();
    let mut build = project.command("build native --out stage");
    build
        .env("HRX_OFFLINE", "1")
        .run()
        .fails(&["ubuntu-26.04.lock does not exist", "`hrx-bundle lock native`"]);
}
