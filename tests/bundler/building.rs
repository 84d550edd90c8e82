//! Components, their cache, and steps that fail.

use std::io::Write;
use std::process::Stdio;

use hrx_test_support::{Ran, Run};

use crate::fixture::{Ended, Project, has};
use crate::services::Server;

#[test]
fn only_what_changed_is_compiled() {
    let project = Project::new();
    assert_eq!(project.compiled(), ["answer", "greeter"]);
    assert_eq!(project.compiled(), [""; 0]);

    project.edit("patches/0001-answer.patch", "42", "43");
    assert_eq!(project.compiled(), ["answer"]);
    project.append("greeter/greeter.c", "int more;");
    assert_eq!(project.compiled(), ["greeter"]);

    project.edit("recipe.toml", "1.0.0", "1.0.1");
    project.edit("patches/series.toml", "right", "proper");
    project.write("data/a.txt", "one");
    project.append(
        "recipe.toml",
        "[[source]]\nname = \"data\"\npath = \"data\"\ninstall = \"share/data\"",
    );
    assert_eq!(project.compiled(), [""; 0]);
    assert_eq!(project.read("stage/share/data/a.txt"), "one");

    let fresh = project.run("build recipe.toml --out stage --json --no-cache").json();
    assert_eq!(fresh["compiled"], serde_json::json!(["answer", "greeter"]));
}

#[test]
fn an_altered_cache_entry_is_compiled_again() {
    let project = Project::new();
    project.build().ok();
    let good = project.digest("stage/lib/libgreeter.so");
    project.sh("echo x >>\"$(echo cache/components-v1/*/out/lib/libgreeter.so)\"");
    assert_eq!(project.compiled(), ["greeter"]);
    assert_eq!(project.digest("stage/lib/libgreeter.so"), good);
}

