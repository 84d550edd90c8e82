//! `probes.toml`: the features to ask a compiler about, and the waivers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hrx_exec::{Request, Source};
use hrx_tools::corpus;
use serde::Deserialize;

use super::ProbeError;
use crate::recipe::document::Document;
use crate::recipe::text::{InnerPath, Line, Name};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Probes {
    /// The format's version, which was checked before the rest was read.
    #[serde(rename = "schema")]
    _schema: u32,
    pub targets: Vec<Name>,
    /// A kernel that needs nothing. Where it fails, a refusal says nothing about a feature.
    source: InnerPath,
    entry: Option<Line>,
    #[serde(default)]
    constants: BTreeMap<String, String>,
    #[serde(default, rename = "feature")]
    pub features: Vec<Feature>,
    #[serde(default, rename = "waiver")]
    pub waivers: Vec<Waiver>,
    #[serde(skip)]
    path: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feature {
    pub name: Name,
    #[serde(default)]
    pub words: Vec<Line>,
    #[serde(default)]
    pub options: BTreeMap<String, String>,
    /// With a source of its own, it takes neither the entry nor the constants from above.
    source: Option<InnerPath>,
    entry: Option<Line>,
    #[serde(default)]
    constants: BTreeMap<String, String>,
    /// The targets that its kernel was written for, if not all.
    pub targets: Option<Vec<Name>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Waiver {
    pub feature: Name,
    pub target: Name,
    pub reason: Line,
}

impl Probes {
    /// The file's place in a bundle.
    pub fn file() -> PathBuf {
        Path::new(corpus::DIRECTORY).join("probes.toml")
    }

    /// Reads a stage's probes, if it has any.
    pub fn read(stage: &Path) -> crate::Result<Option<Self>> {
        let path = stage.join(Self::file());
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        let probes = Self { path: path.clone(), ..Document::read(&path)?.parse()? };
        let mut names = BTreeSet::new();
        for feature in &probes.features {
            if !names.insert(&feature.name) {
                return Err(ProbeError::Duplicate { path, name: feature.name.to_string() }.into());
            }
        }
        // A missing file is the author's mistake, and must not become a cell.
        for feature in probes.features.iter().map(Some).chain([None]) {
            probes.request(feature, "")?;
        }
        Ok(Some(probes))
    }

    /// The request for a feature's kernel, or for the one that needs nothing.
    pub fn request(&self, feature: Option<&Feature>, target: &str) -> hrx_exec::Result<Request> {
        let own = feature.and_then(|feature| feature.source.as_ref());
        let shared = own.is_none().then_some(self);
        let source = Source::read(self.path.with_file_name(&**own.unwrap_or(&self.source)))?;
        let mut request = Request::new(source, target);
        let entries = [shared.map(|all| &all.entry), feature.map(|one| &one.entry)];
        for entry in entries.into_iter().flatten().flatten() {
            request = request.entry(&**entry);
        }
        let constants = [shared.map(|all| &all.constants), feature.map(|one| &one.constants)];
        for (name, value) in constants.into_iter().flatten().flatten() {
            request = request.constant(name, value);
        }
        for (name, value) in feature.into_iter().flat_map(|one| &one.options) {
            request = request.option(name, value);
        }
        Ok(request)
    }
}
