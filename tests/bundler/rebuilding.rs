//! `rebuild`, the source archive, and `diff`.

use hrx_test_support::Run;
use serde_json::Value;

use crate::fixture::{Ended, Project, has};
use crate::inputs::serve_answer;
use crate::services::Server;

const MATCHES: &str = "tiny 1.0.0 matches byte for byte";

/// Each difference of a JSON report as `area name`.
fn differences(report: &Value) -> Vec<String> {
    let line = |found: &Value| {
        format!("{} {}", found["area"].as_str().unwrap(), found["name"].as_str().unwrap())
    };
    report["differences"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_release_is_rebuilt_from_what_is_inside_it() {
    let project = Project::new();
    project.build().ok();
    let manifest = project.run("pack stage --out dist --level 3").ok();
    project.sh("rm -r recipe.toml image.* patches answer greeter LICENSE stage");
    let rebuilt = project.run(&format!("rebuild {manifest} --out again")).exits(0);
    rebuilt.says(&[MATCHES, "Building answer", "Building greeter"]);
    project.sh("diff -r dist again");
    assert_eq!(project.run("diff dist again").ok(), "");
    project.run("rebuild dist --out dist/.").fails(&["would replace the release"]);
}

#[test]
fn the_source_archive_needs_no_network_no_cache_and_no_bundle() {
    let project = Project::new();
    let server = serve_answer(&project, "a.tar.gz");
    project.edit("recipe.toml", "path = \"greeter\"", "path = \"greeter\"\nembed = false");
    project.run("lock recipe.toml").ok();
    let manifest = project.release("dist");
    project.run("rebuild dist").fails(&["`greeter` is not inside the bundle", "--sources"]);
    project.run("rebuild dist --sources answer.tar").fails(&["answer.tar"]);
    project.run("rebuild dist --sources www/a.tar.gz").fails(&["is not a source archive"]);

    let archive = project.run("sources recipe.toml --out dist").ok();
    assert_eq!(
        project.digest(project.run("sources recipe.toml --out twice").ok()),
        project.digest(&archive)
    );
    project.sh("rm -r cache recipe.* image.* patches greeter dist/*.zst");
    server.requests();
    has(
        &project.command(&format!("rebuild {manifest}")).env("HRX_OFFLINE", "1").run().ok(),
        &[MATCHES],
    );
    assert_eq!(server.requests(), [""; 0]);
}

#[test]
fn one_changed_line_of_a_patch_is_traced_to_that_patch_and_that_library() {
    let project = Project::new();
    project.release("dist");
    project.edit("patches/0001-answer.patch", "42", "43");
    let rebuilt = project.run("rebuild dist --recipe recipe.toml --out changed").exits(1);
    rebuilt.says(&[
        "does not match",
        "~ patch answer/0001-answer.patch",
        "~ lib/libanswer.so.1: .text",
    ]);

    let found = differences(&project.run("diff dist changed --json").exits(1).json());
    let of = |area| found.iter().filter(|line| line.starts_with(area)).collect::<Vec<_>>();
    assert_eq!(of("input"), ["input patch answer/0001-answer.patch"]);
    assert_eq!(of("file lib"), ["file lib/libanswer.so.1"]);
    assert_eq!(
        of("section"),
        ["section lib/libanswer.so.1: .note.gnu.build-id", "section lib/libanswer.so.1: .text"]
    );
}

#[test]
fn a_library_that_the_recipe_did_not_make_is_caught() {
    let project = Project::new();
    project.build().ok();
    project.sh("echo more >>stage/lib/libgreeter.so");
    project.run("pack stage --out dist").ok();
    let report = project.run("rebuild dist --json").exits(1).json();
    assert_eq!(report["verdict"], "different");
    assert_eq!(differences(&report), ["file lib/libgreeter.so", "archive manifest", "archive tar"]);
}

#[test]
fn under_another_compressor_the_tar_is_compared() {
    let project = Project::new();
    let path = project.release("dist");
    // Other compressed bytes, as another version of zstd would give at that level.
    project.run("pack stage --out dist --level 1").ok();
    let mut manifest = project.json(&path);
    manifest["archive"]["compressor"]["level"] = 9.into();
    project.write(&path, manifest.to_string());
    project.run("rebuild dist").exits(1).says(&["does not match"]);

    manifest["archive"]["compressor"]["version"] = "1.4.0".into();
    project.write(&path, manifest.to_string());
    has(&project.run("rebuild dist").ok(), &["matches before compression", "packed by zstd 1.4.0"]);

    manifest["libraries"][0]["role"] = "other".into();
    project.write(&path, manifest.to_string());
    project.run("rebuild dist").exits(1).says(&["role  other -> answer"]);
}

#[test]
fn a_release_that_cannot_be_rebuilt_says_why() {
    let project = Project::bare();
    project.run("pack greeter --out dist --name plain --version 1.0.0").ok();
    project.run("rebuild dist").exits(3).says(&["no recipe to build it from"]);
    project.run("rebuild greeter").fails(&["greeter holds 0 releases"]);
    project.sh("echo >>dist/plain-1.0.0-$(uname -m)-linux.tar.zst");
    project.run("diff dist greeter").fails(&["is not the archive that its manifest names"]);
}

#[test]
fn diff_tells_files_modes_exports_and_host_needs() {
    let project = Project::new();
    let manifest = project.release("dist");
    assert_eq!(project.run(&format!("diff {manifest} stage")).ok(), "");

    project
        .write("greeter/greeter.c", "double exp(double); double grow(double x) { return exp(x); }");
    project.edit(
        "recipe.toml",
        "greeter.c']",
        "greeter.c -lm; ln -s libgreeter.so \"$OUT/lib/alias\"']",
    );
    project.edit("recipe.toml", "install -D", "install -m 644 -D");
    project.edit("recipe.toml", "\"libc.so.6\"", "\"libc.so.6\", \"libm.so.6\"");
    project.build().ok();
    project.run("diff dist stage").exits(1).says(&[
        "Inputs\n  ~ recipe ",
        "  ~ source greeter ",
        "Files\n  + lib/alias  a link to libgreeter.so\n",
        "Modes\n  ~ lib/libanswer.so.1  755 -> 644\n",
        "Exported symbols\n  - lib/libgreeter.so: greet\n  + lib/libgreeter.so: grow\n",
        "Host needs\n  ~ glibc  2.2.5 -> 2.29\n",
        "  + libm.so.6\n",
    ]);
}

#[test]
fn a_release_on_a_server_is_rebuilt_and_compared() {
    let project = Project::new();
    project.only_step("cp greeter.c \"$OUT\"", "");
    project.edit("recipe.toml", "1.0.0", " 1.0.0+a ");
    let manifest = project.release("dist");
    let server = Server::files(project.path(""));
    let url = format!("{}/{manifest}", server.url);
    has(&project.run(&format!("rebuild {url}")).ok(), &["matches byte for byte"]);
    assert_eq!(project.run(&format!("diff {} stage", url.replace(".json", ".tar.zst"))).ok(), "");
    let sources = format!("--sources {}/recipe.toml", server.url);
    project.run(&format!("rebuild {url} {sources}")).fails(&["cannot unpack http://"]);
    project.run(&format!("diff {url}.gone stage")).fails(&[".json.gone"]);
    assert_eq!(project.sh("find cache -name 'scratch-*'"), "");
}

#[test]
fn a_manifest_does_not_vouch_for_an_archive_that_holds_something_else() {
    let project = Project::new();
    project.only_step("cp greeter.c \"$OUT\"", "");
    let path = project.release("dist");
    let honest = project.json(&path);
    project.sh("cp -r stage altered; echo more >>altered/greeter.c");
    project.run("pack altered --out dist").ok();
    let mut manifest = project.json(&path);
    let rebuild = || project.run("rebuild dist --recipe recipe.toml");

    project.write(&path, honest.to_string());
    rebuild().fails(&["is not the archive that its manifest names"]);

    // The honest list of files, over the altered archive.
    manifest["entries"] = honest["entries"].clone();
    manifest["entries"][0]["size"] = (honest["entries"][0]["size"].as_u64().unwrap() + 5).into();
    project.write(&path, manifest.to_string());
    project.run("diff dist stage").fails(&["does not hold what its manifest says: greeter.c"]);

    // The honest tar's digest too, with another compressor as the excuse.
    manifest["archive"]["tar_sha256"] = honest["archive"]["tar_sha256"].clone();
    manifest["archive"]["compressor"]["version"] = "1.4.0".into();
    project.write(&path, manifest.to_string());
    rebuild().fails(&["does not hold what its manifest says: the tar"]);
}

#[test]
fn a_source_archive_is_never_completed_from_the_host_or_the_network() {
    let project = Project::new();
    let server = serve_answer(&project, "a.tar.gz");
    project.run("lock recipe.toml").ok();
    project.release("dist");
    project.sh("mkdir sources; cp -r stage/share sources; cp -a cache/inputs-v1 sources/inputs
        find sources/inputs -type f -delete");
    server.requests();
    project.run("rebuild dist --sources sources").fails(&["lacks the source `answer`"]);
    assert_eq!(server.requests(), [""; 0]);
    project.sh("ln -sf \"$PWD/recipe.lock\" sources/share/hrx/recipe");
    project.run("rebuild dist --sources sources").fails(&["recipe.lock leads out of the release"]);
}

#[test]
fn a_release_that_hrx_rs_packed_is_compared_too() {
    let project = Project::bare();
    project.sh("mkdir stage; cd stage; echo notice >NOTICE; cc -shared -fPIC -o libamdf.so ../answer/question.c
        cp libamdf.so libloomc.so; cp libamdf.so libhrx_fabric.so");
    let license = serde_json::json!({ "license": { "spdx": "MIT", "status": "confirmed" } });
    let notices = serde_json::json!({ "status": "complete", "components": { "x": license } });
    project.write("stage/THIRD-PARTY.json", notices.to_string());
    project.write("stage/provenance.json", r#"{"source": "test"}"#);
    let server = Server::files(project.path(""));
    let url = format!("https{}/elsewhere/hrx-linux-x86_64-gfx1151.tar.gz", &server.url[4..]);
    project.program(hrx_test_support::peer()).args(["pack", "stage", "dist", &url, "1"]).run().ok();
    project.sh("cc -shared -fPIC -o stage/libloomc.so greeter/greeter.c");
    for release in ["dist/bundle.json", &format!("{}/dist/bundle.json", server.url)] {
        project.run(&format!("diff {release} stage")).exits(1).says(&["+ libloomc.so: greet"]);
    }
}
