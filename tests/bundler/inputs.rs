//! Sources that are downloaded, and the store that keeps them.

use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;

use hrx_test_support::Run;
use rustix::process::{Pid, Signal, kill_process};

use crate::fixture::{Ended, Project, has};
use crate::services::Server;

/// Moves the `answer` source into an archive on a server.
pub fn serve_answer(project: &Project, file: &str) -> Server {
    project.sh(&format!(
        "mkdir -p www; echo terms >answer/COPYING; tar -caf www/{file} answer; rm -r answer"
    ));
    let server = Server::files(project.path("www"));
    project.edit(
        "recipe.toml",
        "path = \"answer\"",
        &format!("url = \"{}/{file}\"\nlicense = \"Zlib\"", server.url),
    );
    server
}

#[test]
fn every_kind_of_tar_file_gives_the_same_library() {
    let libraries = ["a.tar", "a.tar.gz", "a.tar.xz", "a.tar.bz2", "a.tar.zst"].map(|file| {
        let project = Project::new();
        let _server = serve_answer(&project, file);
        project.run("lock recipe.toml").ok();
        has(&project.read("recipe.lock"), &[&project.digest(format!("www/{file}")).to_string()]);
        project.build().ok();
        project.digest("stage/lib/libanswer.so.1")
    });
    assert!(libraries.iter().all(|digest| *digest == libraries[0]));
}

#[test]
fn an_input_with_the_wrong_digest_shows_both_and_is_not_kept() {
    let project = Project::new();
    let _server = serve_answer(&project, "a.tar");
    let (pinned, actual) = ("1".repeat(64), project.digest("www/a.tar").to_string());
    project.edit(
        "recipe.toml",
        "license = \"Zlib\"",
        &format!("license = \"Zlib\"\nsha256 = \"{pinned}\""),
    );
    project.run("lock recipe.toml").ok();
    project.run("fetch recipe.toml").fails(&[
        "the source `answer`",
        &format!("expected {pinned}"),
        &format!("actual   {actual}"),
    ]);
    assert_eq!(project.sh("find cache/inputs-v1 -type f"), "");
}

#[test]
fn a_damaged_input_is_never_built_from_and_fetch_replaces_it() {
    let project = Project::new();
    let server = serve_answer(&project, "a.tar");
    project.run("lock recipe.toml").ok();
    let digest = project.digest("www/a.tar").to_string();
    project.write(&format!("cache/inputs-v1/sha256/{digest}"), "bit rot");
    project.build().fails(&[
        "wrong digest in the input store",
        &digest,
        &hrx::Digest::of("bit rot").to_string(),
    ]);
    server.requests();
    project.run("fetch recipe.toml").ok();
    assert_eq!(server.requests(), ["/a.tar"]);
    project.build().ok();
}

#[test]
fn a_truncated_archive_or_a_page_in_its_place_is_named() {
    let project = Project::new();
    let _server = serve_answer(&project, "a.tar");
    project.sh("truncate -s 1030 www/a.tar");
    project.run("lock recipe.toml").ok();
    project.build().fails(&["cannot unpack the source `answer`"]);
    project.write("www/a.tar", "<html>Please log in.</html>");
    project.edit(
        "recipe.toml",
        "license = \"Zlib\"",
        &format!("license = \"Zlib\"\nsha256 = \"{}\"", project.digest("www/a.tar")),
    );
    project.run("lock recipe.toml").ok();
    project.build().fails(&["cannot unpack the source `answer`"]);
}

