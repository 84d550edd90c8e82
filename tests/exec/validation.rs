//! The conformance suite and the corpus, under Khronos's validation layer.

use std::process::Command;

use hrx::exec::{Arg, args};
use hrx_test_support::{Ran, Run, built};

use crate::Lab;

const CHECKS: &str = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT:\
                      VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT";

pub fn validated(command: &mut Command) -> Ran {
    command
        .env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        .env("VK_LAYER_ENABLES", CHECKS);
    command.env("HRX_OFFLINE", "1").ok()
}

/// Asserts that every line between the device's and the tally is a pass, and gives their number.
/// The matrix kernels are left out, since this lavapipe cannot run them.
#[track_caller]
fn passes(ran: &Ran) -> usize {
    let lines: Vec<_> =
        ran.stdout.lines().filter(|line| !line.ends_with("lacks CooperativeMatrixKHR")).collect();
    let [device, cases @ .., tally] = &lines[..] else { panic!("{ran:?}") };
    assert!(device.contains("lavapipe") && ran.stderr.is_empty(), "{ran:?}");
    assert!(cases.iter().all(|line| line.starts_with("  ok ")), "{}", ran.stdout);
    assert!(tally.starts_with(&format!("{} passed, 0 failed", cases.len())), "{tally}");
    cases.len()
}

#[test]
fn the_conformance_suite_passes_in_silence() {
    let lab = Lab::new();
    let ran = validated(lab.world.command(built("hrx-conformance")).args(["--device", "cpu"]));
    assert_eq!(passes(&ran), hrx_conformance::cases().count());
}

#[test]
fn the_corpus_passes_in_silence() {
    let lab = Lab::new();
    assert_eq!(passes(&validated(&mut lab.hrx("selftest --device cpu --report report.json"))), 18);
    let report = std::fs::read(lab.world.path("report.json")).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    assert_eq!(report["bundle"]["digest"], lab.bundle.digest().to_string());
    assert_eq!(report["devices"][0]["cases"][32]["status"], "passed");
}

/// Silence means something only if the layer does speak up, so this runs itself under the layer
/// with a graph that hides a write from the scheduler.
#[test]
fn the_layer_reports_a_missing_barrier() {
    const INSIDE: &str = "HRX_TEST_HAZARD";
    if std::env::var_os(INSIDE).is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        validated(again.arg("the_layer_reports_a_missing_barrier").env(INSIDE, "1"))
            .says(&["SYNC-HAZARD-WRITE"]);
        return;
    }
    let lab = Lab::new();
    let device = lab.device();
    let code = lab.compile("layout(binding = 0) buffer B { uint b; }; void main() { b = 1; }");
    let kernel = device.load(&code.unwrap()).unwrap();
    let (buffer, mut graph) = (device.buffer::<u32>(1).unwrap(), device.graph());
    graph.fill(&buffer, 0).unwrap();
    graph.copy(&device.buffer::<u32>(1).unwrap(), &buffer).unwrap();
    // SAFETY: the graph is never launched.
    unsafe { graph.dispatch(&kernel, 1, args![Arg::read(&buffer)]) }.unwrap();
    assert_eq!(graph.finish().unwrap().barriers(), 1);
}
