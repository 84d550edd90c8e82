//! Scratch directories, commands and fixtures that the end-to-end tests share.
//!
//! A suite builds the workspace's binaries before it runs one. `ci/test` provides the rest: the
//! portable stage and the peer.

mod cargo;
mod command;
pub mod server;
mod world;

use std::env;
use std::path::{Path, PathBuf};

pub use cargo::{built, cargo};
pub use command::{Ran, Run};
pub use world::{Release, World, noise};

/// The name that the `hrx pack` of hrx-rs gives its archive.
pub const PEER_ARCHIVE: &str = "hrx-linux-x86_64-gfx1151.tar.gz";

/// The root of the repository.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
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

/// A file or directory that `ci/samples` has fetched.
pub fn sample(path: &str) -> PathBuf {
    provided("HRX_TEST_SAMPLES", "samples").join(path)
}

/// Where `ci/mesa` has put drivers and SPIR-V tools that know cooperative matrices.
pub fn mesa() -> PathBuf {
    provided("HRX_TEST_MESA", "mesa")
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
