//! Recipes and locks, as people write and miswrite them.

use std::fs;

use hrx_test_support::{Run, repository};

use crate::fixture::{Ended, Project, RECIPE, has};

/// Building fails with `phrases` once `old` has become `new` in `file`.
#[track_caller]
fn refused(file: &str, old: &str, new: &str, phrases: &[&str]) {
    let project = Project::bare();
    project.edit(file, old, new);
    project.build().fails(phrases);
    assert!(!project.path("stage").exists());
}

#[test]
fn a_misspelt_word_gets_its_line_and_the_nearest_valid_one() {
    refused(
        "recipe.toml",
        "outputs",
        "ouputs",
        &["recipe.toml:24: unknown key `ouputs`", "did you mean `outputs`?"],
    );
    refused(
        "recipe.toml",
        "license-files",
        "licence_files",
        &["recipe.toml:6:", "did you mean `license-files`?"],
    );
    refused(
        "recipe.toml",
        "[[library]]",
        "[[Librarie]]",
        &["recipe.toml:32:", "did you mean `library`?"],
    );
    refused(
        "recipe.toml",
        "source = \"greeter\"",
        "source = \"greter\"",
        &["recipe.toml:28: unknown source `greter`", "`greeter`?"],
    );
    refused(
        "image.toml",
        "packages =",
        "pakages =",
        &["image.toml:5: unknown key", "did you mean `packages`?"],
    );
    refused(
        "patches/series.toml",
        "\"required\"",
        "\"Requird\"",
        &["series.toml:6: unknown value", "did you mean `required`?"],
    );
}

#[test]
fn a_recipe_that_breaks_a_rule_is_refused_at_the_line() {
    refused(
        "recipe.toml",
        "schema = 1",
        "schema = 2\nfuture = true",
        &["has schema 2", "upgrade hrx-bundle"],
    );
    refused("recipe.toml", "\"MIT\"", "\"MIT-ish\"", &["recipe.toml:5:", "SPDX"]);
    refused(
        "recipe.toml",
        "name = \"greeter\"",
        "name = \"answer\"",
        &["recipe.toml:16: the source `answer` stands twice"],
    );
    refused("recipe.toml", "path = \"answer\"", "", &["recipe.toml:12:", "exactly one of"]);
    refused(
        "recipe.toml",
        "path = \"answer\"",
        "url = \"http://127.0.0.1/a\"",
        &["states no `license`"],
    );
    refused(
        "recipe.toml",
        "outputs = [\"lib\"]",
        "outputs = []\nenv = { OUT = \"/\" }",
        &["`OUT` is set by hrx-bundle"],
    );
    refused(
        "recipe.toml",
        "patches = \"patches\"",
        "needs = [\"greeter\"]",
        &["`greeter` is not defined before it is used"],
    );
    refused(
        "patches/series.toml",
        "purpose",
        "# purpose",
        &["series.toml:3: missing key `purpose`"],
    );
    refused("recipe.toml", "\"1.0.0\"", "\"v1.0\"", &["recipe.toml:3:", "is not a SemVer version"]);
    refused(
        "recipe.toml",
        "image.toml",
        "imag.toml",
        &["imag.toml does not exist", "relative to its file"],
    );
    refused(
        "image.lock",
        "[[package]]",
        "<<<<<<< HEAD",
        &["image.lock:7:", "`hrx-bundle lock recipe.toml --update`"],
    );
    Project::bare()
        .run("build nothing.toml --out stage")
        .fails(&["no recipe at nothing.toml", "native, portable"]);
}

#[test]
fn names_that_could_act_in_a_command_or_a_path_are_refused() {
    for bad in ["../up", "--privileged", "a b", "$(touch x)", "a:/etc"] {
        refused(
            "recipe.toml",
            "\"tiny\"",
            &format!("{bad:?}"),
            &["recipe.toml:2:", "is not a name"],
        );
        refused("image.toml", "\"bash\"", &format!("{bad:?}"), &["is not a name"]);
    }
    refused("recipe.toml", "\"1.0.0\"", "\"1.0.0/../x\"", &["recipe.toml:3:"]);
    refused("recipe.toml", "[\"lib\"]", "[\"../../etc\"]", &["recipe.toml:30:", "relative path"]);
}

