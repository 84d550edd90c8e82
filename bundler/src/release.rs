//! Reads a release on disk, to inspect it or build it again.
//!
//! Nothing is installed and no signature is asked for, so it may be for any platform.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use hrx::Digest;
use hrx::internal::{IoContext, hash_file, limits, read_limited};
use hrx::manifest::Manifest;

use crate::archive::{Destination, UnpackError};
use crate::files;

#[derive(Debug, thiserror::Error)]
pub enum ReleaseError {
    #[error("{} holds {}\nhint: give the path of one manifest", directory.display(), crate::words::count(*found, "release"))]
    NotOne { directory: PathBuf, found: usize },
    #[error(
        "{0} is an address, and this command reads files\nhint: fetch the release first, with `hrx download`"
    )]
    Remote(String),
    #[error("{} is not a source archive\nhint: give the `.sources.tar` that `hrx-bundle sources` wrote", .0.display())]
    NoSources(PathBuf),
    #[error("the rebuild would replace the release in {}\nhint: give `--out` another directory", .0.display())]
    WouldReplace(PathBuf),
    #[error("{} is not the archive that its manifest names\n  expected {expected}\n  actual   {actual}\nhint: fetch the release again", path.display())]
    Archive { path: PathBuf, expected: Digest, actual: Digest },
}

/// A manifest, and where it lies.
pub struct Release {
    pub path: PathBuf,
    pub digest: Digest,
    pub manifest: Manifest,
}

/// The manifests in `directory` that have their archive or their source archive beside them.
pub fn manifests_in(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_release = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension == "json")
            && ["tar.zst", "sources.tar"].iter().any(|ending| path.with_extension(ending).is_file())
    };
    paths.filter(is_release).collect()
}

impl Release {
    /// Opens a manifest, the one beside an archive, or the only one in a directory.
    pub fn open(given: &Path) -> crate::Result<Self> {
        let text = given.to_str().unwrap_or_default();
        let path = if text.starts_with("http://") || text.starts_with("https://") {
            return Err(ReleaseError::Remote(crate::inputs::without_login(text)).into());
        } else if given.is_dir() {
            let [path] = manifests_in(given).try_into().map_err(|found: Vec<_>| {
                ReleaseError::NotOne { directory: given.to_owned(), found: found.len() }
            })?;
            path
        } else {
            text.strip_suffix(".tar.zst")
                .map_or_else(|| given.to_owned(), |stem| format!("{stem}.json").into())
        };
        let bytes = read_limited(&path, "a manifest", limits::MANIFEST)?;
        let manifest = Manifest::parse(&bytes, &path.display().to_string())?;
        Ok(Self { path, digest: Digest::of(&bytes), manifest })
    }

    /// Where its archive belongs.
    pub fn archive(&self) -> PathBuf {
        files::parent(&self.path).join(&self.manifest.archive.file)
    }

    /// Where its source archive belongs.
    pub fn source_archive(&self) -> PathBuf {
        files::parent(&self.path).join(format!("{}.sources.tar", self.manifest.stem()))
    }

    /// Checks the archive against the manifest, and unpacks it as `to`.
    pub fn unpack(&self, to: &Path) -> crate::Result<()> {
        let (path, expected) = (self.archive(), self.manifest.archive.sha256);
        let actual = hash_file(&path)?;
        if actual != expected {
            return Err(ReleaseError::Archive { path, expected, actual }.into());
        }
        let unpacked = Destination::new(to, None)?.tar(File::open(&path).doing("read", &path)?);
        Ok(unpacked.map_err(|source| UnpackError { name: path.display().to_string(), source })?)
    }
}
