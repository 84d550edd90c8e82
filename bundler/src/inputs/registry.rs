//! Pulls an OCI image's manifest and layers.
//!
//! No engine takes part, so the layers go into the input store like any other input, can be
//! carried offline, and serve bubblewrap too.

use std::io::Write;
use std::time::Duration;

use hrx::Digest;
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;

use super::error::{Attempts, Failure, InputError};
use crate::recipe::format::Architecture;
use crate::recipe::lock::{BasePin, Layer};
use crate::recipe::text::ImageName;

const MAX_DOCUMENT: u64 = 4 << 20;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

/// The parts of an image's name.
pub struct Reference<'a> {
    registry: &'a str,
    repository: &'a str,
    tag: Option<&'a str>,
    digest: Option<Digest>,
}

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

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Reference<'a> {
    /// Reads `registry/repository[:tag][@sha256:digest]`, which must have a tag or a digest.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, digest) = match text.split_once("@sha256:") {
            Some((name, hex)) if hex.len() == 64 => (name, Some(hex.parse().ok()?)),
            _ => (text, None),
        };
        let (registry, rest) = name.split_once('/')?;
        let (repository, tag) =
            rest.split_once(':').map_or((rest, None), |(repository, tag)| (repository, Some(tag)));
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c))
            && !name.contains("..");
        let hosted = registry.contains(['.', ':']) || registry == "localhost";
        (plain && hosted && (tag.is_some() || digest.is_some())).then_some(Self {
            registry,
            repository,
            tag,
            digest,
        })
    }

    /// The parts of a name that has been checked.
    pub fn of(name: &'a ImageName) -> Self {
        Self::parse(name).expect("an ImageName is checked by parsing it")
    }

    /// The digest, if the name has one.
    pub fn digest(&self) -> Option<Digest> {
        self.digest
    }

    /// The name without its tag and digest.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    /// The server to ask: `HRX_REGISTRY_MIRROR`, or the registry itself.
    pub fn server(&self) -> String {
        let mirror =
            std::env::var("HRX_REGISTRY_MIRROR").ok().filter(|mirror| !mirror.trim().is_empty());
        let own = || match (self.registry, self.registry.split(':').next()) {
            ("docker.io", _) => "https://registry-1.docker.io".to_owned(),
            (registry, Some("localhost" | "127.0.0.1")) => format!("http://{registry}"),
            (registry, _) => format!("https://{registry}"),
        };
        mirror.map_or_else(own, |mirror| mirror.trim().trim_end_matches('/').to_owned())
    }

    /// Copies a layer into `out`.
    pub fn download(&self, layer: Digest, limit: u64, out: &mut dyn Write) -> Result<(), Failure> {
        self.get(&format!("blobs/sha256:{layer}"), limit, out)
    }

    fn manifest(&self, expected: Option<Digest>) -> Result<(Digest, Manifest), Failure> {
        let wanted = expected.map_or_else(
            || self.tag.unwrap_or_default().to_owned(),
            |digest| format!("sha256:{digest}"),
        );
        let mut bytes = Vec::new();
        self.get(&format!("manifests/{wanted}"), MAX_DOCUMENT, &mut bytes)?;
        match (expected, Digest::of(&bytes)) {
            (Some(expected), actual) if expected != actual => {
                Err(Failure::Digest { expected, actual })
            }
            (_, actual) => Ok((actual, serde_json::from_slice(&bytes)?)),
        }
    }

    fn get(&self, path: &str, limit: u64, out: &mut dyn Write) -> Result<(), Failure> {
        let official = self.registry == "docker.io" && !self.repository.contains('/');
        let url = format!(
            "{}/v2/{}{}/{path}",
            self.server(),
            if official { "library/" } else { "" },
            self.repository
        );
        // An error means only that a provider is installed already.
        #[allow(deprecated, reason = "the runtime links ring, and digests vouch for the bytes")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(async {
                let patience = Duration::from_secs(120);
                let client = Client::builder()
                    .user_agent("hrx-bundle")
                    .connect_timeout(patience)
                    .read_timeout(patience)
                    .build()?;
                let request = || client.get(&url).header(ACCEPT, MANIFEST_TYPES);
                let mut response = request().send().await?;
                // Public images, too, are served only to holders of an anonymous token.
                let challenge = response
                    .headers()
                    .get(WWW_AUTHENTICATE)
                    .and_then(|value| token_url(value.to_str().ok()?));
                if let (StatusCode::UNAUTHORIZED, Some(issuer)) = (response.status(), challenge) {
                    let mut bytes = Vec::new();
                    copy(client.get(issuer).send().await?, MAX_DOCUMENT, &mut bytes).await?;
                    let grant: Grant = serde_json::from_slice(&bytes)?;
                    response = request()
                        .bearer_auth(grant.token.or(grant.access_token).unwrap_or_default())
                        .send()
                        .await?;
                }
                copy(response, limit, out).await
            })
            .map_err(|failure| match failure {
                // A layer's address may be a signed one.
                Failure::Registry(error) => Failure::Registry(error.without_url()),
                other => other,
            })
    }
}

async fn copy(response: reqwest::Response, limit: u64, out: &mut dyn Write) -> Result<(), Failure> {
    let (mut response, mut left) = (response.error_for_status()?, limit);
    while let Some(chunk) = response.chunk().await? {
        left = left.checked_sub(chunk.len() as u64).ok_or(Failure::TooLarge(limit))?;
        out.write_all(&chunk)?;
    }
    Ok(())
}

/// The address that a `Bearer realm="…",service="…",scope="…"` challenge says to get a token from.
fn token_url(challenge: &str) -> Option<Url> {
    let value = |key: &str| {
        challenge.strip_prefix("Bearer ")?.split_once(&format!("{key}=\""))?.1.split('"').next()
    };
    let query = ["service", "scope"].into_iter().filter_map(|key| Some((key, value(key)?)));
    Url::parse_with_params(value("realm")?, query).ok()
}

/// Finds an image's digest, and its layers for one architecture.
pub fn resolve(image: &ImageName, architecture: Architecture) -> Result<BasePin, InputError> {
    let reference = Reference::of(image);
    let manifest = |digest| {
        reference.manifest(digest).map_err(|failure| InputError::Unavailable {
            name: image.to_string(),
            attempts: Attempts(vec![(super::without_login(&reference.server()), failure)]),
        })
    };
    let (digest, mut found) = manifest(reference.digest)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_needs_a_registry_and_a_tag_or_digest() {
        for bad in [
            "ubuntu:26.04",
            "library/ubuntu:26.04",
            "a.example/ubuntu",
            "a.example/../x:1",
            "a.example/x@sha256:12",
        ] {
            assert!(Reference::parse(bad).is_none(), "{bad}");
        }
        let text = format!("localhost:5000/a/b:1@sha256:{}", Digest::of(""));
        let reference = Reference::parse(&text).unwrap();
        assert_eq!(
            (&*reference.name(), reference.digest),
            ("localhost:5000/a/b", Some(Digest::of("")))
        );
    }
}