#[test]
fn an_archives_names_and_links_stay_inside_it() {
    let project = Project::new();
    project.only_step("ls -A >\"$OUT/seen\"", "");
    project.edit("recipe.toml", "path = \"greeter\"", "path = \"a.tar\"");
    project.sh("mkdir outside; touch outside/kept; ln -s \"$PWD/outside\" link
        tar -cf a.tar --transform 's|^LICENSE|link/new|' link LICENSE");
    project.build().ok();
    assert_eq!(project.sh("ls outside"), "kept");
    project.sh("tar -cPf a.tar greeter/../LICENSE");
    project.build().fails(&["greeter/../LICENSE: the name leads out of the archive"]);
    project.sh("ln LICENSE hard; tar -cPf a.tar --transform \"s|^LICENSE|$PWD/outside/kept|RS\" LICENSE hard");
    project.build().fails(&["hard: it is a hard link to a file that the archive lacks"]);
}

#[test]
fn a_carried_store_serves_a_machine_with_no_network() {
    let project = Project::new();
    let server = serve_answer(&project, "a.tar.gz");
    project.run("lock recipe.toml").ok();
    project.sh("cp -a cache/inputs-v1 usb; find usb -type f -delete");
    assert_eq!(project.run("fetch recipe.toml --store usb").ok(), "usb");
    project.sh("rm -r cache/inputs-v1");
    server.requests();

    let offline = |words| project.command(words).env("HRX_OFFLINE", "1").run();
    offline("build recipe.toml --out stage").fails(&[
        "is not in the input store",
        "hrx-bundle fetch",
        "--store",
    ]);
    offline("build recipe.toml --out stage --store usb").ok();
    assert_eq!(server.requests(), [""; 0]);
}

#[test]
fn cmakes_own_downloads_are_served_by_seeds() {
    let project = Project::new();
    project.sh("mkdir -p www dep; echo '#define A 40' >dep/a.h; tar -czf www/dep.tar.gz dep; echo '#define B 2' >www/b.h");
    // The image's own CMake is older than ROCm/hrx-system accepts.
    project.sh(&format!(
        "mkdir -p greeter/cmake/bin greeter/cmake/share/cmake-4.2; cd greeter/cmake; from='{}'
        cp \"$from/bin/cmake\" bin; cp -r \"$from\"/share/cmake-4.2/Modules share/cmake-4.2",
        hrx_loomc_sim::wheel::directory().join("cmake/data").display()
    ));
    let server = Server::files(project.path("www"));
    let url = &server.url;
    project.write(
        "greeter/CMakeLists.txt",
        format!(
            "cmake_minimum_required(VERSION 3.26)\nproject(seeded NONE)\ninclude(FetchContent)\n\
             FetchContent_Declare(dep URL {url}/dep.tar.gz URL_HASH SHA256={})\nFetchContent_MakeAvailable(dep)\n\
             file(DOWNLOAD {url}/b.h $ENV{{OUT}}/b.h EXPECTED_HASH SHA256={})\nfile(COPY ${{dep_SOURCE_DIR}}/a.h DESTINATION $ENV{{OUT}})\n",
            project.digest("www/dep.tar.gz"),
            project.digest("www/b.h"),
        ),
    );
    let source = |name, file| {
        format!(
            "[[source]]\nname = \"{name}\"\nurl = \"{url}/{file}\"\nlicense = \"MIT\"\nlicense-files = []\n"
        )
    };
    let sources = source("dep", "dep.tar.gz") + &source("header", "b.h");
    let build = |keys: &str| {
        project.only_step("cmake/bin/cmake -S . -B ../obj -G Ninja", &format!("{keys}\n{sources}"));
        project.run("lock recipe.toml").ok();
        project.build()
    };

    // FetchContent would try again for a minute before it gave up.
    let whole = project.read("greeter/CMakeLists.txt");
    project.edit("greeter/CMakeLists.txt", "FetchContent_MakeAvailable(dep)", "");
    build("").fails(&["inputs belong in the recipe"]);
    project.write("greeter/CMakeLists.txt", whole);
    build("rewrite-urls = [\"CMakeLists.txt\"]").fails(&["holds the URL of none of its seeds"]);
    server.requests();
    build("seeds = [\"dep\", \"header\"]\nrewrite-urls = [\"CMakeLists.txt\"]").ok();
    assert_eq!(
        project.read("stage/a.h") + &project.read("stage/b.h"),
        "#define A 40\n#define B 2\n"
    );
    assert_eq!(server.requests(), [""; 0]);
}

#[test]
fn ctrl_c_during_a_download_leaves_no_temporary_file() {
    let project = Project::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/a", silent.local_addr().unwrap());
    project.edit(
        "recipe.toml",
        "path = \"answer\"",
        &format!("url = \"{url}\"\nlicense = \"MIT\""),
    );
    let left = || project.sh("find cache -name '.partial-*' -o -name 'scratch-*'");
    for words in ["lock recipe.toml", &format!("diff {url} answer")] {
        let mut child = project.command(words).spawn().unwrap();
        let _connection = silent.accept().unwrap();
        assert_ne!(left(), "");
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::INT.as_raw()));
        assert_eq!(left(), "");
    }
}

#[test]
fn a_crate_comes_from_the_mirror_that_replaces_cargos_registry() {
    for settings in ["home/.cargo/config.toml", ".cargo/config.toml"] {
        let project = Project::bare();
        project.write("demo-1.0.0/Cargo.toml", "[package]\nname = \"demo\"\nversion = \"1.0.0\"\n");
        project.write("demo-1.0.0/src/lib.rs", "");
        project.sh("mkdir www; tar -czf www/demo demo-1.0.0");
        let (server, digest) = (Server::files(project.path("www")), project.digest("www/demo"));
        let entry = serde_json::json!({ "name": "demo", "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest });
        project.write("www/de/mo/demo", entry.to_string());
        project.write("www/config.json", format!("{{\"dl\": \"{}/{{crate}}\"}}", server.url));
        let mirror = format!("[source.mirror]\nregistry = \"sparse+{}/\"\n", server.url);
        project.write(settings, format!("[source.crates-io]\nreplace-with = \"mirror\"\n{mirror}"));
        project.edit(
            "recipe.toml",
            "path = \"answer\"",
            "crate = \"demo@1.0.0\"\nlicense = \"MIT\"",
        );
        let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap();
        let mut lock = project.command("lock recipe.toml");
        lock.env("PATH", format!("{}:/usr/bin:/bin", toolchain.display()));
        // Should cargo miss those settings, it still reaches no server but this one.
        lock.env("https_proxy", &server.url).ok();
        has(&project.read("recipe.lock"), &[&digest.to_string()]);
    }
}
