//! `qualify BASELINE CANDIDATE`, on lavapipe.

use hrx_test_support::{Run, World, portable_stage};

use crate::lab::{FASTER, Lab, WRONG, unless_void};

#[test]
fn the_portable_bundle_gains_nothing_on_itself() {
    let world = World::new();
    let release = world.publish(portable_stage(), &["--level", "1"]);
    let qualify = |flags: &str| {
        let mut command =
            world.bundle(&format!("qualify dist --device cpu --only add/n=1 {flags}"));
        command.arg(portable_stage());
        command
    };
    qualify("").fails(&["key"]);
    unless_void(&mut qualify("--key key.pub")).exits(0).says(&[
        "No gain",
        "| identical |",
        "lavapipe",
    ]);

    let record = world.json("qualification/pairs.json");
    let comparison = &record["comparisons"][0];
    assert_eq!(comparison["baseline"]["bundle"], release.digest());
    assert_eq!(record["host"]["linux"], world.read("/proc/sys/kernel/osrelease").trim());
    for series in ["control", "pairs"] {
        assert_eq!(comparison["rows"][0][series].as_array().unwrap().len(), 50);
    }
    assert_eq!(comparison["rows"].as_array().unwrap().len(), 1, "Vulkan has no processor modes");
    assert_eq!(world.path("qualification").read_dir().unwrap().count(), 3);
}

#[test]
fn a_gain_is_found_and_the_analysis_repeats_from_the_pairs() {
    let world = World::new();
    world.shimmed("slow", "");
    world.shimmed("fast", FASTER);
    unless_void(&mut world.bundle("qualify slow fast --device cpu --out first"))
        .exits(0)
        .says(&["**Gain."]);
    world.bundle("qualify --from first/pairs.json --out again").ok();
    for file in ["pairs.json", "report.md", "intervals.svg"] {
        assert_eq!(world.read(format!("first/{file}")), world.read(format!("again/{file}")));
    }
    unless_void(&mut world.bundle("qualify fast slow --device cpu"))
        .exits(1)
        .says(&["it is slower on slow/n=8"]);
}

#[test]
fn a_wrong_answer_is_never_timed() {
    let world = World::new();
    world.shimmed("right", FASTER);
    world.shimmed("wrong", &[FASTER, WRONG].concat());
    world
        .bundle("qualify right wrong --device cpu")
        .run()
        .exits(1)
        .says(&["it fails slow/n=8: 8 of 8 values are wrong"]);
    assert!(!world.path("qualification/intervals.svg").exists());
    world.bundle("qualify wrong right --device cpu").run().exits(3).says(&["the baseline fails"]);
}

#[test]
fn with_nothing_to_measure_it_exits_3() {
    let world = World::new();
    world.portable("stage");
    let ran = world.bundle("qualify stage stage --device gfx1151").run();
    ran.exits(3).says(&["Nothing was measured", "found no GPU"]);
    assert!(world.read("qualification/report.md").contains("Not qualified"));
    world.bundle("qualify stage stage --only gem").fails(&["\"gem\"", "gemm-f16"]);
    // The environment does not replace the compiler that is measured.
    let mut overridden = world.bundle("qualify stage stage --device gfx1151");
    assert!(!overridden.env("HRX_LOOM_LIBRARY", "x.so").run().exits(3).mentions("x.so"));
    std::fs::remove_file(world.path("stage/share/corpus/corpus.toml")).unwrap();
    world.bundle("qualify stage stage --device cpu").run().exits(3).says(&["no corpus"]);
}
