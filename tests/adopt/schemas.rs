//! The JSON schemas, under a validator that is none of ours. Unit tests keep them current.

use std::path::PathBuf;
use std::process::Command;

use hrx_test_support::{Ran, Run, World, portable_stage, repository};

use crate::cargo::read;

const VALIDATE: &str = "import json, jsonschema, sys, tomllib
schema = json.load(open(sys.argv[1]))
for path in sys.argv[2:]:
    load = json.load if path.endswith('.json') else tomllib.load
    jsonschema.validate(load(open(path, 'rb')), schema)";

pub fn validate(schema: &str, files: &[PathBuf]) -> Ran {
    let mut python = Command::new("/usr/bin/python3");
    python.current_dir(repository()).args(["-c", VALIDATE]);
    python.arg(format!("manifests/schemas/{schema}.json")).args(files).run()
}

#[test]
fn real_files_are_valid_and_damaged_ones_are_not() {
    let world = World::new();
    let release = world.publish(portable_stage(), &["--level", "1"]);
    world.hrx(&["prepare", release.location(), "--key", "key.pub", "--save"]).ok();
    let check = |schema, files: &[&str], good, bad| {
        let files = Vec::from_iter(files.iter().map(PathBuf::from));
        validate(schema, &files).exits(0);
        let name = PathBuf::from("damaged").join(files[0].file_name().unwrap());
        let damaged = world.write(name, read(&files[0]).replace(good, bad));
        validate(schema, &[damaged]).exits(1).says(&["ValidationError"]);
    };
    check("recipe", &["manifests/portable.toml", "manifests/native.toml"], "outputs", "output");
    check("image", &["container/debian-12.toml", "container/ubuntu-26.04.toml"], "= 1", "= 2");
    let series = ["patches/glslang/series.toml", "patches/hrx-system/series.toml"];
    check("series", &series, "required", "needed");
    check("manifest", &[release.location()], "\"directory\"", "\"device\"");
    check("hrx", &[world.path("hrx.toml").to_str().unwrap()], "linux = \"", "linux = \"0");
    check("hrx", &["tests/fixtures/1/hrx.toml"], "sha256 = \"", "sha256 = \"0");
    for (schema, field) in [("index", "releases"), ("keys", "revoked")] {
        let file = format!("tests/fixtures/2/site/sample.{schema}");
        let json = world.write(format!("{schema}.json"), read(file));
        check(schema, &[json.to_str().unwrap()], field, "other");
    }
}
