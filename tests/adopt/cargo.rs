//! Runs cargo from a test, reusing what the workspace has compiled.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hrx_test_support::repository;

/// Where these tests keep what cargo makes. It lasts, so that a second run compiles little.
pub fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("adopt").join(name)
}

/// Cargo in the repository. It shares the workspace's compiled crates, and leaves the workspace's
/// own programs, which other tests are running, as they are.
pub fn cargo(words: &str) -> Command {
    let mut command = hrx_test_support::cargo(words);
    command.env("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    command.env("CARGO_TARGET_DIR", scratch("target"));
    command
}

/// Makes `root` a workspace with this `Cargo.toml`, and with the repository's versions and
/// profiles, without which nothing could be reused.
pub fn workspace(root: &Path, manifest: &str) {
    let ours = read("Cargo.toml");
    let profiles = &ours[ours.find("[profile.").unwrap()..];
    fs::create_dir_all(root).unwrap();
    fs::write(root.join("Cargo.toml"), format!("{manifest}\n{profiles}")).unwrap();
    fs::write(root.join("Cargo.lock"), read("Cargo.lock")).unwrap();
}

/// The text of a file, by its path from the repository.
pub fn read(path: impl AsRef<Path>) -> String {
    let path = repository().join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
