//! Licences, the SBOM and the provenance.

use std::fs;

use hrx::Digest;
use hrx_test_support::portable_stage;
use serde_json::Value;

use crate::fixture::{Ended, Project, toolchain};
use crate::inputs::serve_answer;

/// The item of a list that has this `name`.
#[track_caller]
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array()
        .unwrap()
        .iter()
        .find(|item| item["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {list:#}"))
}

#[test]
fn the_evidence_names_every_input_and_output_by_its_digest() {
    let project = Project::new();
    let _server = serve_answer(&project, "a.tar.gz");
    project.run("lock recipe.toml").ok();
    project.build().ok();
    let digest = |name| project.digest(name).to_string();
    assert_eq!(project.read("stage/share/licenses/answer/COPYING"), "terms\n");
    assert_eq!(project.read("stage/share/licenses/LICENSE"), project.read("LICENSE"));

    let statement = project.json("stage/share/hrx/provenance.intoto.json");
    assert_eq!(statement["predicateType"], "https://slsa.dev/provenance/v1");
    assert_eq!(
        named(&statement["subject"], "lib/libanswer.so.1")["digest"]["sha256"],
        digest("stage/lib/libanswer.so.1")
    );
    let inputs = &statement["predicate"]["buildDefinition"]["resolvedDependencies"];
    for (name, file) in [
        ("recipe", "recipe.toml"),
        ("source answer", "www/a.tar.gz"),
        ("patch answer/0001-answer.patch", "patches/0001-answer.patch"),
    ] {
        assert_eq!(named(inputs, name)["digest"]["sha256"], digest(file));
    }

    let sbom = project.json("stage/share/hrx/sbom.cdx.json");
    let answer = named(&sbom["components"], "answer");
    assert_eq!(answer["licenses"][0]["expression"], "Zlib");
    assert_eq!(answer["hashes"][0]["content"], digest("www/a.tar.gz"));
    assert_eq!(
        answer["pedigree"]["patches"][0]["resolves"][0]["description"],
        "Give the right answer."
    );
    for (package, file) in toolchain() {
        let sha256 = file.file_name().unwrap().to_str().unwrap();
        assert_eq!(named(inputs, &format!("package {package}"))["digest"]["sha256"], sha256);
        assert_eq!(
            named(&sbom["formulation"][0]["components"], &package)["hashes"][0]["content"],
            sha256
        );
    }
}

#[test]
fn the_portable_stages_provenance_describes_its_libraries() {
    let read = |path: &str| fs::read(portable_stage().join(path)).unwrap();
    let statement: Value =
        serde_json::from_slice(&read("share/hrx/provenance.intoto.json")).unwrap();
    for library in ["lib/libglslang.so.15", "lib/hrxvulkan.so.1"] {
        assert_eq!(
            named(&statement["subject"], library)["digest"]["sha256"],
            Digest::of(read(library)).to_string()
        );
    }
}

#[test]
fn a_source_states_its_purl_and_cpe_and_a_stale_version_gets_a_warning() {
    let project = Project::new();
    project.sh("tar -cf answer-1.3.tar answer");
    let (purl, cpe) = ("pkg:github/some/answer@v1.3", "cpe:2.3:a:some:answer:1.3:*:*:*:*:*:*:*");
    let keys =
        format!("path = \"answer-1.3.tar\"\nversion = \"1.3\"\npurl = {purl:?}\ncpe = {cpe:?}");
    project.edit("recipe.toml", "path = \"answer\"", &keys);
    assert!(!project.build().exits(0).mentions("warning"));
    let sbom = project.json("stage/share/hrx/sbom.cdx.json");
    let source = named(&sbom["components"], "answer");
    assert_eq!([&source["purl"], &source["cpe"]], [purl, cpe]);
    project.edit("recipe.toml", "version = \"1.3\"", "version = \"1.2.13\"");
    project.run("lock recipe.toml").exits(0).says(&[
        "its file is answer-1.3.tar",
        "its purl",
        "its CPE",
    ]);
    project.edit("recipe.toml", ":*:*\"", "\"");
    project.build().fails(&["is not a CPE name"]);
}
