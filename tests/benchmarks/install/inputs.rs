//! Stages of real libraries from the Rust toolchain, under the names that hrx-rs insists on.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use hrx_test_support::{Run, World};

#[derive(Clone, Copy)]
pub enum Size {
    /// `libstd` three times. No compressor here sees from one file into the next.
    Small,
    /// `librustc_driver`, and `libstd` twice.
    Large,
}

impl Size {
    pub const ALL: [Self; 2] = [Self::Small, Self::Large];

    pub fn rounds(self) -> usize {
        match self {
            Self::Small => 31,
            Self::Large => 11,
        }
    }

    /// Fills `stage/`, and gives the libraries' size.
    pub fn stage(self, world: &World) -> u64 {
        let std = library("target-libdir", "", "libstd-");
        let compiler = match self {
            Self::Small => std.clone(),
            Self::Large => compiler_library(),
        };
        world.write_peer_notices();
        let libraries =
            [(&std, "libamdf.so"), (&std, "libhrx_fabric.so"), (&compiler, "libloomc.so")];
        libraries
            .map(|(from, name)| fs::copy(from, world.path("stage").join(name)).unwrap())
            .iter()
            .sum()
    }
}

pub fn compiler_library() -> PathBuf {
    library("sysroot", "lib", "librustc_driver-")
}

fn library(print: &str, below: &str, prefix: &str) -> PathBuf {
    let dir = Command::new("rustc").args(["--print", print]).ok().path().join(below);
    let mut names =
        fs::read_dir(&dir).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    dir.join(names.find(|name| name.starts_with(prefix) && name.ends_with(".so")).expect(prefix))
}
