//! The analysis of raw pairs, with no device.

use hrx::Digest;
use hrx_test_support::{Ran, Run, World, noise, repository};
use serde_json::{Value, json};

use crate::lab::{Lab, data};

/// Fifty pairs whose candidate saves `gain`, each time off by up to `spread` of itself.
fn pairs(seed: u64, gain: f64, spread: f64) -> Value {
    let time =
        |mean: f64, byte: u8| (mean * (1.0 + spread * (f64::from(byte) / 127.5 - 1.0))) as u64;
    noise(seed, 100)
        .chunks(2)
        .map(|two| json!([time(1e6, two[0]), time(1e6 * (1.0 - gain), two[1])]))
        .collect()
}

fn row(gain: f64, spread: f64) -> Value {
    json!({
        "case": "case", "mode": "default", "status": "timed",
        "artifacts": [Digest::of("a"), Digest::of("b")],
        "control": pairs(1, 0.0, 0.01), "pairs": pairs(2, gain, spread), "repeat": pairs(3, gain, spread),
    })
}

fn failed(baseline: Option<&str>, candidate: Option<&str>) -> Value {
    json!({ "case": "bad", "mode": "cu", "status": "failed", "baseline": baseline, "candidate": candidate })
}

fn with(mut row: Value, key: &str, value: Value) -> Value {
    row[key] = value;
    row
}

fn analyse(world: &World, comparisons: &[(&str, &[Value])]) -> Ran {
    let patches = json!([{ "component": "c", "file": "x.patch" }]);
    let each = comparisons
        .iter()
        .map(|(role, rows)| json!({ "role": role, "patches": patches, "rows": rows }));
    world
        .write("raw.json", json!({ "schema": 1, "comparisons": Vec::from_iter(each) }).to_string());
    world.bundle("qualify --from raw.json --json").run()
}

#[test]
fn the_intervals_are_scipys() {
    let world = World::new();
    let mut rows = [(0.08, 0.05), (0.0, 0.3), (-0.5, 0.02), (0.02, 0.1)]
        .map(|(gain, spread)| row(gain, spread));
    // One long stall makes the resampled means lopsided.
    rows[3]["pairs"][7][1] = json!(9_000_000);
    let ours = analyse(&world, &[("bundles", &rows)]).json();
    let theirs = world
        .command("/usr/bin/python3")
        .args(["-c", &data("with_scipy.py"), "raw.json"])
        .ok()
        .json();
    for index in 0..rows.len() {
        let ours = ["gain", "low", "high"]
            .map(|key| ours["comparisons"][0]["rows"][index]["interval"][key].as_f64().unwrap());
        for (random, tolerance) in [("same", 1e-12), ("own", 0.03 * (ours[2] - ours[1]))] {
            for (place, value) in ours.iter().enumerate() {
                let scipy = theirs[index][random][place].as_f64().unwrap();
                assert!(
                    (value - scipy).abs() <= tolerance,
                    "row {index}, {random}: {ours:?}, {theirs}"
                );
            }
        }
    }
}

#[test]
fn each_rule_gives_its_verdict() {
    let world = World::new();
    let gain = row(0.08, 0.02);
    let same = json!([Digest::of("a"), Digest::of("a")]);
    let skipped = json!({ "case": "other", "mode": "default", "status": "skipped", "reason": "it is for an NPU" });
    for (rows, verdict, code) in [
        (vec![gain.clone(), row(0.0, 0.01), row(0.0, 0.5), skipped.clone()], "gain", 0),
        (vec![gain.clone(), row(-0.02, 0.005)], "gain", 0),
        (vec![gain.clone(), failed(Some("wrong"), None)], "gain", 0),
        (vec![gain.clone(), row(-0.05, 0.02)], "regression", 1),
        (vec![row(0.02, 0.005)], "equal", 0),
        (vec![row(0.0, 0.01), row(0.0, 0.5)], "inconclusive", 0),
        (vec![with(gain.clone(), "repeat", pairs(3, 0.0, 0.02))], "inconclusive", 0),
        (vec![with(gain.clone(), "artifacts", same.clone())], "identical", 0),
        (vec![with(row(-0.2, 0.01), "artifacts", same)], "identical", 0),
        (vec![gain.clone(), failed(None, Some("wrong"))], "wrong", 1),
        (vec![gain.clone(), failed(Some("wrong"), Some("wrong"))], "broken", 1),
        (vec![gain.clone(), with(gain.clone(), "control", pairs(1, -0.05, 0.01))], "void", 3),
        (vec![with(gain.clone(), "control", pairs(1, 0.03, 0.02))], "gain", 0),
        (vec![skipped], "skipped", 3),
        (vec![], "skipped", 3),
    ] {
        let ran = analyse(&world, &[("bundles", &rows)]).exits(code);
        assert_eq!(ran.json()["comparisons"][0]["verdict"], verdict, "{}", ran.stdout);
    }
}

