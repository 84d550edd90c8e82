//! `hrx-bundle probe`, with the real glslang.

use std::fs;

use hrx::Digest;
use hrx_exec::api::capability::FILE as TABLE;
use hrx_test_support::{Run, World, portable_stage};

use crate::lab::Lab;

pub const PROBES: &str = "stage/share/corpus/probes.toml";

pub fn waiver(feature: &str, target: &str) -> String {
    format!(
        "[[waiver]]\nfeature = '{feature}'\ntarget = '{target}'\nreason = 'it only asks the size'"
    )
}

/// This is the gate on the portable bundle's own waivers and corpus.
#[test]
fn the_table_that_the_build_made_is_the_one_measured_here_and_has_no_fault() {
    let table = World::new().bundle("probe --check --json").arg(portable_stage()).ok().json();
    let compiler = fs::read(portable_stage().join("lib/libglslang.so.15")).unwrap();
    assert_eq!(table["compiler"]["digest"], Digest::of(compiler).to_string());
    let cell = |feature: &str, target: &str| &table["features"][feature]["targets"][target];
    assert_eq!(cell("subgroup-arithmetic", "vulkan1.1")["status"], "supported");
    assert_eq!(
        cell("subgroup-arithmetic", "vulkan1.0")["message"],
        "'subgroup op' : requires SPIR-V 1.3"
    );
    assert_eq!(cell("bfloat16", "vulkan1.4")["status"], "unsupported");
}

#[test]
fn a_stale_waiver_and_an_unwaived_negative_in_the_corpus_fail() {
    let world = World::new();
    world.portable("stage");
    let probe = |flags: &str| world.bundle(&format!("probe stage {flags}")).run();
    world.edit(
        "stage/share/corpus/add.comp",
        "\n",
        "\n#extension GL_KHR_shader_subgroup_basic : require\n",
    );
    probe("--check").exits(1).says(&["the corpus's add needs subgroup-basic on vulkan1.0"]);

    world.append(PROBES, &waiver("subgroup-basic", "vulkan1.0"));
    probe("--check").exits(1).says(&["out of date"]);
    probe("").exits(0).says(&["(waived: it only asks the size)"]);

    world.append(
        PROBES,
        &[waiver("subgroup-basic", "vulkan1.1"), waiver("warp", "vulkan1.0")].join("\n"),
    );
    probe("").exits(1).says(&[
        "subgroup-basic on vulkan1.1 is stale: that cell is supported",
        "warp on vulkan1.0 is stale: that cell is not in the table",
    ]);
}

#[test]
fn a_crash_or_a_target_that_compiles_nothing_is_not_a_negative() {
    let world = World::new();
    world.shimmed("stage", "");
    let head = "schema = 1\r\nsource = 'probes.comp'\r\n";
    let features = "feature = [
        { name = 'a-crash', constants.CRASH = '1' },
        { name = 'elsewhere', targets = ['gfx942'] },
        { name = 'float16', constants.FLOAT16 = '1' },
    ]";
    world.write(PROBES, format!("\u{feff}{head}targets = ['vulkan1.3', 'vulkan9']\n{features}"));
    world.bundle("probe stage").ok().says(&[
        "a-crash    ?          ?",
        "float16    yes        ?",
        "a-crash on vulkan1.3: not measured: the compiler crashed",
        "elsewhere on every target: not measured: it has no kernel",
        "float16 on vulkan9: not measured: even the plain kernel fails",
    ]);
    assert_eq!(
        world.json(format!("stage/{TABLE}"))["features"]["a-crash"]["targets"]["vulkan1.3"]["status"],
        "not-measured"
    );

    world.write(PROBES, format!("{head}targets = ['vulkan9']\n{features}"));
    world.bundle("probe stage").run().exits(3).says(&["nothing was measured"]);
}

#[test]
fn mistakes_are_named_and_leave_the_table_alone() {
    let world = World::new();
    world.portable("stage");
    let (probes, table) = (world.read(PROBES), world.read(format!("stage/{TABLE}")));
    for (addition, says) in [
        ("[[feature]]\nname = 'int8'", "`int8` twice"),
        ("[[feature]]\nname = 'new'\nsource = 'absent.comp'", "absent.comp"),
        ("[[feature]]\nname = 'new'\nword = ['x']", "words"),
        ("[[waiver]]\nfeature = 'bfloat16'\ntarget = 'vulkan1.0'", "reason"),
    ] {
        world.write(PROBES, format!("{probes}\n{addition}"));
        world.bundle("probe stage").fails(&[says]);
    }
    assert_eq!(world.read(format!("stage/{TABLE}")), table);
    world.bundle("probe stage/lib").fails(&["is not a stage"]);
    fs::remove_file(world.path(PROBES)).unwrap();
    world.bundle("probe stage").run().exits(3).says(&["probes.toml"]);
}
