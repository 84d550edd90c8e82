//! What earlier releases stored still opens, whole.

use std::fs;

use hrx_test_support::{Run, World, portable_stage, repository};
use serde_json::Value;

const DIGEST: &str = "971e2068cedfa1863d61331d80d9b402e488b19ba31172517d2bfce19af66ca1";

/// A world that holds a copy of the first release's files, under `old/`.
fn first() -> World {
    let world = World::new();
    world.command("cp").arg("-r").arg(repository().join("tests/fixtures/1")).arg("old").ok();
    world
}

fn json(world: &World, path: &str) -> Value {
    serde_json::from_slice(&fs::read(world.path(path)).unwrap()).unwrap()
}

#[test]
fn a_release_with_its_recipe_series_and_locks() {
    let world = first();
    let installed = world
        .hrx(&["prepare", "old/release", "--key", "old/release/release.pub"])
        .ok()
        .says(&[DIGEST])
        .path();
    world.hrx(&["verify", "--load"]).ok().says(&["13 files", "libanswer.so.1"]);
    world.bundler(&["lock", "--check"]).arg(&installed).ok();
    world.bundler(&["notices"]).arg(&installed).args(["--out", "notices.md"]).ok();
    let notices = fs::read_to_string(world.path("notices.md")).unwrap();
    assert!(notices.contains("cjson") && notices.contains("Give the right answer."), "{notices}");

    // The stage's description is read again, and gives the same tar.
    let packed = world.publish(installed, &[]).read();
    assert_eq!(packed.libraries[0].role.as_deref(), Some("answer"));
    let old = json(&world, "old/release/answer-1.0.0-x86_64-linux.json");
    assert_eq!(old["archive"]["tar_sha256"], packed.archive.tar_sha256.to_string());
}

#[test]
fn a_cache() {
    let world = first();
    world.command("tar").args(["--zstd", "-xf", "old/cache.tar.zst"]).ok();
    assert!(world.hrx(&["path"]).ok().path().ends_with(format!("{DIGEST}/files")));
    world.hrx(&["verify", "--load"]).ok().says(&["answer 1.0.0", "libanswer.so.1"]);
}

#[test]
fn a_trust_store() {
    let world = first();
    let hrx = |args| world.hrx(args).env("HRX_CONFIG_DIR", "old").ok();
    hrx(&["trust", "list"]).says(&["4AB88554571ECFC8", "bundles named answer"]);
    hrx(&["prepare", "old/release"]);
    let before = json(&world, "old/trust.json");
    hrx(&["trust", "add", "key.pub"]);
    let after = json(&world, "old/trust.json");
    assert_eq!((&after["keys"][0], &after["newest"]), (&before["keys"][0], &before["newest"]));
}

#[test]
fn a_pin() {
    let world = first();
    world.hrx(&["prepare"]).current_dir(world.path("old")).ok().says(&[DIGEST]);
}

#[test]
fn a_compile_report_a_capture_and_raw_pairs() {
    let world = first();
    world.hrx(&["report", "show", "old/report.json"]).ok().says(&[
        "add.comp",
        "0b9565fb90c1",
        "sum: write-only buffer",
    ]);
    world
        .hrx(&["report", "show", "old/capture.json", "--listing"])
        .ok()
        .says(&["v_add_f32", "s_endpgm"]);
    world.bundler(&["qualify", "--from", "old/pairs.json", "--out", "results"]).run().exits(1);
    let report = fs::read_to_string(world.path("results/report.md")).unwrap();
    assert!(report.contains("H100") && report.contains("regression"), "{report}");
}

