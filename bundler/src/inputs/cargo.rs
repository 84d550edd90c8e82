//! Gets a `.crate` file through cargo, so that its registry, mirror and proxy settings apply.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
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

/// Copies the crate's archive into `out`.
pub fn download(name: &Crate, out: &mut dyn Write) -> Result<(), Failure> {
    if cached(name).is_none() {
        // `cargo info` downloads one crate and none of its dependencies. It runs away from any
        // workspace, whose own packages it would otherwise prefer.
        output_of("cargo", Command::new("cargo").args(["info", "--quiet", name]).current_dir("/"))?;
    }
    io::copy(&mut File::open(cached(name).ok_or(Failure::NotCached)?)?, out)?;
    Ok(())
}
