//! Pulls an OCI image's manifest and layers.
//!
//! No engine takes part, so the layers go into the input store like any other input, can be
//! carried offline, and serve bubblewrap too.

use std::io::Write;
use std::sync::Arc;

use hrx_install::fetch::Fetcher;
use hrx_install::fetch::registry::{Registry, server_of};
use hrx_install::settings::variable;
use hrx_install::{Digest, Settings};
use hrx_tools::terminal;
use serde::Deserialize;

use super::error::{Attempts, Failure, InputError};
use crate::recipe::format::Architecture;
use crate::recipe::image_name::Reference;
use crate::recipe::lock::{BasePin, Layer};
use crate::recipe::text::ImageName;

/// An index of images, or one image's manifest.
#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    manifests: Vec<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: Digest,
    size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
}

impl Reference<'_> {
    /// The server to ask: `HRX_REGISTRY_MIRROR`, or the registry itself.
    pub fn server(&self) -> String {
        match variable("HRX_REGISTRY_MIRROR") {
            Some(mirror) => mirror.trim_end_matches('/').to_owned(),
            None => server_of(self.registry),
        }
    }

    fn open(&self) -> hrx_install::Result<Arc<Registry>> {
        let official = self.registry == "docker.io" && !self.repository.contains('/');
        let repository = format!("{}{}", if official { "library/" } else { "" }, self.repository);
        Fetcher::new(&Settings::from_env()?, &terminal::reporter())
            .registry(&self.server(), &repository)
    }

    /// Copies a layer into `out`.
    pub(super) fn download(
        &self,
        layer: Digest,
        limit: u64,
        out: &mut dyn Write,
    ) -> Result<(), Failure> {
        Ok(hrx_install::fetch::download_blob(&self.open()?, layer, limit, out)?)
    }

    fn manifest(&self, expected: Option<Digest>) -> Result<(Digest, Manifest), Failure> {
        let (registry, by_digest) =
            (self.open()?, expected.map(|digest| format!("sha256:{digest}")));
        let bytes = registry.manifest(by_digest.as_deref().or(self.tag).unwrap_or_default())?;
        Ok((Digest::of(&bytes), registry.parse(&bytes)?))
    }
}

/// Finds an image's digest, and its layers for one architecture.
pub fn resolve(image: &ImageName, architecture: Architecture) -> Result<BasePin, InputError> {
    let reference = image.reference();
    let manifest = |digest| {
        reference.manifest(digest).map_err(|failure| InputError::Unavailable {
            name: image.to_string(),
            attempts: Attempts(vec![(super::without_login(&reference.server()), failure)]),
        })
    };
    let (digest, mut found) = manifest(reference.digest())?;
    let fits = |platform: &Platform| {
        platform.os == "linux" && platform.architecture == architecture.name()
    };
    if let Some(entry) =
        found.manifests.iter().find(|entry| entry.platform.as_ref().is_some_and(fits))
    {
        found = manifest(Some(entry.digest))?.1;
    }
    if found.layers.is_empty() {
        return Err(InputError::NoPlatform {
            image: image.to_string(),
            architecture: architecture.name(),
        });
    }
    Ok(BasePin {
        image: format!("{}@sha256:{digest}", reference.name())
            .try_into()
            .expect("a valid name with a digest is valid"),
        layers: found
            .layers
            .iter()
            .map(|layer| Layer { size: layer.size, sha256: layer.digest })
            .collect(),
    })
}
