//! A private home, cache and key for one test.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hrx::{Bundle, Digest, Request, Settings};
use hrx_install::manifest::Manifest;

use crate::{Run, built, portable_stage};

/// A scratch directory that commands use as their home and working directory.
pub struct World {
    dir: tempfile::TempDir,
}

/// A signed release on disk.
#[derive(Clone, Debug)]
pub struct Release {
    /// The manifest's path.
    pub manifest: PathBuf,
}

/// `size` bytes that do not compress, and that differ for each `seed`.
pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut bytes = Vec::with_capacity(size + 8);
    while bytes.len() < size {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        bytes.extend_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(size);
    bytes
}

impl World {
    /// Makes the directory, with a key pair in `key.sec` and `key.pub`.
    #[expect(clippy::new_without_default, reason = "it has effects that `default` would hide")]
    pub fn new() -> Self {
        let world = Self { dir: tempfile::Builder::new().prefix("hrx-test-").tempdir().unwrap() };
        fs::set_permissions(world.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        world.keygen("key");
        world
    }

    /// A path inside the directory.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(relative).components().collect()
    }

    /// Writes a file, and the directories above it.
    pub fn write(&self, relative: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    /// A command whose environment holds nothing but `PATH` and this world's directories.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.path(""));
        command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()));
        command
            .env("HOME", self.path("home"))
            .env("HRX_CACHE_DIR", self.path("cache"))
            .env("HRX_SYSTEM_DIR", self.path("system"));
        command
    }

    /// `hrx` with `args`.
    pub fn hrx(&self, args: &[&str]) -> Command {
        let mut command = self.command(built("hrx"));
        command.args(args);
        command
    }

    /// `hrx-bundle` with `args`.
    pub fn bundler(&self, args: &[&str]) -> Command {
        let mut command = self.command(built("hrx-bundle"));
        command.args(args);
        command
    }

    /// Makes `NAME.sec` and `NAME.pub`, and gives the public key.
    pub fn keygen(&self, name: &str) -> hrx::PublicKey {
        let (secret, public) = (format!("{name}.sec"), format!("{name}.pub"));
        self.bundler(&["keygen", "--secret", &secret, "--public", &public, "--no-password"])
            .ok()
            .stdout
            .parse()
            .unwrap()
    }

    /// Signs `release` with `KEY.sec`.
    pub fn sign(&self, release: &Release, key: &str) {
        self.bundler(&["sign", release.location(), "--secret", &format!("{key}.sec")]).ok();
    }

    /// Packs `stage` into `dist/` with these flags, and signs it.
    pub fn publish(&self, stage: impl AsRef<Path>, flags: &[&str]) -> Release {
        let packed = self
            .bundler(&["pack", "--out"])
            .arg(self.path("dist"))
            .arg(stage.as_ref())
            .args(flags)
            .ok();
        let release = Release { manifest: packed.path() };
        self.sign(&release, "key");
        release
    }

    /// Settings that name this world's directories, for calls to the library.
    pub fn settings(&self) -> Settings {
        Settings::from_env()
            .unwrap()
            .with_cache_dir(self.path("cache"))
            .with_config_dir(self.path("home/.config/hrx"))
    }

    /// Installs `release` as this world's default, and opens it in this process.
    pub fn install(&self, release: &Release) -> Bundle {
        self.hrx(&["prepare", release.location(), "--key", "key.pub"]).ok();
        Request::new(&release.manifest).unwrap().settings(self.settings()).open().unwrap()
    }

    /// Packs, signs and installs the portable stage.
    pub fn install_portable(&self) -> Bundle {
        self.install(&self.publish(portable_stage(), &["--level", "1"]))
    }

    /// Puts into `stage/` the notices without which hrx-rs packs nothing.
    pub fn write_peer_notices(&self) {
        let licence = serde_json::json!({ "license": { "spdx": "MIT", "status": "confirmed" } });
        let licences = serde_json::json!({ "status": "complete", "components": { "x": licence } });
        self.write("stage/NOTICE", "notice");
        self.write("stage/provenance.json", r#"{"source": "test"}"#);
        self.write("stage/THIRD-PARTY.json", licences.to_string());
    }

    /// Has hrx-rs pack three empty libraries into `dist/`, and gives the digest of `bundle.json`.
    pub fn pack_with_peer(&self, url: &str) -> String {
        for name in ["libamdf.so", "libloomc.so", "libhrx_fabric.so"] {
            self.library(&format!("stage/{name}"), "int x;", &[]);
        }
        self.write_peer_notices();
        self.command(crate::peer()).args(["pack", "stage", "peer-out", url, "revision"]).ok();
        self.command("cp").args(["-rT", "peer-out", "dist"]).ok();
        Digest::of(fs::read(self.path("dist/bundle.json")).unwrap()).to_string()
    }

    /// Compiles the C `source` into the shared library `relative`, whose soname is its file name.
    pub fn library(&self, relative: &str, source: &str, flags: &[&str]) -> PathBuf {
        let (path, file) = (self.write(relative, ""), self.write("source.c", source));
        let soname = format!("-Wl,-soname,{}", path.file_name().unwrap().display());
        self.command("cc")
            .args(["-shared", "-fPIC", &soname, "-o"])
            .arg(&path)
            .arg(file)
            .args(flags)
            .ok();
        path
    }
}

impl Release {
    /// The manifest's path, as an argument.
    pub fn location(&self) -> &str {
        self.manifest.to_str().unwrap()
    }

    /// The manifest's file name.
    pub fn name(&self) -> &str {
        self.manifest.file_name().unwrap().to_str().unwrap()
    }

    /// The archive's path.
    pub fn archive(&self) -> PathBuf {
        self.manifest.with_extension("tar.zst")
    }

    /// The signature's path.
    pub fn signature(&self) -> PathBuf {
        self.manifest.with_extension("json.minisig")
    }

    /// The manifest's digest, as an argument.
    pub fn digest(&self) -> String {
        Digest::of(fs::read(&self.manifest).unwrap()).to_string()
    }

    /// The manifest.
    pub fn read(&self) -> Manifest {
        Manifest::parse(&fs::read(&self.manifest).unwrap(), self.location()).unwrap()
    }
}