#[test]
fn free_text_stays_text() {
    let project = Project::new();
    let text = "-$(touch /hrx-build/out/ran) `id`; 'a' \"b\" | <c>";
    let file = "-a $(exit 7) 'b'.patch";
    fs::rename(project.path("patches/0001-answer.patch"), project.path("patches").join(file))
        .unwrap();
    project.edit("patches/series.toml", "0001-answer.patch", file);
    project.edit(
        "recipe.toml",
        "path = \"answer\"",
        &format!("path = \"answer\"\nversion = {text:?}"),
    );
    let step = "steps = ['printf %s \"$TEXT\" >\"$OUT/text\"', ";
    project.edit("recipe.toml", "steps = [", &format!("env = {{ TEXT = {text:?} }}\n{step}"));
    project.edit("recipe.toml", "[\"lib/libanswer.so.1\"]", "[\"*\"]");
    project.build().ok();
    assert_eq!(project.read("stage/text"), text);
    assert!(!project.path("stage/ran").exists());
    assert_eq!(project.json("stage/share/hrx/sbom.cdx.json")["components"][0]["version"], text);
    has(&project.run("notices recipe.toml").ok(), &[r#"\`id\`; 'a' "b" \| \<c\>"#]);
}

#[test]
fn files_saved_on_windows_give_the_same_bundle() {
    let project = Project::new();
    let expected = project.digest(project.release("unix"));
    let windows = |name| format!("\u{feff}{}", project.read(name).replace('\n', "\r\n"));
    for name in ["image.toml", "image.lock", "patches/series.toml"] {
        project.write(name, windows(name));
    }
    project.write(
        "recipe.toml",
        windows("recipe.toml").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_eq!(project.digest(project.release("windows")), expected);
}

#[test]
fn a_stale_lock_is_refused_with_the_command_that_refreshes_it() {
    let project = Project::bare();
    let source = |digit: &str| {
        format!(
            "{RECIPE}\n[[source]]\nname = \"more\"\npool = \"pool/a\"\nlicense = \"MIT\"\nsha256 = \"{}\"",
            digit.repeat(64)
        )
    };
    let run = |verb: &[&str]| project.command("").args(verb).arg("my recipe.toml").run();
    let refresh = "run `hrx-bundle lock 'my recipe.toml'`";

    project.write("my recipe.toml", source("A"));
    run(&["fetch"]).fails(&["my recipe.lock does not exist", refresh]);
    assert_eq!(run(&["lock"]).ok(), "my recipe.lock");
    assert_eq!(run(&["lock"]).ok(), "");

    project.append("my recipe.toml", "# Comments and local files are in no lock.");
    project.append("answer/answer.c", "/* edited */");
    run(&["lock", "--check"]).ok();

    project.write("my recipe.toml", source("b"));
    run(&["build", "--out", "stage"])
        .fails(&["is stale: the source `more` is new or has changed", refresh]);
    project.write("my recipe.toml", RECIPE);
    run(&["fetch"]).fails(&["the source `more` has left the recipe", refresh]);
    run(&["lock"]).ok();
    project.edit("image.toml", "\"bash\", ", "");
    run(&["lock", "--check"]).fails(&["image.lock is stale", refresh]);
}

#[test]
fn the_built_in_recipe_needs_no_checkout() {
    let project = Project::bare();
    project.run("lock portable --check").ok();
    let built_in = project.run("notices native portable").ok();
    assert_eq!(
        built_in,
        fs::read_to_string(repository().join("THIRD-PARTY.md")).unwrap().trim_end()
    );
}

#[test]
fn third_party_md_matches_the_recipes() {
    let project = Project::bare();
    let mut check = project.command(
        "notices manifests/native.toml manifests/portable.toml --out THIRD-PARTY.md --check",
    );
    check.current_dir(repository()).run().ok();

    project.run("notices recipe.toml --out NOTICES.md").ok();
    project.run("notices recipe.toml --out NOTICES.md --check").ok();
    project.edit("patches/series.toml", "required", "optional");
    project
        .run("notices recipe.toml --out NOTICES.md --check")
        .fails(&["run `hrx-bundle notices recipe.toml --out NOTICES.md`"]);
}

#[test]
fn the_manuals_recipe_builds() {
    let project = Project::new();
    let page = fs::read_to_string(repository().join("docs/recipes.md")).unwrap();
    project
        .write("recipe.toml", page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap());
    project.sh("mv greeter src; mv image.toml debian-12.toml; mv image.lock debian-12.lock");
    project.run("lock recipe.toml").ok();
    assert_eq!(project.json(project.release("dist"))["libraries"][0]["role"], "greeter");
}

#[test]
fn qualify_takes_no_stage_for_a_recipe() {
    let project = Project::new();
    project.build().ok();
    project.run("qualify stage").exits(2).says(&["no candidate", "BASELINE CANDIDATE"]);
    assert!(!project.path("qualification").exists());
}