#[test]
fn a_kept_patch_must_also_gain_in_the_final_library() {
    let (world, gain, none) = (World::new(), &[row(0.08, 0.02)][..], &[row(0.0, 0.02)][..]);
    analyse(&world, &[("alone", gain), ("retained", gain)]).exits(0).says(&["1 kept, 0 dropped"]);
    analyse(&world, &[("alone", gain), ("retained", none)])
        .exits(1)
        .says(&["Failed. The final library"]);
    analyse(&world, &[("alone", gain)]).exits(3).says(&["final library was not measured"]);
    analyse(&world, &[("alone", none)]).exits(1).says(&["0 kept, 1 dropped"]);
}

#[test]
fn a_void_run_hides_no_wrong_answer() {
    let world = World::new();
    let void = with(row(0.0, 0.01), "control", pairs(1, -0.05, 0.01));
    let rows = [failed(None, Some("7 is not 8")), void];
    let said = ["Failed.", "it fails bad in cu mode: 7 is not 8", "The run is void"];
    analyse(&world, &[("bundles", &rows)]).exits(1).says(&said);
    analyse(&world, &[("alone", &rows[..1]), ("alone", &rows[1..])]).exits(1).says(&said);
}

#[test]
fn a_patch_that_mends_a_case_is_not_dropped() {
    let world = World::new();
    let rows = [row(0.0, 0.01), failed(Some("7 is not 8"), None)];
    let ran =
        analyse(&world, &[("alone", &rows)]).exits(1).says(&["bad in cu mode fails without it"]);
    assert_eq!(ran.json()["status"], "failed");
    assert!(world.read("qualification/report.md").contains("**Make required**"));
    analyse(&world, &[("bundles", &rows)])
        .exits(0)
        .says(&["apart from 1 that could not be compared"]);
}

#[test]
fn the_manuals_plot_is_drawn_from_the_pairs_that_it_names() {
    let world = World::new();
    world.write("raw.json", data("../../fixtures/1/pairs.json"));
    world.bundle("qualify --from raw.json").run().exits(1).says(&["-25.7%", "+34.5%"]);
    let published = world.read(repository().join("docs/qualifying.svg"));
    assert_eq!(world.read("qualification/intervals.svg"), published);
}

#[test]
fn names_stay_text_in_the_table_and_the_plot() {
    let world = World::new();
    analyse(&world, &[("bundles", &[with(row(0.08, 0.02), "case", json!("a|b\n<script>\u{1b}"))])])
        .exits(0);
    assert!(world.read("qualification/report.md").contains(r"| a\|b \<script\>\\u{1b} |"));
    let parse = "import sys, xml.etree.ElementTree as t; print(*(e.tag for e in t.parse(sys.argv[1]).iter()))";
    let tags =
        world.command("/usr/bin/python3").args(["-c", parse, "qualification/intervals.svg"]).ok();
    assert!(tags.mentions("circle") && !tags.mentions("script"));
}

#[test]
fn raw_pairs_that_cannot_be_analysed_are_refused() {
    let world = World::new();
    for series in [json!([[5, 4]]), json!(vec![[0, 4]; 50])] {
        analyse(&world, &[("bundles", &[with(row(0.0, 0.0), "pairs", series)])])
            .exits(1)
            .says(&["20 to 1000 pairs"]);
    }
    for (text, says) in [("{\"schema\": 2}", "schema 2"), ("[", "raw.json")] {
        world.write("raw.json", text);
        world.bundle("qualify --from raw.json").fails(&[says]);
    }
    world.write("raw.json", "\u{feff}{\"schema\": 1}\r\n");
    world.bundle("qualify --from raw.json").run().exits(3).says(&["Nothing was measured"]);
}
