//! `hrx-bundle edit`, with the host's git.

use hrx_test_support::{build_cache, repository};

use crate::fixture::{Ended, PATCH, Project, SERIES, has};

/// Runs a script in the work tree, as a user whose git is set up.
fn in_work(project: &Project, script: &str) -> String {
    project.write(
        "home/.gitconfig",
        "[user]\nname = test\nemail = test@localhost\n[core]\neditor = true\n",
    );
    project.sh(&format!("cd work; {script}"))
}

/// Makes the `answer` source one of the versions of cJSON that `ci/test` fetched from Debian.
fn use_cjson(project: &Project, name: &str) {
    let lock = std::fs::read_to_string(repository().join("tests/adopt/libraries.lock")).unwrap();
    let lock: toml::Table = lock.parse().unwrap();
    let store =
        std::env::var_os("HRX_INPUT_STORE").map_or(build_cache().join("inputs-v1"), Into::into);
    let file = store.join("sha256").join(lock["source"][name]["sha256"].as_str().unwrap());
    project.write("cjson.tar.gz", std::fs::read(file).expect("run `ci/test`"));
}

#[test]
fn a_patched_cjson_moves_from_bookworms_version_to_trixies() {
    let project = Project::new();
    let step = r#"mkdir "$OUT/lib"; cc -shared -fPIC -o "$OUT/lib/libcjson.so" cJSON.c; cp cJSON.h "$OUT""#;
    project.only_step(step, "patches = \"series\"");
    project.edit("recipe.toml", "path = \"greeter\"", "path = \"cjson.tar.gz\"");
    project.write("series/series.toml", "# Ours.\nschema = 1\n");
    let edit = |words: &str| project.run(&format!("edit recipe.toml only {words}"));

    use_cjson(&project, "cjson");
    edit("--out work").ok();
    in_work(
        &project,
        "change() { sed -i \"$3\" $2; git commit -qam \"$1\"; }
        change 'Nest less deeply' cJSON.h 's/NESTING_LIMIT 1000/NESTING_LIMIT 64/'
        change 'Mark the version' cJSON.h 's|VERSION_PATCH 15|& /* ours */|'
        change 'Refuse a null item' cJSON.c '/cJSON_InsertItemInArray/,/^}/s/if (which < 0)/if (which < 0 || newitem == NULL)/'
        change 'Add a vendor' cJSON.h 's|^/. project version ./|#define CJSON_VENDOR 1\\n\\n&|'",
    );
    assert_eq!(edit("--export work").ok().lines().count(), 4);
    assert_eq!(edit("--export work").ok(), "", "a second export changes nothing");
    project.build().ok();
    let first = project.read("series/0001-nest-less-deeply.patch");

    use_cjson(&project, "cjson-next");
    project.build().fails(&["0002-mark-the-version.patch does not apply", "hrx-bundle edit"]);
    edit("--export work").fails(&["source has changed"]);
    project.sh("rm -rf work");
    edit("--out work").fails(&[
        "0002-mark-the-version.patch conflicts",
        "in cJSON.h",
        "--continue",
    ]);
    has(
        &project.read("work/cJSON.h"),
        &["<<<<<<<", "VERSION_PATCH 18\n=======", "15 /* ours */\n>>>>>>>"],
    );
    edit("--export work").fails(&["a rebase is under way"]);
    in_work(
        &project,
        "sed -i '/^<<<<<<</,/^=======/d; /^>>>>>>>/d; s/PATCH 15/PATCH 18/' cJSON.h
        git add cJSON.h; git rebase --continue",
    );
    edit("--export work").ok();
    project.build().ok();
    has(&project.read("stage/cJSON.h"), &["LIMIT 64", "PATCH 18 /* ours */", "CJSON_VENDOR"]);
    assert_eq!(project.read("stage/cJSON.h"), project.read("work/cJSON.h"));
    assert_eq!(project.read("series/0001-nest-less-deeply.patch"), first);
    has(&project.read("series/retired/series.toml"), &["0003-refuse-a-null-item.patch"]);
    has(&project.read("series/series.toml"), &["# Ours.\n", "0004-add-a-vendor.patch"]);
}

#[test]
fn an_export_keeps_what_the_series_says_and_refuses_unfinished_work() {
    let project = Project::new();
    project.write(
        "patches/0001-answer.patch",
        format!("Why it is 42.\n\n{PATCH}").replace('\n', "\r\n"),
    );
    project.edit("answer/answer.c", "must not show", "may not show");
    project.edit("answer/answer.c", "const char", "char const");
    project.write("answer/.gitignore", "*.c\n");
    let edit = |words: &str| project.run(&format!("edit recipe.toml answer {words}"));
    project.run("edit recipe.toml other --out work").fails(&["choose from answer, greeter"]);
    edit("--out patches").fails(&["not empty"]);
    edit("--out work").ok();
    assert_eq!(in_work(&project, "git log --format=%s"), "Give the right answer.\nImport answer");

    in_work(&project, "printf '\\0' >table.bin");
    edit("--export work").fails(&["not committed"]);
    in_work(&project, "git add .; git commit -qm 'Add a table'");
    edit("--export work").fails(&["table.bin"]);
    in_work(&project, "git reset -q --hard HEAD^");
    assert_eq!(edit("--export work").ok(), "./patches/0001-answer.patch");
    has(&project.read("patches/0001-answer.patch"), &["Why it is 42.", " char const"]);
    assert_eq!(project.read("patches/series.toml"), SERIES);
    project.build().ok();

    project.sh("rm -rf work; sed -i s/41/42/ answer/answer.c");
    edit("--out work").says(&["0001-answer.patch is already in the source"]).ok();
}

#[test]
fn lines_that_upstream_has_added_too_are_not_added_twice() {
    let project = Project::new();
    let file = |first: &str, added: &str| {
        format!(
            "{first}\nvoid reset(void) {{\n    int count;\n\n{added}    buffer = next;\n    width = 0;\n    height = 0;\n}}\n"
        )
    };
    project.write("answer/answer.c", file("", ""));
    project.write("new/answer.c", file("", "    if (buffer)\n        free(buffer);\n\n"));
    project.sh("diff -u answer/answer.c new/answer.c >patches/0001-answer.patch || true");
    let edit = || project.run("edit recipe.toml answer --out work");

    project.sh("cp new/answer.c answer");
    edit().says(&["already in the source"]).ok();
    project.sh("rm -rf work");
    project.write(
        "answer/answer.c",
        file("/* 2.0 */", "    if (buffer != NULL)\n        release(buffer);\n\n"),
    );
    edit().fails(&["conflicts with this source"]);
}
