//! `hrx report capture`, with the real RADV and its null device.

use std::fs;

use hrx::Digest;
use hrx_test_support::{Run, World, repository};
use serde_json::json;

use crate::lab::Lab;

const TILE: &str = "#version 460
layout(local_size_x = 64) in;
layout(constant_id = 3) const uint SIZE = 256;
layout(binding = 0) buffer Values { float values[]; };
shared float tile[SIZE];
void main() {
    uint i = gl_LocalInvocationID.x;
    float own[OWN];
    for (uint at = 0; at < OWN; at++) own[at] = values[at * 64 + i];
    tile[i] = own[uint(values[0]) % OWN];
    barrier();
    values[i] = tile[uint(values[i]) % SIZE];
}";

#[test]
fn a_packet_holds_the_dispatch_and_what_radv_made_of_it() {
    let world = World::new();
    let bundle = world.install_portable();
    world.write("tile.comp", TILE);
    let hrx = |line: &str| world.hrx(&Vec::from_iter(line.split_whitespace()));
    let capture = |flags: &str| hrx(&format!("report capture --grid 5,2 --family gfx1100 {flags}"));

    let mut first = capture("tile.comp -D OWN=1 --option spec.SIZE=2048 --out a.json");
    let ran = first
        .env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        .ok()
        .says(&["compiled but not run"]);
    assert_eq!(ran.stdout, "a.json\n", "the validation layer printed something");
    let packet = world.json("a.json");
    assert_eq!(packet["bundle"], bundle.digest().to_string());
    assert!(packet["driver"].as_str().unwrap().starts_with("radv Mesa 2"));
    assert_eq!([&packet["ran"], &packet["grid"]], [&json!(false), &json!([5, 2, 1])]);
    assert_eq!(packet["kernel"]["signature"]["workgroup"], json!([64, 1, 1]));
    assert_eq!(packet["kernel"]["specialisation"], json!({ "3": "2048" }));
    assert_eq!([&packet["subgroup_size"], &packet["resources"]["shared_bytes"]], [64, 8192]);
    assert_eq!(packet["resources"].as_object().unwrap().len(), 8);
    assert!(!world.path("home/.cache/mesa_shader_cache").exists());

    let listing = hrx("report show a.json --listing").ok().says(&["s_endpgm"]).stdout;
    let count = |start| listing.lines().filter(|line| line.trim_start().starts_with(start)).count();
    assert!(count("ds_") >= 2);
    assert_eq!(
        [&packet["instructions"]["lds"], &packet["instructions"]["waits"]],
        [count("ds_"), count("s_wait")]
    );

    // The packet's own SPIR-V gives the same code again.
    let hex = packet["spirv"].as_str().unwrap();
    let code: Vec<_> = (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
        .collect();
    assert_eq!(packet["kernel"]["digest"], Digest::of(&code).to_string());
    world.write("again.spv", code);
    assert_eq!(capture("again.spv --json").ok().json()["listing"], packet["listing"]);

    // An array of 4096 bytes that is indexed at run time lives in scratch.
    capture("tile.comp -D OWN=1024 --out b.json").ok();
    assert_eq!(world.json("b.json")["resources"]["scratch_bytes"], 4096);
    let changes = hrx("report diff a.json b.json --json").ok().json();
    let has = |field, before, after| {
        changes["changes"]
            .as_array()
            .unwrap()
            .contains(&json!({ "field": field, "before": before, "after": after }))
    };
    assert!(
        has("resource shared_bytes", "8192", "1024") && has("instructions matrix", "0", "0"),
        "{changes}"
    );
}

#[test]
fn a_packet_is_set_beside_a_code_object() {
    let world = World::new();
    world.install_portable();
    // Mesa 22.3 knows this GPU only by its other name.
    world.hrx(&["report", "capture", "--case", "add", "--family", " Navi31"]).ok();
    assert_eq!(world.json("capture.json")["case"], "add/n=1");
    let mut diff = world.hrx(&["report", "diff", "capture.json"]);
    let table = diff.arg(repository().join("manifests/native/clang/gfx1151.hsaco")).ok().stdout;
    for field in [
        "vector_registers",
        "vector_spills",
        "code_bytes",
        "matrix",
        "memory",
        "lds",
        "waits",
        "barriers",
    ] {
        let line = table.lines().find(|line| line.contains(&format!(" {field} "))).expect(&table);
        assert!(line.split_whitespace().skip(2).all(|cell| cell.parse::<i64>().is_ok()), "{line}");
    }
}

#[test]
fn what_cannot_be_captured_is_said_in_words() {
    let world = World::new();
    world.portable("stage");
    let capture = |flags: &str| world.on("stage", &format!("report capture {flags}"));
    capture("--case add --family gfx9999").fails(&["ended the process", "family"]);
    capture("--case add --device cpu")
        .fails(&["VK_KHR_pipeline_executable_properties", "llvmpipe"]);
    capture("--case sub --device cpu").fails(&["no case called \"sub\""]);
    for flags in ["--case add", "--case add --family gfx1100"] {
        capture(flags)
            .env("VK_LOADER_DRIVERS_SELECT", "lvp*")
            .run()
            .exits(3)
            .says(&["RADV", "--family"]);
    }
    world.write("k.comp", TILE);
    capture("k.comp").run().exits(2).says(&["--grid"]);
    capture("k.comp --grid 1 --out k.comp").fails(&["would be overwritten"]);
    assert!(fs::metadata(world.path("capture.json")).is_err());

    world.write("new.json", r#"{"schema": 2, "kind": "capture"}"#);
    world.on("stage", "report show new.json").fails(&["schema 2"]);
}

#[test]
fn the_null_device_is_never_given_a_kernel_to_run() {
    let world = World::new();
    world.install_portable();
    let mut selftest = world.hrx(&["selftest", "--only", "add", "--device", "gpu"]);
    selftest.env("RADV_FORCE_FAMILY", "navi21").run().exits(3).says(&["only compiles"]);
}