#[test]
fn builds_that_share_a_cache_compile_once() {
    let project = Project::new();
    let start = |n| {
        project
            .command(&format!("build recipe.toml --json --out stage{n}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let running: Vec<_> = (0..4).map(start).collect();
    let reports =
        running.into_iter().map(|child| Ran::from(child.wait_with_output().unwrap()).json());
    assert_eq!(
        reports.map(|report| report["compiled"].as_array().unwrap().len()).sum::<usize>(),
        2
    );
}

#[test]
fn a_component_links_against_an_earlier_one_and_follows_its_changes() {
    let project = Project::new();
    project.append("greeter/greeter.c", "int answer(void); int relay(void) { return answer(); }");
    project.edit(
        "recipe.toml",
        "greeter.c']",
        "greeter.c \"$DEPS/answer/lib/libanswer.so.1\"']\nneeds = [\"answer\"]",
    );
    let manifest = project.json(project.release("dist"));
    assert_eq!(manifest["libraries"][1]["needs"][0], "lib/libanswer.so.1");
    project.edit("patches/0001-answer.patch", "42", "43");
    assert_eq!(project.compiled(), ["answer", "greeter"]);
}

#[test]
fn a_failed_step_shows_the_end_of_its_log_and_keeps_the_earlier_stage() {
    let project = Project::new();
    project.build().ok();
    project.only_step("seq -f 'line %g.' 100; echo state >left; exit 3", "");
    let failed = project.build().fails(&[
        "step 1 of `only` failed with exit code 3",
        "| line 100.",
        "--shell",
    ]);
    assert!(!failed.stderr.contains("line 1."));
    let log =
        failed.stderr.lines().find_map(|line| line.strip_prefix("The whole log is ")).unwrap();
    has(&project.read(log), &["line 1.\n"]);
    assert!(project.path("stage/lib/libanswer.so.1").exists());

    let mut command = project.command("build recipe.toml --out stage --shell");
    let mut shell = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    shell.stdin.take().unwrap().write_all(b"echo \"$PWD $OUT $(cat left)\"\n").unwrap();
    let ran = Ran::from(shell.wait_with_output().unwrap()).fails(&["Opening a shell"]);
    assert_eq!(ran.stdout, "/hrx-build/src /hrx-build/out state\n");
}

#[test]
fn a_step_that_reaches_for_the_network_is_told_where_inputs_belong() {
    let project = Project::new();
    let server = Server::files(project.path("greeter"));
    project.only_step(
        &format!(
            "python3 -c 'import urllib.request as r; r.urlopen(\"{}/greeter.c\")'",
            server.url
        ),
        "",
    );
    project.build().fails(&["reached for the network", "inputs belong in the recipe"]);
    assert_eq!(server.requests(), [""; 0]);
}

#[test]
fn outputs_must_exist_and_may_not_collide() {
    let project = Project::new();
    project.edit("recipe.toml", "[\"lib\"]", "[\"lib64/*\"]");
    project.build().fails(&[
        "`greeter` installed nothing that matches its output lib64/*",
        "holds lib/libgreeter.so",
    ]);
    project.only_step("mkdir -p \"$OUT/share/hrx\"; touch \"$OUT/share/hrx/sbom.cdx.json\"", "");
    project.build().fails(&["two parts of the recipe put something at share/hrx/sbom.cdx.json"]);
}

#[test]
fn a_directory_that_is_no_stage_is_left_alone() {
    let project = Project::new();
    project.write("stage/notes.txt", "mine");
    project.build().fails(&["is not a stage from an earlier build"]);
    assert_eq!(project.read("stage/notes.txt"), "mine");
}

#[test]
fn a_stage_that_the_user_has_added_to_is_left_alone() {
    let project = Project::new();
    project.build().ok();
    project.write("stage/lib/notes.txt", "mine");
    project.build().fails(&["holds lib/notes.txt, which no build put there"]);
    assert_eq!(project.read("stage/lib/notes.txt"), "mine");
    project.sh("rm stage/lib/notes.txt");
    project.build().ok();
}

#[test]
fn links_that_a_step_leaves_lead_nowhere_on_the_host() {
    let project = Project::new();
    project.write("outside/kept", "");
    let outside = project.path("outside").display().to_string();
    let swap =
        format!("cd ..; for name in tmp seeds deps; do rm -rf $name; ln -s {outside} $name; done");
    project.only_step(&format!("{swap}''', '''ls -A /tmp >\"$OUT/seen\"; touch /tmp/new"), "");
    project.build().ok();
    assert_eq!(project.read("stage/seen"), "");
    assert_eq!(project.sh("ls outside"), "kept");

    // After the patches, the times of all source files are reset from outside the sandbox.
    project.write(
        "greeter/patch",
        format!("#!/bin/sh\ncd ..; [ $# = 5 ] && mv src old && ln -s {outside} src; exit 0"),
    );
    project.sh("chmod +x greeter/patch; touch -d @5 outside/kept");
    project
        .only_step("true", "patches = \"patches\"\nenv = { PATH = \"/hrx-build/src:/usr/bin\" }");
    project.build().fails(&["cannot find", "/src"]);
    assert_eq!(project.sh("stat -c %Y outside/kept"), "5");
}

#[test]
fn a_local_source_may_publish_no_secret_key_and_no_link_to_the_host() {
    let project = Project::new();
    project.run("keygen --secret greeter/key --public greeter/key.pub --no-password").ok();
    project.build().fails(&["greeter/key is a secret key", "`exclude`"]);
    project.sh("rm greeter/key; printf 'word\\nword\\n' | minisign -G -f -s greeter/key -p greeter/key.pub");
    project.run("sources recipe.toml --out dist").fails(&["greeter/key is a secret key"]);
    project.edit("recipe.toml", "path = \"greeter\"", "path = \"greeter\"\nexclude = [\"key\"]");
    project.sh("ln -s \"$PWD/LICENSE\" greeter/link");
    let failed = project.build().fails(&["sources/greeter/link\" leaves the bundle", "`exclude`"]);
    assert!(!failed.stderr.contains(".partial"));
    project.sh("rm greeter/link");
    project.build().ok();
}

#[test]
fn a_local_source_leaves_out_stages_git_and_what_it_excludes() {
    let project = Project::new();
    project.only_step("find . -type f | sort >\"$OUT/seen\"", "");
    project.edit(
        "recipe.toml",
        "path = \"greeter\"",
        "path = \"greeter\"\nexclude = [\"*.o\", \"target\"]",
    );
    for name in [".git/HEAD", "a.o", "target/b", "deep/c.o"] {
        project.write(&format!("greeter/{name}"), "");
    }
    for _ in 0..2 {
        project.command("build recipe.toml --out greeter/stage").run().ok();
        assert_eq!(project.read("greeter/stage/seen"), "./deep/c.o\n./greeter.c\n");
    }
}

#[test]
fn a_pc_file_that_points_at_the_host_gets_a_warning() {
    let project = Project::new();
    project.only_step(
        "echo prefix=/usr >\"$OUT/a.pc\"; echo 'prefix=${pcfiledir}' >\"$OUT/b.pc\"",
        "",
    );
    assert!(!project.build().exits(0).says(&["a.pc points outside the bundle"]).mentions("b.pc"));
}
