//! Everything that a build downloads: how it is pinned, fetched and stored.
//!
//! This is the only part of a build that uses the network.

mod apt;
mod builtin;
mod cargo;
mod error;
mod fetch;
pub mod image;
mod mirrors;
mod pin;
mod registry;
pub mod sources;
mod store;

use std::process::{Command, Stdio};

use hrx_install::Digest;
pub use hrx_install::location::redact as without_login;

pub use self::builtin::open_recipe;
use self::error::Failure;
pub use self::fetch::Fetcher;
pub use self::pin::{pin, require_network};
use crate::disk::store::Store;
use crate::recipe::Locked;
use crate::recipe::format::Address;
use crate::recipe::lock::BasePin;
use crate::recipe::text::{ImageName, Name};

/// One pinned download.
pub struct Input {
    /// What messages call it.
    pub name: String,
    /// Its digest.
    pub sha256: Digest,
    size: Option<u64>,
    origin: Origin,
}

enum Origin {
    Address(Address),
    Layer(ImageName, Digest),
}

/// The layers of a base image, lowest first.
pub fn layers(base: Option<&BasePin>) -> Vec<Input> {
    let Some(base) = base else { return Vec::new() };
    let layers = base.layers.iter().enumerate().map(|(index, layer)| Input {
        name: format!("layer {} of {}", index + 1, base.image),
        sha256: layer.sha256,
        size: Some(layer.size),
        origin: Origin::Layer(base.image.clone(), layer.sha256),
    });
    layers.collect()
}

impl Locked {
    /// The download of a source that is not local.
    pub fn source_input(&self, name: &Name) -> Input {
        let pin = &self.lock.sources[name];
        Input {
            name: format!("the source `{name}`"),
            sha256: pin.sha256,
            size: None,
            origin: Origin::Address(pin.address.clone()),
        }
    }

    /// The toolchain's packages.
    pub fn package_inputs(&self) -> Vec<Input> {
        let packages = self.image_lock.packages.iter().map(|package| Input {
            name: format!("the package {} {}", package.name, package.version),
            sha256: package.sha256,
            size: Some(package.size),
            origin: Origin::Address(Address::Pool(package.pool.clone())),
        });
        packages.collect()
    }

    /// Every download.
    pub fn inputs(&self) -> Vec<Input> {
        let sources = self.lock.sources.keys().map(|name| self.source_input(name));
        sources.chain(layers(self.image_lock.base.as_ref())).chain(self.package_inputs()).collect()
    }

    /// Downloads the inputs that `wanted` accepts, and returns how many those were.
    pub fn fetch(&self, store: &Store, wanted: impl Fn(&Input) -> bool) -> crate::Result<usize> {
        let inputs = self.inputs();
        let wanted: Vec<_> = inputs.iter().filter(|input| wanted(input)).collect();
        let count = wanted.len();
        Fetcher::new(store, &self.project.image, &self.image_lock.snapshot).fetch_all(wanted)?;
        Ok(count)
    }
}

/// Runs a program of the host's, and returns what it printed.
fn output_of(program: &'static str, command: &mut Command) -> Result<String, Failure> {
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output()?;
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    if output.status.success() {
        return Ok(stdout.into_owned());
    }
    let lines = stdout
        .lines()
        .chain(stderr.lines())
        .filter(|line| !line.is_empty() && !line.starts_with("W: Download is performed"));
    let redact = |line: &str| line.split(' ').map(without_login).collect::<Vec<_>>().join(" ");
    Err(Failure::Program { program, output: lines.map(redact).collect::<Vec<_>>().join("\n    ") })
}