#[test]
fn a_capability_table() {
    let world = first();
    world.command("cp").arg("-r").arg(portable_stage()).arg("stage").ok();
    let mut table = json(&world, "old/capabilities.json");
    table["compiler"] = json(&world, "stage/share/hrx/capabilities.json")["compiler"].clone();
    table["features"]["atomic-float"] = table["features"]["bfloat16"].clone();
    world.write("stage/share/hrx/capabilities.json", table.to_string());
    let mut compile =
        world.hrx(&["compile", "stage/share/corpus/add.comp", "--target", "vulkan1.3"]);
    compile
        .args(["--needs", "atomic-float"])
        .envs([("HRX_RUNTIME_DIR", "stage"), ("HRX_ARCH_DOMAIN", "error")]);
    compile.fails(&["needs atomic-float", "unsupported on vulkan1.3"]);
}

fn has_fields(new: &Value, old: &Value) -> bool {
    match old {
        Value::Object(old) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| has_fields(new, old)))
        }
        Value::Array(old) => old.first().is_none_or(|old| has_fields(&new[0], old)),
        _ => std::mem::discriminant(new) == std::mem::discriminant(old),
    }
}

/// Only other programs read this one, so today's must have every field that it had.
#[test]
fn a_selftest_report() {
    let world = first();
    world.install_portable();
    world.hrx(&["selftest", "--only", "add", "--report", "new.json"]).ok();
    assert!(has_fields(&json(&world, "new.json"), &json(&world, "old/selftest.json")));
}

/// A world that holds a copy of the files in the formats that came later, under `old/`.
fn second() -> World {
    let world = World::new();
    for (from, to) in [("1", "1"), ("2", "old")] {
        world
            .command("cp")
            .arg("-r")
            .arg(repository().join("tests/fixtures").join(from))
            .arg(to)
            .ok();
    }
    world
}

#[test]
fn an_index_a_key_list_a_delta_and_a_pin_of_several_bundles() {
    let world = second();
    let server = hrx_test_support::server::Server::honest(&world);
    world.command("cp").args(["-r", "old/site", "dist"]).ok();
    let hrx = |args: &[&str]| {
        world.hrx(args).current_dir(world.path("old")).env("HRX_MIRROR", &server.base).ok()
    };
    hrx(&["prepare"]).says(&["sample 1.0.0", "answer 1.0.0"]);
    hrx(&["prepare", &format!("{}/sample.index", server.base), "--version", "1.0.1"])
        .says(&["and a delta", "it is a sample"]);
    hrx(&["update", "sample"]).says(&["1.0.0 -> 1.0.2"]);
}

#[test]
fn a_record_of_a_publisher() {
    let world = second();
    let prepare = |location: &str| {
        world
            .hrx(&["prepare", location, "--key", "old/root.pub"])
            .env("HRX_CONFIG_DIR", "old/config")
            .run()
    };
    fs::remove_file(world.path("old/site/sample.keys")).unwrap();
    prepare("old/site/sample.index").exits(0).says(&["sample 1.0.2"]);
    fs::write(
        world.path("old/site/sample.index.minisig"),
        fs::read(world.path("old/revoked.minisig")).unwrap(),
    )
    .unwrap();
    prepare("old/site/sample.index").exits(1).says(&["its publisher has revoked"]);
}

#[test]
fn a_corpus_with_variants_and_its_bench_report() {
    let world = second();
    world.install_portable();
    let new = world.hrx(&["bench", "-d", "cpu", "--corpus", "old/corpus", "--json"]).ok().json();
    assert!(has_fields(&new, &json(&world, "old/bench.json")));
    assert_eq!([&new["cases"][0]["status"], &new["cases"][1]["status"]], ["timed", "skipped"]);
}

#[test]
fn a_repository_in_a_registry() {
    let world = second();
    let script = r#"mkdir dist; cp old/registry/tags/* dist; cd old/registry/blobs
        for blob in *; do cp $blob ../../../dist/sha256:$blob; done"#;
    world.command("sh").args(["-ec", script]).ok();
    let site =
        hrx_test_support::server::Server::honest(&world).base.replace("http", "oci") + "/sample";
    for location in [format!("{site}:sample-1.0.2-x86_64-linux"), site] {
        world
            .hrx(&["prepare", &location, "--key", "old/registry/key.pub"])
            .ok()
            .says(&["sample 1.0.2"]);
    }
}
