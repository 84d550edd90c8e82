//! The same commands on the AMD back ends, with the simulated libamdf and the stand-in for Loom.

use std::fs;

use hrx_install::manifest::STAGE_DESCRIPTION;
use hrx_test_support::{Run, World, built, repository};
use serde_json::json;

use crate::lab::Lab;

const CORPUS: &str = r#"schema = 1
[[kernel]]
name = "plain"
source = "probes/plain.loom"
oracle = "copy"
args = ["x:i32", "out:i32"]
grid = ["1"]
shapes = [{ n = 1 }]
"#;

/// A stage with the native recipe's probes.
fn simulated() -> World {
    let world = World::new();
    let libraries =
        [("loomc", "compiler", "loomc"), ("amdf", "device", "amdf-10")].map(|(name, role, abi)| {
            let path = format!("lib/lib{name}.so");
            world.write(
                format!("stage/{path}"),
                fs::read(built(&format!("libhrx_{name}_sim.so"))).unwrap(),
            );
            json!({ "path": path, "role": role, "abi": abi })
        });
    let host = ["ld-linux-x86-64.so.2", "libc.so.6", "libgcc_s.so.1", "libm.so.6"];
    let description = json!({ "format": 1, "name": "simulated", "version": "1.0.0", "libraries": libraries, "host_libraries": host });
    world.write(format!("stage/{STAGE_DESCRIPTION}"), description.to_string());
    for file in ["probes.toml", "probes/plain.loom"] {
        world.write(
            format!("stage/share/corpus/{file}"),
            world.read(repository().join("manifests/native").join(file)),
        );
    }
    let extrema = format!("{}/tests/kernels/bounded_extrema.loom", hrx_peer_layouts::SOURCE);
    world.write("stage/share/corpus/bounded_extrema.loom", world.read(extrema));
    world.write("stage/share/corpus/corpus.toml", CORPUS);
    world
}

#[test]
fn each_processor_mode_is_timed_where_the_target_has_them() {
    let world = simulated();
    for (settings, modes) in [
        ("devices=gfx1151", json!(["default", "cu", "wgp"])),
        ("devices=gfx942 no-timestamps=1", json!(["default"])),
    ] {
        // The simulator's timings mean nothing, so the control may well void them.
        let ran = world.bundle("qualify stage stage --json").env("AMDF_SIM", settings).run();
        assert!(matches!(ran.code, 0 | 3), "{ran:?}");
        let record = world.json("qualification/pairs.json");
        let rows = record["comparisons"][0]["rows"].as_array().unwrap();
        assert!(rows.iter().all(|row| row["status"] == "timed"), "{record}");
        assert_eq!(json!(Vec::from_iter(rows.iter().map(|row| &row["mode"]))), modes);
    }
    assert!(world.read("qualification/report.md").contains("the host's clock; simulated"));
}

#[test]
fn an_option_that_a_target_lacks_is_a_negative_too() {
    let world = simulated();
    world.bundle("probe stage").ok().says(&[
        "processor-mode-cu   yes      no",
        // The Loom in AMD's wheel lacks the patch that this probe is for.
        "index-extrema       no ",
    ]);
    let compile = |target: &str, mode| {
        let line = format!(
            "compile stage/share/corpus/probes/plain.loom --option processor-mode=CU --target {target}"
        );
        world.on("stage", &line).env("HRX_ARCH_DOMAIN", mode).run()
    };
    compile("gfx1151", "error").exits(0);
    for mode in ["error", "warn"] {
        compile("gfx942", mode).exits(1).says(&["needs processor-mode-cu", "on gfx942 with loomc"]);
    }
}
