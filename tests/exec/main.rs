//! Compiling and running kernels through the portable bundle, on lavapipe.

#![allow(unsafe_code, reason = "launching a kernel is unsafe")]

mod cache;
mod compiler;
mod corpus;
mod faults;
mod features;
mod kernels;
mod layouts;
mod limits;
mod load;
mod matrix;
mod processes;
mod shell;
mod validation;

use std::fs;
use std::path::PathBuf;

use hrx::Bundle;
use hrx::exec::{Artifact, Compiler, Device, KernelCache, Request, Result, Selector, Source};
use hrx_test_support::World;

/// The oldest target that any usable device has.
const TARGET: &str = "vulkan1.2";

/// A world with the portable bundle installed, and the corpus's files in its working directory.
struct Lab {
    world: World,
    bundle: Bundle,
}

impl Lab {
    fn new() -> Self {
        let world = World::new();
        let bundle = world.install_portable();
        let lab = Self { world, bundle };
        for file in lab.files(lab.bundle.path().join("share/corpus")) {
            lab.world.write(file.file_name().unwrap(), fs::read(&file).unwrap());
        }
        lab
    }

    fn files(&self, directory: impl Into<PathBuf>) -> Vec<PathBuf> {
        let files = fs::read_dir(self.world.path(directory.into())).unwrap();
        files.map(|file| file.unwrap().path()).collect()
    }

    /// `hrx` with these words.
    fn hrx(&self, words: &str) -> std::process::Command {
        self.world.hrx(&Vec::from_iter(words.split(' ')))
    }

    fn compiler(&self) -> Compiler {
        let library = self.bundle.library("compiler").unwrap();
        Compiler::from_library(&library, KernelCache::none()).unwrap()
    }

    fn compile(&self, body: &str) -> Result<Artifact> {
        self.compiler().compile(&request(body))
    }

    fn device(&self) -> Device {
        Device::open(&self.bundle, Selector::Cpu).unwrap()
    }
}

/// A request for `k.comp`, whose second line starts `body`.
fn request(body: &str) -> Request {
    Request::new(Source::new("k.comp", format!("#version 460\n{body}")), TARGET)
}
