//! Scratch directories, commands and fixtures that the end-to-end tests share.
//!
//! The tests run the binaries in the target directory. `ci/test` builds those, the portable stage
//! and the peer first.

mod command;
pub mod server;
mod world;

use std::env;
use std::path::{Path, PathBuf};

pub use command::{Ran, Run};
pub use world::{Release, World, noise};

/// The name that the `hrx pack` of hrx-rs gives its archive.
pub const PEER_ARCHIVE: &str = "hrx-linux-x86_64-gfx1151.tar.gz";

/// The root of the repository.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

/// A file that this workspace built, such as `hrx`, in the same profile as the running test.
pub fn built(name: &str) -> PathBuf {
    let program = env::current_exe().unwrap();
    let found =
        program.ancestors().skip(1).take(2).map(|dir| dir.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} has not been built: run `cargo build --workspace`"))
}

/// Something that `ci/test` puts at `path` under `target/`, or that `variable` names.
fn provided(variable: &str, path: &str) -> PathBuf {
    let path =
        env::var_os(variable).map_or_else(|| repository().join("target").join(path), PathBuf::from);
    assert!(path.exists(), "{} is missing: run `ci/test`, or set {variable}", path.display());
    path
}

/// The stage that `hrx-bundle build` made of the portable recipe.
pub fn portable_stage() -> PathBuf {
    provided("HRX_TEST_STAGE", "portable")
}

/// The `hrx` command of hrx-rs 0.12.0.
pub fn peer() -> PathBuf {
    provided("HRX_TEST_PEER", "peer/bin/hrx")
}

/// The user's own build cache, which has the toolchain and the portable recipe's components.
pub fn build_cache() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches =
        || variable("XDG_CACHE_HOME").unwrap_or_else(|| env::home_dir().unwrap().join(".cache"));
    let cache = variable("HRX_BUILD_DIR").unwrap_or_else(|| caches().join("hrx-bundle"));
    assert!(cache.join("images-v1").is_dir(), "the toolchain is not in {cache:?}: run `ci/test`");
    cache
}
