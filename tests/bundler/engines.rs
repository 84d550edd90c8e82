//! Finding an engine.

use std::os::unix::fs::symlink;
use std::process::Command;

use hrx_test_support::{Run, built};

use crate::fixture::{Ended, Project};

/// A build with only these programs on the `PATH`, and a `DOCKER_HOST` that nothing listens on.
pub fn with_only(project: &Project, programs: &[&str], words: &str) -> Command {
    let directory = tempfile::tempdir_in(project.path("")).unwrap().keep();
    for program in programs {
        symlink(project.sh(&format!("which {program}")), directory.join(program)).unwrap();
    }
    let mut command = project.command(&format!("build recipe.toml --out stage {words}"));
    command
        .env("PATH", directory)
        .env("DOCKER_HOST", format!("unix://{}", project.path("absent.sock").display()));
    command
}

#[test]
fn a_missing_program_is_told_from_a_client_with_no_daemon() {
    let project = Project::new();
    let (missing, no_daemon) =
        ("docker is not installed", "the docker client is installed, but no daemon answers it");
    with_only(&project, &[], "--engine docker")
        .run()
        .fails(&[missing, "install the package docker.io"]);
    with_only(&project, &["docker"], "--engine docker").run().fails(&[no_daemon, "absent.sock"]);
    with_only(&project, &["docker"], "").run().fails(&[
        "bwrap is not installed",
        "podman is not installed",
        no_daemon,
        "install bubblewrap",
    ]);
}

#[test]
fn bubblewrap_without_user_namespaces_says_what_to_do() {
    let project = Project::new();
    let mut confined = project.program("bwrap");
    confined
        .args(["--unshare-user", "--disable-userns", "--dev-bind", "/", "/"])
        .arg(built("hrx-bundle"));
    let ran = confined.args("build recipe.toml --out stage --engine bwrap".split(' ')).run();
    ran.fails(&[
        "bwrap is installed, but cannot make a sandbox here",
        "apparmor_restrict_unprivileged_userns",
    ]);
}

#[test]
fn the_variable_may_be_empty_or_in_capitals() {
    let project = Project::new();
    let build = |value| with_only(&project, &[], "").env("HRX_ENGINE", value).run();
    build("").fails(&["no container engine works here"]);
    build("Podman").fails(&["error: podman is not installed"]);
    build("lxc").exits(2).says(&["bwrap, podman, docker]"]);
}

#[test]
fn an_engine_that_fails_is_not_taken_for_a_bad_patch() {
    let project = Project::new();
    project.write("bin/bwrap", "#!/bin/sh\n[ $3 = --ro-bind ] || { echo out of mounts; exit 1; }");
    project.sh("chmod +x bin/bwrap");
    let mut build = project.command("build recipe.toml --out stage");
    build
        .env("PATH", project.path("bin"))
        .run()
        .fails(&["before it could apply 0001-answer.patch", "out of mounts"]);
}
