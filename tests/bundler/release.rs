//! `ci/release`, and the workflow that calls it.

use std::fs;
use std::process::Command;

use hrx_test_support::{Run, built, repository};

use crate::fixture::{Ended, Project, has};
use crate::services::Server;

fn release(project: &Project, words: &[&str]) -> Command {
    let mut command = project.program(repository().join("ci/release"));
    command.args(words).env("HRX_BIN_DIR", built("hrx").parent().unwrap());
    command
}

#[test]
fn the_steps_give_a_signed_release_and_a_pin_that_installs_it() {
    let project = Project::new();
    let server = Server::files(project.path("my dist"));
    for name in ["ours", "other"] {
        project.run(&format!("keygen --secret {name}.sec --public {name}.pub --no-password")).ok();
    }
    project.build().ok();
    let built_twice = release(&project, &["build", "recipe.toml", "my dist"]).ok();
    assert_eq!(built_twice.stderr.matches("Building answer").count(), 2);
    release(&project, &["build", "recipe.toml", "my dist"]).fails(&["is not empty"]);

    let check = |key| release(&project, &["check", "my dist", key, &server.url]);
    check("ours.pub").fails(&["signature"]);
    release(&project, &["sign", "my dist"]).fails(&["HRX_SECRET_KEY is not set"]);
    release(&project, &["sign", "my dist"]).env("HRX_SECRET_KEY", project.read("ours.sec")).ok();
    check("other.pub").fails(&["key"]);
    let pin = check("ours.pub").ok().path();
    assert_eq!(server.requests(), [""; 0]);
    let endings = project.sh("ls 'my dist' | sed 's/.*-linux//' | tr '\n' ' '");
    assert_eq!(endings, ".json .json.minisig .sources.tar .tar.zst .toml");

    has(&project.read(&pin), &[&server.url, &project.digest(built_twice.path()).to_string()]);
    release(&project, &["publish", "my dist", "site"])
        .env("HRX_SECRET_KEY", project.read("ours.sec"))
        .ok();
    project
        .program(built("hrx"))
        .args(["download", "site", "--key", "ours.pub", "--out", "copy"])
        .ok();
    fs::copy(pin, project.path("hrx.toml")).unwrap();
    let installed = project.program(built("hrx")).arg("prepare").ok().path();
    assert_eq!(
        project.digest(installed.join("lib/libanswer.so.1")),
        project.digest("stage/lib/libanswer.so.1")
    );
}

#[test]
fn a_recipe_that_is_not_reproducible_gives_no_release() {
    let project = Project::new();
    project.only_step("head -c 16 /dev/urandom >\"$OUT/noise\"", "");
    release(&project, &["build", "recipe.toml", "dist"])
        .run()
        .exits(1)
        .says(&["does not match", "~ noise"]);
    assert!(!project.path("dist").exists());
}

#[test]
fn the_workflow_pins_its_actions_and_shows_the_key_only_to_the_steps_that_sign() {
    let workflow = fs::read_to_string(repository().join(".github/workflows/release.yml")).unwrap();
    let steps: Vec<_> = workflow.split("\n      - ").collect();
    for action in steps.iter().filter_map(|step| step.strip_prefix("uses: ")) {
        let commit = action.split(['@', ' ']).nth(1).unwrap();
        assert!(commit.len() == 40 && commit.chars().all(|c| c.is_ascii_hexdigit()), "{action}");
    }
    let with_secrets: Vec<_> = steps.iter().filter(|step| step.contains("secrets.")).collect();
    assert!(
        matches!(with_secrets[..], [sign, publish] if sign.ends_with("run: ci/release sign dist") && publish.contains("ci/release publish")),
        "{with_secrets:?}"
    );
}
