//! `hrx doctor`.

use hrx_test_support::{Ran, Run, World};
use serde_json::json;

use crate::samples::{Samples, flip};

/// The message and hint of each problem.
fn problems(ran: Ran) -> Vec<String> {
    let findings = ran.json()["findings"].as_array().unwrap().clone();
    let problems = findings.iter().filter(|finding| finding["status"] == "problem");
    let problems: Vec<String> = problems
        .map(|found| format!("{} {}", found["message"], found["hint"].as_str().unwrap()))
        .collect();
    ran.exits(i32::from(!problems.is_empty()));
    problems
}

#[test]
fn the_exit_status_follows_the_problems() {
    let world = World::new();
    let doctor = || problems(world.hrx(&["doctor", "--json"]).run());
    assert!(doctor()[0].contains("hrx prepare"));

    let release = world.libraries();
    let root = world.prepare(release.location()).ok().path();
    assert_eq!(doctor(), [""; 0]);
    world.hrx(&["doctor"]).ok().says(&["every library loads (2)", "skipped  drivers"]);

    flip(root.join("lib/libtop.so"), 100);
    world.write("home/.config/hrx/trust.json", "{");
    let found = doctor();
    assert!(
        found[0].contains("trust.json is damaged") && found[1].contains("libtop.so was changed"),
        "{found:?}"
    );
    world.hrx(&["doctor"]).env("HRX_OFFLINE", "banana").run().exits(1).says(&["PROBLEM  settings"]);
}

#[test]
fn a_missing_host_library_is_named() {
    let world = World::new();
    let absent = world.library("elsewhere/libabsent.so.3", "int absent;", &[]);
    world.library(
        "stage/liba.so",
        "extern int absent; int a(void) { return absent; }",
        &[absent.to_str().unwrap()],
    );
    world.install(&world.publish("stage", &["--name", "demo", "--version", "1.0.0"]));
    assert!(
        problems(world.hrx(&["doctor", "--json"]).run())[0]
            .contains("apt-file search libabsent.so.3")
    );
    world.hrx(&["doctor"]).env("LD_LIBRARY_PATH", world.path("elsewhere")).ok();
}

#[test]
fn as_root_an_absent_node_and_a_denied_one_are_told_apart() {
    let world = World::new();
    let release = world.libraries();
    world.edit(&release, |manifest| {
        manifest["libraries"][0]["role"] = json!("device");
        manifest["libraries"][0]["abi"] = json!("amdf-10");
    });
    world.install(&release);
    world.as_user(1234, &["path"]).ok();
    // A /dev of our own, in which a plain file stands for the node.
    let with_dev = |nodes: &str| {
        let script = format!(
            "mount -t tmpfs -o mode=755 none /dev; touch /dev/null; chmod 666 /dev/null; {nodes}
             setpriv --reuid=1234 --regid=1234 --clear-groups ./hrx doctor --json"
        );
        problems(world.command("unshare").args(["--mount", "sh", "-ec", &script]).run()).remove(0)
    };
    let absent = with_dev("");
    assert!(
        absent.contains("/dev/kfd is absent") && absent.contains("modprobe amdgpu"),
        "{absent}"
    );
    let denied = with_dev("install -m 660 -g video /dev/null /dev/kfd");
    assert!(
        denied.contains("/dev/kfd is present") && denied.contains("usermod -aG video"),
        "{denied}"
    );
}

#[test]
fn an_unverified_build_is_announced_and_verifies_nothing() {
    let world = World::new();
    world.library("local/libloomc.so", "int x;", &[]);
    for (variable, path) in
        [("HRX_RUNTIME_DIR", "local"), ("HRX_LOOM_LIBRARY", "local/libloomc.so")]
    {
        for (command, code) in [("doctor", 0), ("info", 0), ("verify", 3)] {
            world
                .hrx(&[command])
                .env(variable, path)
                .run()
                .exits(code)
                .says(&[variable, "unverified"]);
        }
    }
}

#[test]
fn a_local_build_with_no_libraries_is_a_problem() {
    let world = World::new();
    world.hrx(&["doctor"]).env("HRX_RUNTIME_DIR", ".").run().exits(1).says(&["holds no library"]);
}
