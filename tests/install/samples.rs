//! Releases to test with, honest and forged, and a look into the cache.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use hrx::Digest;
use hrx_test_support::{Release, Run, World, built, noise};
use serde_json::{Value, json};

pub const KIB: usize = 1 << 10;

pub trait Samples {
    /// `demo VERSION`, with a file of noise for each name, seed and size.
    fn data(&self, version: &str, files: &[(&str, u64, usize)]) -> Release;
    /// `demo VERSION`: a small file, and one of 100 KiB that differs between versions.
    fn small(&self, version: &str) -> Release;
    /// `demo 1.0.0`: `libtop.so`, whose `top()` gives 42 by calling into `libbase.so.1`.
    fn libraries(&self) -> Release;
    /// `demo VERSION` in `out/`, unsigned: a file of 300 KiB with the version in its middle.
    fn packed(&self, version: &str) -> Release;
    /// `hrx-bundle publish` of that release to `site`, signed with `KEY.sec`.
    fn publish_to(&self, site: &str, version: &str, key: &str) -> Command;
    /// `hrx prepare LOCATION --key key.pub`.
    fn prepare(&self, location: &str) -> Command;
    /// `hrx` with `args`, run by `wrapper`.
    fn wrapped(&self, wrapper: &[&str], args: &[&str]) -> Command;
    /// A shell script that is root over its own mounts, with `hrx` in `PATH`.
    fn with_mounts(&self, script: &str) -> Command;
    /// `hrx` with `args` as the user `uid`, who is also in the group 5000.
    fn as_user(&self, uid: u32, args: &[&str]) -> Command;
    /// Changes the manifest's JSON, and signs the result.
    fn edit(&self, release: &Release, change: impl FnOnce(&mut Value));
    /// Changes the tar, and signs a manifest that has the right digests for it.
    fn retar(&self, release: &Release, change: impl FnOnce(&mut Vec<u8>));
    /// The names in a directory, sorted. A missing one has none.
    fn names(&self, dir: &str) -> Vec<String>;
    /// Asserts that the cache holds these bundles, and no install in progress.
    fn holds_only(&self, releases: &[&Release]);
}

impl Samples for World {
    fn data(&self, version: &str, files: &[(&str, u64, usize)]) -> Release {
        _ = fs::remove_dir_all(self.path("stage"));
        for (name, seed, size) in files {
            self.write(format!("stage/{name}"), noise(*seed, *size));
        }
        self.publish("stage", &["--name", "demo", "--version", version, "--level", "1"])
    }

    fn small(&self, version: &str) -> Release {
        let seed = version.bytes().fold(0, |seed, byte| seed * 31 + u64::from(byte));
        self.data(version, &[("a/small", 1, 100), ("large", seed, 100 * KIB)])
    }

    fn libraries(&self) -> Release {
        let base = self.library("stage/lib/libbase.so.1", "int base(void) { return 40; }", &[]);
        let top = "int base(void); int top(void) { return base() + 2; }";
        self.library("stage/lib/libtop.so", top, &[base.to_str().unwrap()]);
        symlink("libbase.so.1", self.path("stage/lib/libbase.so")).unwrap();
        self.publish("stage", &["--name", "demo", "--version", "1.0.0"])
    }

    fn packed(&self, version: &str) -> Release {
        let stage = format!("stage-{version}");
        self.write(
            format!("{stage}/data"),
            [noise(1, 150 * KIB), version.into(), noise(2, 150 * KIB)].concat(),
        );
        self.write(format!("{stage}/version"), version);
        let flags = [
            "pack",
            &stage,
            "--out",
            "out",
            "--name",
            "demo",
            "--version",
            version,
            "--level",
            "1",
        ];
        Release { manifest: self.path(self.bundler(&flags).ok().path()) }
    }

    fn publish_to(&self, site: &str, version: &str, key: &str) -> Command {
        self.bundler(&[
            "publish",
            self.packed(version).location(),
            "--to",
            site,
            "--secret",
            &format!("{key}.sec"),
        ])
    }

    fn prepare(&self, location: &str) -> Command {
        self.hrx(&["prepare", location, "--key", "key.pub"])
    }

    fn wrapped(&self, wrapper: &[&str], args: &[&str]) -> Command {
        let mut command = self.command(wrapper[0]);
        command.args(&wrapper[1..]).arg(built("hrx")).args(args);
        command
    }

    fn with_mounts(&self, script: &str) -> Command {
        let mut command = self.command("unshare");
        let script = format!("PATH=$1:$PATH; {script}");
        command.args(["--map-root-user", "--mount", "sh", "-euc", &script, "sh"]);
        command.arg(built("hrx").parent().unwrap());
        command
    }

    fn as_user(&self, uid: u32, args: &[&str]) -> Command {
        // The target directory may lie where other users cannot look.
        if !self.path("hrx").exists() {
            self.command("cp").arg(built("hrx")).arg("hrx").ok();
        }
        let mut command = self.command("setpriv");
        command.args([format!("--reuid={uid}"), format!("--regid={uid}")]);
        command.args(["--groups=5000", "./hrx"]).args(args);
        command
    }

    fn edit(&self, release: &Release, change: impl FnOnce(&mut Value)) {
        let mut manifest = serde_json::from_slice(&fs::read(&release.manifest).unwrap()).unwrap();
        change(&mut manifest);
        fs::write(&release.manifest, manifest.to_string()).unwrap();
        minisign(self, release);
    }

    fn retar(&self, release: &Release, change: impl FnOnce(&mut Vec<u8>)) {
        let mut tar = zstd::decode_all(&fs::read(release.archive()).unwrap()[..]).unwrap();
        change(&mut tar);
        let packed = zstd::bulk::compress(&tar, 1).unwrap();
        fs::write(release.archive(), &packed).unwrap();
        let frame =
            json!({ "size": packed.len(), "tar_size": tar.len(), "sha256": Digest::of(&packed) });
        self.edit(release, |manifest| {
            let archive = &mut manifest["archive"];
            ["size", "tar_size", "sha256"].iter().for_each(|key| archive[key] = frame[key].clone());
            archive["tar_sha256"] = json!(Digest::of(&tar));
            archive["frames"] = json!([frame]);
        });
    }

    fn names(&self, dir: &str) -> Vec<String> {
        let children = fs::read_dir(self.path(dir)).into_iter().flatten();
        let mut names: Vec<String> =
            children.map(|child| child.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[track_caller]
    fn holds_only(&self, releases: &[&Release]) {
        let mut digests: Vec<String> = releases.iter().map(|release| release.digest()).collect();
        digests.sort();
        assert_eq!(self.names("cache/bundles-v1"), digests);
        let work = self.names("cache/work-v1");
        assert!(work.iter().all(|name| name.ends_with(".part")), "{work:?}");
    }
}

/// Signs with the reference tool, which signs anything.
pub fn minisign(world: &World, release: &Release) {
    world.command("minisign").args(["-S", "-s", "key.sec", "-m", release.location()]).ok();
}

pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// Changes the byte at `offset` of a file, even a read-only one.
pub fn flip(path: impl AsRef<Path>, offset: usize) {
    let (mut bytes, mode) = (fs::read(&path).unwrap(), fs::metadata(&path).unwrap().permissions());
    bytes[offset] ^= 1;
    chmod(&path, 0o644);
    fs::write(&path, bytes).unwrap();
    fs::set_permissions(&path, mode).unwrap();
}

/// Every file below `dir`.
pub fn files_below(dir: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(dir).into_iter().flatten().map(|child| child.unwrap().path());
    children.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}
