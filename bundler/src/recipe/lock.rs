//! The two locks: a recipe's, which pins its downloads, and an image's, which pins the toolchain.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hrx_install::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Project;
use super::document::{Document, SCHEMA};
use super::error::{Change, RecipeError};
use super::format::{Address, Image, Recipe, Source};
use super::text::{ImageName, InnerPath, Line, Name};
use crate::disk::{files, json};

/// The digest of each source that is downloaded.
#[derive(Default, Deserialize, Serialize)]
pub struct RecipeLock {
    /// The pins, by the source's name.
    #[serde(default, rename = "source")]
    pub sources: BTreeMap<Name, SourcePin>,
}

/// What was found at an address.
#[derive(Clone, Deserialize, Serialize)]
pub struct SourcePin {
    /// The address, as the recipe had it.
    #[serde(flatten)]
    pub address: Address,
    /// The file's digest.
    pub sha256: Digest,
}

impl RecipeLock {
    /// The pin of `source`, if it still fits the recipe.
    pub fn pin(&self, source: &Source) -> Option<&SourcePin> {
        self.sources.get(&source.name).filter(|pin| {
            source.address().as_ref() == Some(&pin.address)
                && source.sha256.is_none_or(|stated| stated == pin.sha256)
        })
    }

    /// The first way in which the recipe has moved on.
    pub(super) fn change(&self, recipe: &Recipe) -> Option<Change> {
        let downloads = || recipe.sources.iter().filter(|source| source.path.is_none());
        let changed = downloads().find(|source| self.pin(source).is_none());
        let names: BTreeSet<_> = downloads().map(|source| &source.name).collect();
        let removed = self.sources.keys().find(|name| !names.contains(name));
        changed
            .map(|source| Change::Source(source.name.to_string()))
            .or(removed.map(|name| Change::Removed(name.to_string())))
    }
}

/// Everything that an image is unpacked from.
#[derive(Deserialize, Serialize)]
pub struct ImageLock {
    /// The digest of the definition that this lock answers.
    pub definition: Digest,
    /// A time at which the snapshot service has these packages.
    pub snapshot: Name,
    /// The base image.
    pub base: Option<BasePin>,
    /// The packages on top of it.
    #[serde(default, rename = "package")]
    pub packages: Vec<Package>,
}

/// A base image and its layers for the image's architecture.
#[derive(Deserialize, Serialize)]
pub struct BasePin {
    /// The image, by digest.
    pub image: ImageName,
    /// Its layers, lowest first.
    #[serde(rename = "layer")]
    pub layers: Vec<Layer>,
}

/// One layer of a base image.
#[derive(Deserialize, Serialize)]
pub struct Layer {
    /// Its size in bytes.
    pub size: u64,
    /// Its digest.
    pub sha256: Digest,
}

/// One `.deb` file.
#[derive(Deserialize, Serialize)]
pub struct Package {
    /// The package's name.
    pub name: Name,
    /// Its version.
    pub version: Line,
    /// Its path in the archive.
    pub pool: InnerPath,
    /// Its size in bytes.
    pub size: u64,
    /// Its digest.
    pub sha256: Digest,
}

impl Image {
    /// The digest of the keys that decide which files a lock names. Comments, order and links
    /// don't count.
    pub fn definition(&self) -> Digest {
        let mut packages: Vec<_> = self.packages.iter().collect();
        packages.sort();
        json::digest(&(
            &self.base,
            &self.distribution,
            &self.suites,
            &self.components,
            self.architecture,
            packages,
        ))
    }
}

/// The lock that belongs to a recipe or an image.
pub fn path_for(definition: &Path) -> PathBuf {
    definition.with_extension("lock")
}

impl Project {
    /// Reads one of the project's locks, if it is there.
    pub fn read_lock<T: DeserializeOwned>(&self, path: &Path) -> crate::Result<Option<T>> {
        Ok(if path.exists() { Some(self.parse_lock(&Document::read(path)?)?) } else { None })
    }

    pub(super) fn parse_lock<T: DeserializeOwned>(
        &self,
        lock: &Document,
    ) -> Result<T, RecipeError> {
        let damaged = |place, message| RecipeError::DamagedLock {
            place,
            message,
            command: self.command("lock"),
        };
        lock.parse().map_err(|error| match error {
            RecipeError::Syntax { place, message } => damaged(place, message),
            RecipeError::Unknown { place, kind, found, .. } => {
                damaged(place, format!("unknown {kind} `{found}`"))
            }
            other => other,
        })
    }
}

/// A lock's text.
pub fn render(lock: &impl Serialize) -> String {
    let body = toml::to_string(lock).expect("a lock is made of tables, strings and sizes");
    format!("# Written by `hrx-bundle lock`. Do not edit.\nschema = {SCHEMA}\n\n{body}")
}

/// Writes a lock unless the file already says the same. Returns whether it wrote.
pub fn write(path: &Path, lock: &impl Serialize) -> crate::Result<bool> {
    let text = render(lock);
    let changed = std::fs::read(path).ok().as_deref() != Some(text.as_bytes());
    if changed {
        files::write(path, text.as_bytes())?;
    }
    Ok(changed)
}
