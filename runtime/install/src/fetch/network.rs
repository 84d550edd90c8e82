//! Turns a remote location into the request that fetches it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::Method;

use super::http::Http;
use super::registry::{Artifact, Registry, server_of, tag_of};
use super::remote::{Endpoint, RemoteFile};
use super::source::Source;
use crate::Digest;
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::location::{Location, Oci};
use crate::sync::lock;

pub(super) struct Network {
    http: Arc<Http>,
    /// By server and repository, so that each token is asked for once.
    registries: Mutex<HashMap<(String, String), Arc<Registry>>>,
}

impl Network {
    pub(super) fn new(idle_limit: Duration, reporter: &Reporter) -> Self {
        Self {
            http: Arc::new(Http::new(idle_limit, reporter.clone())),
            registries: Mutex::default(),
        }
    }

    pub(super) fn registry(&self, server: &str, repository: &str) -> Result<Arc<Registry>> {
        let new = Arc::new(Registry::new(self.http.clone(), server, repository)?);
        Ok(lock(&self.registries).entry((server.into(), repository.into())).or_insert(new).clone())
    }

    pub(super) fn open(&self, location: &Location) -> Result<Box<dyn Source>> {
        match location {
            Location::Url(url) => Ok(Box::new(RemoteFile::new(
                Endpoint::at(self.http.clone(), url)?,
                self.http.reporter.clone(),
            ))),
            Location::Oci(oci) => self.blob(oci),
            Location::Path(_) => Err(Error::InvalidLocation { reason: "it is not a URL" }),
        }
    }

    pub(super) fn list(&self, oci: &Oci) -> Result<Vec<String>> {
        Ok(self.artifact(oci, "index")?.into_keys().collect())
    }

    /// The artifact that `oci` names, or else the one with `tag`.
    fn artifact(&self, oci: &Oci, tag: &str) -> Result<Artifact> {
        let registry = self.registry(&server_of(&oci.host), &oci.repository)?;
        registry.artifact(oci.reference.as_deref().unwrap_or(tag)).map_err(|error| match error {
            Error::NotFound { .. } => {
                Error::NotFound { location: Location::Oci(oci.clone()).to_string() }
            }
            error => error,
        })
    }

    fn blob(&self, oci: &Oci) -> Result<Box<dyn Source>> {
        let location = Location::Oci(oci.clone()).to_string();
        let digest = match oci.blob {
            Some(digest) => digest,
            None => {
                let listed = self.artifact(oci, &tag_of(&oci.file))?.remove(&oci.file);
                listed.ok_or_else(|| Error::NotFound { location: location.clone() })?
            }
        };
        open_blob(&self.registry(&server_of(&oci.host), &oci.repository)?, digest, location)
    }
}

/// Opens the blob `digest`, which messages call `location`.
pub(super) fn open_blob(
    registry: &Arc<Registry>,
    digest: Digest,
    location: String,
) -> Result<Box<dyn Source>> {
    let (http, call) =
        (registry.http.clone(), registry.call(Method::GET, &format!("blobs/sha256:{digest}"))?);
    let reporter = http.reporter.clone();
    Ok(Box::new(RemoteFile::new(
        Endpoint { http, registry: Some(registry.clone()), call, location },
        reporter,
    )))
}
