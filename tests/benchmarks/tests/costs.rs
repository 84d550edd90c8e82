//! What the benchmark's timed stretches may not do, however fast the machine is.

use std::process::Command;

#[test]
fn recording_and_replaying_make_no_allocation_and_no_system_call() {
    // This traces the main thread alone. On some hosts, reading the stopwatch is a system call.
    let output = Command::new("strace")
        .args(["-e", "trace=!clock_gettime", env!("CARGO_BIN_EXE_hrx-amd-bench"), "20"])
        .output()
        .expect("the test needs strace");
    let [printed, trace] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert_eq!(printed.matches(", 0 allocations").count(), 2, "{printed}{trace}");

    let lines = Vec::from_iter(trace.lines());
    let marks = Vec::from_iter((0..lines.len()).filter(|&at| lines[at].starts_with("getppid(")));
    assert_eq!(marks.len(), 20 * 4 * 2);
    for stretch in marks.chunks(2) {
        assert_eq!(lines[stretch[0] + 1..stretch[1]], [""; 0]);
    }
}
