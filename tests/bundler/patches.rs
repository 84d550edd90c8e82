//! Patch series.

use crate::fixture::{ANSWER_C, Ended, PATCH, Project, SERIES, has};

#[test]
fn patches_apply_in_the_order_of_the_series_and_may_have_moved() {
    let project = Project::new();
    project.write("answer/answer.c", format!("\n\n\n{ANSWER_C}"));
    project.write("patches/0000-second.patch", PATCH.replace("42", "4343").replace("41", "42"));
    project.append(
        "patches/series.toml",
        &SERIES.replace("schema = 1", "").replace("0001-answer", "0000-second"),
    );
    project.edit("recipe.toml", "steps = [", "steps = ['grep -q 4343 answer.c', ");
    project.build().ok();
}

#[test]
fn a_hunk_that_needs_fuzz_is_named() {
    let project = Project::new();
    project.edit("answer/answer.c", "int question(void);", "int question();");
    project.sh("cd answer; patch --dry-run -p1 <../patches/0001-answer.patch | grep 'with fuzz'");
    project.build().fails(&["the patch 0001-answer.patch does not apply to `answer`: hunk 1 of answer.c fails at line 2", "no fuzz"]);
}

#[test]
fn a_patch_that_upstream_has_absorbed_is_reported_as_such() {
    let project = Project::new();
    project.edit("answer/answer.c", "41", "42");
    project.build().fails(&[
        "0001-answer.patch is already in the source of `answer`: upstream has absorbed it",
        "retired/",
    ]);
}

#[test]
fn a_patch_for_a_missing_file_or_with_no_diff_is_refused() {
    let project = Project::new();
    project.write("patches/0001-answer.patch", PATCH.replace("answer.c", "gone.c"));
    project.build().fails(&["the patch 0001-answer.patch does not apply", "gone.c"]);
    project.write("patches/0001-answer.patch", "Only words.\n");
    project.build().fails(&["the patch 0001-answer.patch does not apply", "garbage"]);
    project.write("patches/0001-answer.patch", "");
    project.build().fails(&["The file is empty", "as `git diff` writes it"]);
}

#[test]
fn patches_apply_however_they_were_saved() {
    let project = Project::new();
    project.only_step("cp answer.c \"$OUT\"", "patches = \"patches\"");
    let crlf = |text: &str| text.replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{}", crlf(PATCH));
    for (patch, source) in [
        (crlf(PATCH).into_bytes(), ANSWER_C.to_owned()),
        (format!("\u{feff}{PATCH}").into_bytes(), ANSWER_C.to_owned()),
        (utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(), ANSWER_C.to_owned()),
        (PATCH.trim_end().into(), ANSWER_C.to_owned()),
        (crlf(PATCH).into_bytes(), crlf(ANSWER_C)),
    ] {
        project.write("patches/0001-answer.patch", patch);
        project.write("greeter/answer.c", &source);
        project.build().ok();
        assert_eq!(project.read("stage/answer.c"), source.replace("41", "42"));
    }
    project.write("patches/0001-answer.patch", PATCH);
    project.build().fails(&["end their lines differently"]);
}

#[test]
fn a_patch_that_the_series_forgot_is_refused_until_it_retires() {
    let project = Project::new();
    project.write("patches/0002-new.patch", PATCH);
    project.build().fails(&["does not list 0002-new.patch"]);
    project.sh("mv patches/0002-new.patch patches/0002-NEW.DIFF");
    project.build().fails(&["does not list 0002-NEW.DIFF"]);
    project.sh("mkdir patches/retired; mv patches/0002-NEW.DIFF patches/retired");
    project.build().ok();
}

#[test]
fn a_patch_out_of_a_crate_is_pinned_credited_and_not_copied() {
    let project = Project::new();
    let digest = project.digest("patches/0001-answer.patch").to_string();
    project.sh("mkdir -p theirs-1.0.0/p home/.cargo/registry/cache/any; mv patches/0001-answer.patch theirs-1.0.0/p
        echo terms >theirs-1.0.0/LICENSE; tar -czf home/.cargo/registry/cache/any/theirs-1.0.0.crate theirs-1.0.0");
    project.append(
        "recipe.toml",
        "[[source]]\nname = \"theirs\"\ncrate = \"theirs@1.0.0\"\nlicense = \"MIT\"",
    );
    project.edit(
        "patches/series.toml",
        "\"0001-answer.patch\"",
        "\"p/0001-answer.patch\"\nfrom = \"theirs\"",
    );
    project.run("lock recipe.toml").fails(&["needs `sha256` and `credit`"]);

    let wrong = "0".repeat(64);
    project.append(
        "patches/series.toml",
        &format!("credit = \"their project\"\nsha256 = \"{wrong}\""),
    );
    project.run("lock recipe.toml").ok();
    project.build().fails(&["p/0001-answer.patch has the wrong digest", &wrong, &digest]);

    project.edit("patches/series.toml", &wrong, &digest);
    project.edit("recipe.toml", "steps = [", "steps = ['grep -q 42 answer.c', ");
    project.build().ok();
    assert_eq!(project.sh("grep -rl 'return 42' stage || true"), "");
    assert_eq!(project.read("stage/share/licenses/theirs/LICENSE"), "terms\n");
    has(
        &project.read("stage/share/hrx/provenance.intoto.json"),
        &[&digest, "pkg:cargo/theirs@1.0.0"],
    );
    has(&project.run("notices recipe.toml").ok(), &["| their project |"]);
}

#[test]
fn a_build_without_a_patch_carries_a_series_without_it() {
    let project = Project::new();
    project
        .run("build recipe.toml --out stage --without 7")
        .fails(&["`7` does not name", "0001-answer.patch"]);
    project.edit("recipe.toml", "steps = [", "steps = ['grep -q 41 answer.c', ");
    project.run("build recipe.toml --out stage --without 0001").ok();
    assert_eq!(project.sh("grep -rl 0001-answer stage || true"), "");
    project.run("pack stage --out dist").ok();
    project.run("rebuild dist").ok();
}

#[test]
fn a_patch_that_would_apply_only_in_part_is_refused() {
    let project = Project::new();
    for (rest, phrase) in [
        ("Binary files a/table.bin and b/table.bin differ\n", "table.bin"),
        ("diff --git a/logo.png b/logo.png\nGIT binary patch\nliteral 0\n", "logo.png"),
        ("+int forgotten;\n", "more lines than its @@ header counts"),
    ] {
        project.write("patches/0001-answer.patch", format!("{}{rest}", crate::fixture::PATCH));
        project.build().fails(&["0001-answer.patch would apply only in part", phrase]);
    }
}
