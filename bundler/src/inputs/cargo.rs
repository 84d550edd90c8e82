//! Gets a `.crate` file through cargo, so that its registry, mirror and proxy settings apply.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::error::Failure;
use super::output_of;
use crate::recipe::text::Crate;

fn cached(name: &Crate) -> Option<PathBuf> {
    let home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))?;
    let registries = fs::read_dir(home.join("registry/cache")).ok()?;
    registries
        .flatten()
        .map(|registry| registry.path().join(name.file_name()))
        .find(|path| path.is_file())
}

/// The files of settings that cargo would read in this directory, the nearest last.
fn settings() -> Vec<PathBuf> {
    let here = env::current_dir().unwrap_or_default();
    let file = |directory: &Path| {
        let names = [".cargo/config", ".cargo/config.toml"];
        names.into_iter().map(|name| directory.join(name)).find(|path| path.is_file())
    };
    let mut files: Vec<_> = here.ancestors().filter_map(file).collect();
    files.reverse();
    files
}

/// Copies the crate's archive into `out`.
pub fn download(name: &Crate, out: &mut dyn Write) -> Result<(), Failure> {
    if cached(name).is_none() {
        // `cargo info` downloads one crate and none of its dependencies. It runs away from any
        // workspace, whose own packages it would otherwise prefer. Where a mirror replaces the
        // registry, it wants to be told which is meant, and then asks the mirror.
        let mut cargo = Command::new("cargo");
        cargo.args(["info", "--quiet", "--registry", "crates-io", name]).current_dir("/");
        for file in settings() {
            cargo.arg("--config").arg(file);
        }
        output_of("cargo", &mut cargo)?;
    }
    io::copy(&mut File::open(cached(name).ok_or(Failure::NotCached)?)?, out)?;
    Ok(())
}
