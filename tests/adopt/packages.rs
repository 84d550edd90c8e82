//! The packages that `cargo package` makes, and the archives that `ci/commands` makes.

use std::fs;
use std::process::Command;

use hrx_test_support::{Run, build_cache, built, portable_stage, repository};

use crate::cargo::{cargo, read, scratch, workspace};
use crate::publisher::Publisher;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PACKAGES: [&str; 5] = ["hrx-install", "hrx-exec", "hrx-tools", "hrx-runtime", "hrx-bundle"];

#[test]
fn the_packages_build_with_no_checkout_and_run_the_main_job() {
    cargo("package --locked --offline --no-verify --allow-dirty").ok();
    let root = scratch("packages");
    _ = fs::remove_dir_all(&root);
    let members = PACKAGES.map(|name| format!("{name}-{VERSION}"));
    let mut manifest =
        format!("[workspace]\nresolver = '3'\nmembers = {members:?}\n[patch.crates-io]\n");
    for name in PACKAGES {
        manifest += &format!("{name}.path = '{name}-{VERSION}'\n");
    }
    workspace(&root, &manifest);
    for package in &members {
        // With the package's own times, cargo would take changed files for old ones.
        let archive = scratch("target/package").join(format!("{package}.crate"));
        Command::new("tar").current_dir(&root).args(["--touch", "-xf"]).arg(archive).ok();
        for file in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] {
            assert_eq!(read(root.join(package).join(file)), read(file));
        }
    }
    assert_eq!(Command::new("find").arg(&root).args(["-type", "l"]).ok().stdout, "");
    for carried in ["container", "manifests", "patches", "tests/corpus"] {
        let packaged = root.join(format!("hrx-bundle-{VERSION}/data")).join(carried);
        Command::new("diff").arg("-r").arg(repository().join(carried)).arg(packaged).ok();
    }
    cargo("build --offline").current_dir(&root).ok();

    // A cached component is used only if all of its inputs are the ones that made the stage.
    let publisher = Publisher::new();
    let script = r#"PATH=$0:$PATH
        ln -s "$1" build-cache/
        hrx-bundle build portable --out stage
        diff -r stage "$2"
        hrx-bundle sign "$(hrx-bundle pack stage --out dist --level 1)" --secret key.sec
        hrx prepare dist --key key.pub
        hrx selftest --only matmul"#;
    let mut job = publisher.sh(script);
    job.arg(scratch("target/debug")).arg(build_cache().join("components-v1"));
    job.arg(portable_stage()).env("HRX_OFFLINE", "1").ok().says(&["matmul"]);
}

#[test]
fn each_commands_archive_has_completions_manual_pages_and_licences() {
    let publisher = Publisher::new();
    let mut script = Command::new(repository().join("ci/commands"));
    script
        .arg(publisher.world.path("dist"))
        .env("HRX_BIN_DIR", built("hrx").parent().unwrap())
        .ok();
    publisher.sh("cd dist; sha256sum --check SHA256SUMS").ok();
    for (program, start, command) in [("hrx", "pre", "prepare"), ("hrx-bundle", "keyg", "keygen")] {
        let script = format!(
            r#"mkdir {program}; cd {program}
            tar -xf ../dist/{program}-{VERSION}-*.tar.gz --strip-components 1
            bin/{program} --version
            man -M share/man {program}-{command}
            test -s share/zsh/site-functions/_{program} -a -s share/fish/vendor_completions.d/{program}.fish
            test -s share/licenses/{program}/LICENSE-MIT -a -s share/licenses/{program}/clap-4*/LICENSE-MIT
            . share/bash-completion/completions/{program}
            COMP_WORDS=({program} {start}) COMP_CWORD=1
            "$(complete -p {program} | grep -o '_hrx[^ ]*')" {program} {start} {program}
            echo "completed: ${{COMPREPLY[*]}}""#
        );
        let completed = format!("completed: {command}\n");
        publisher.sh(&script).ok().says(&[VERSION, "SYNOPSIS", "Example", &completed]);
    }
}
