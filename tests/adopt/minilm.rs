//! The MiniLM example, from text to vectors, against those of ONNX Runtime.

use std::fs;

use hrx_test_support::{Run, World, repository, sample};
use serde_json::Value;

use crate::cargo::{cargo, read, scratch, workspace};

#[test]
fn minilm_agrees_with_onnx_runtime() {
    let (root, original) = (scratch("minilm"), repository().join("docs/examples/minilm"));
    let manifest = read(original.join("Cargo.toml"))
        .replace("../../../runtime", repository().join("runtime").to_str().unwrap());
    let main = original.join("src/main.rs");
    workspace(&root, &format!("{manifest}\n[[bin]]\nname = \"minilm\"\npath = {main:?}\n"));
    cargo("build").current_dir(&root).ok();

    let world = World::new();
    world.install_portable();
    let minilm = || {
        let mut command = world.command(scratch("target/debug/minilm"));
        command.args(["--device", "cpu"]);
        command
    };
    let lines = |text: &str| -> Vec<Value> {
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let expected = lines(&read("tests/adopt/minilm/reference.jsonl"));

    let (mut command, folder) = (minilm(), sample("minilm"));
    command.arg("--model").arg(&folder);
    command.args(expected.iter().map(|line| line["text"].as_str().unwrap()));
    let got = lines(&command.ok().stdout);
    assert_eq!(got.len(), expected.len());
    for (got, expected) in got.iter().zip(&expected) {
        assert_eq!(got["ids"], expected["ids"]);
        let vector =
            |line: &Value| serde_json::from_value::<Vec<f64>>(line["embedding"].clone()).unwrap();
        let (got, expected) = (vector(got), vector(expected));
        assert_eq!(got.len(), expected.len());
        assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5), "{got:?}");
    }

    // A folder whose weights were cut short.
    world.write("cut/tokenizer.json", fs::read(folder.join("tokenizer.json")).unwrap());
    world.write(
        "cut/model.safetensors",
        &fs::read(folder.join("model.safetensors")).unwrap()[..1 << 20],
    );
    minilm().args(["--model", "cut", "text"]).run().exits(1).says(&["cut/model.safetensors"]);
}
