//! Building what the tests run.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;

use crate::{Run, repository};

/// Cargo in the repository, with these arguments.
pub fn cargo(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(words.split_whitespace()).current_dir(repository());
    // These describe the test's own package, and ring's build script reruns whenever they change.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// A file that this workspace builds, such as `hrx`, in the same profile as the running program.
///
/// Under `cargo test`, the first call brings them all up to date, because Cargo itself rebuilds
/// only the binaries of the package that is tested.
pub fn built(name: &str) -> PathBuf {
    static BUILD: Once = Once::new();
    let mut directory = env::current_exe().unwrap().parent().unwrap().to_owned();
    if directory.ends_with("deps") {
        directory.pop();
        if env::var_os("CARGO").is_some() {
            let profile = if directory.ends_with("release") { "release" } else { "dev" };
            // With `--examples`, features are resolved as for tests, so nothing compiles twice.
            let mut build = cargo("build --locked --workspace --bins --lib --examples --profile");
            BUILD.call_once(|| _ = build.arg(profile).ok());
        }
    }
    let path = directory.join(name);
    assert!(path.is_file(), "{} has not been built: run `cargo build --workspace`", path.display());
    path
}
