//! Reads a release on disk or on a server, to inspect it or build it again.
//!
//! Nothing is installed and no signature is asked for, so it may be for any platform.

pub mod diff;
pub mod keys;
pub mod rebuild;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use hrx_install::Digest;
use hrx_install::Settings;
use hrx_install::digest::hash_file;
use hrx_install::error::IoContext;
use hrx_install::fetch::registry::{server_of, tag_of};
use hrx_install::fetch::{Fetcher, download_blob};
use hrx_install::files::read_limited;
use hrx_install::limits;
use hrx_install::location::{Location, Oci};
use hrx_install::manifest::{self, Entry, Kind, Manifest};
use hrx_tools::terminal;

use crate::disk::archive::{self, Destination, UnpackError};
use crate::disk::cache::Cache;
use crate::disk::files;
use crate::disk::tree::{Node, Tree};
use crate::inputs::without_login;

#[derive(Debug, thiserror::Error)]
pub enum ReleaseError {
    #[error("{} holds {}\nhint: give the path of one manifest", directory.display(), hrx_tools::words::count(*found, "release"))]
    NotOne { directory: PathBuf, found: usize },
    #[error(
        "{0} is not one release\nhint: name its tag, as in oci://HOST/REPO:NAME-VERSION-PLATFORM"
    )]
    NotInArtifact(String),
    #[error("{} does not hold what its manifest says: {part} differs\nhint: `hrx-bundle pack` did not make this release; do not trust it", path.display())]
    Misdescribed { path: PathBuf, part: String },
    #[error("the source archive {} lacks {input}\nhint: fetch it again; with none beside the manifest, `rebuild` downloads the inputs", path.display())]
    Incomplete { path: PathBuf, input: String },
    #[error("{} is not a source archive\nhint: give the `.sources.tar` that `hrx-bundle sources` wrote", .0.display())]
    NoSources(PathBuf),
    #[error("the rebuild would replace the release in {}\nhint: give `--out` another directory", .0.display())]
    WouldReplace(PathBuf),
    #[error("{} is not the archive that its manifest names\n  expected {expected}\n  actual   {actual}\nhint: fetch the release again", path.display())]
    Archive { path: PathBuf, expected: Digest, actual: Digest },
}

impl crate::error::UserError for ReleaseError {}

/// A manifest, and where it lies.
pub struct Release {
    pub path: PathBuf,
    pub digest: Digest,
    pub manifest: Manifest,
    _downloads: Option<tempfile::TempDir>,
}

/// `given`, if it is an address and not a path.
pub fn address(given: &Path) -> Option<&str> {
    let text = given.to_str()?.trim();
    let (scheme, _) = text.split_once("://")?;
    matches!(&*scheme.to_lowercase(), "http" | "https").then_some(text)
}

/// Saves the file at `url`, of at most `limit` bytes, as `path`.
pub fn download(url: &str, limit: u64, path: &Path) -> hrx_install::Result<()> {
    let _spinner = terminal::spinner(format!("Fetching {}", without_login(url)));
    hrx_install::fetch::download(url, limit, &mut File::create(path).doing("create", path)?)
        .map(drop)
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
    /// Opens a manifest, the one beside an archive, or the only one in a directory. One on a
    /// server or in a registry is downloaded, with its archive, for as long as the result lives.
    pub fn open(given: &Path) -> crate::Result<Self> {
        if let Some(url) = address(given) {
            return Self::fetch(url);
        } else if let Ok(Location::Oci(oci)) = Location::parse(given) {
            return Self::pull(&oci);
        }
        let text = given.to_str().unwrap_or_default();
        let path = if given.is_dir() {
            let [path] = manifests_in(given).try_into().map_err(|found: Vec<_>| {
                ReleaseError::NotOne { directory: given.to_owned(), found: found.len() }
            })?;
            path
        } else {
            text.strip_suffix(".tar.zst")
                .map_or_else(|| given.to_owned(), |stem| format!("{stem}.json").into())
        };
        Self::read(&path, &path.display().to_string())
    }

    fn read(path: &Path, name: &str) -> crate::Result<Self> {
        let bytes = read_limited(path, "a manifest", limits::MANIFEST)?;
        let (digest, manifest) = (Digest::of(&bytes), Manifest::parse(&bytes, name)?);
        Ok(Self { path: path.to_owned(), digest, manifest, _downloads: None })
    }

    fn fetch(url: &str) -> crate::Result<Self> {
        // A query, such as a token, goes with the archive's address too.
        let (file, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let url = file
            .strip_suffix(".tar.zst")
            .map_or(url.to_owned(), |stem| format!("{stem}.json{query}"));
        let downloads = Cache::open(None)?.scratch()?;
        // No archive's name starts with a dot.
        let path = downloads.path().join(".manifest");
        download(&url, limits::MANIFEST, &path)?;
        let release =
            Self { _downloads: Some(downloads), ..Self::read(&path, &without_login(&url))? };
        let archive = &release.manifest.archive;
        let directory = file.rsplit_once('/').map_or(file, |(directory, _)| directory);
        let url = format!("{directory}/{}{query}", release.archive_name().replace('+', "%2B"));
        let limit = if release.is_framed() { archive.size } else { limits::SCHEMA1 };
        download(&url, limit, &release.archive())?;
        Ok(release)
    }

    fn pull(oci: &Oci) -> crate::Result<Self> {
        let shown = Location::Oci(oci.clone()).to_string();
        let absent = || ReleaseError::NotInArtifact(shown.clone());
        let tag = oci.reference.clone().or((!oci.file.is_empty()).then(|| tag_of(&oci.file)));
        let fetcher = Fetcher::new(&Settings::from_env()?, &terminal::reporter());
        let registry = fetcher.registry(&server_of(&oci.host), &oci.repository)?;
        let artifact = registry.current_artifact(&tag.ok_or_else(absent)?)?;
        let (_, digest) =
            artifact.iter().find(|(name, _)| name.ends_with(".json")).ok_or_else(absent)?;
        let save = |digest, limit, path: &Path| {
            download_blob(&registry, digest, limit, &mut File::create(path).doing("create", path)?)
        };
        let downloads = Cache::open(None)?.scratch()?;
        let path = downloads.path().join(".manifest");
        save(*digest, limits::MANIFEST, &path)?;
        let release = Self { _downloads: Some(downloads), ..Self::read(&path, &shown)? };
        let archive = &release.manifest.archive;
        save(archive.sha256, archive.size, &release.archive())?;
        Ok(release)
    }

    /// Whether the manifest has the archive's sizes, the tar's digest and the files' modes, which
    /// schema 1 lacks.
    fn is_framed(&self) -> bool {
        self.manifest.schema > 1
    }

    /// Schema 1 gives a whole address, of which only a plain last part may become a path.
    fn archive_name(&self) -> &str {
        let last = self.manifest.archive.file.rsplit('/').next().unwrap_or_default();
        manifest::check_name("the archive's name", last).map_or("native.tar.gz", |()| last)
    }

    /// Where its archive belongs.
    pub fn archive(&self) -> PathBuf {
        files::parent(&self.path).join(self.archive_name())
    }

    /// Where its source archive belongs.
    pub fn source_archive(&self) -> PathBuf {
        files::parent(&self.path).join(format!("{}.sources.tar", self.manifest.stem()))
    }

    /// Checks the archive's digest, and that of the tar inside it, against the manifest.
    pub fn check_archive(&self) -> crate::Result<()> {
        let (path, stated) = (self.archive(), &self.manifest.archive);
        let (expected, actual) = (stated.sha256, hash_file(&path)?);
        if actual != expected {
            return Err(ReleaseError::Archive { path, expected, actual }.into());
        }
        let tar = || archive::decompressed_digest(&path, stated.tar_size.saturating_add(1));
        if self.is_framed() && !tar().is_ok_and(|actual| actual == stated.tar_sha256) {
            return Err(ReleaseError::Misdescribed { path, part: "the tar".to_owned() }.into());
        }
        Ok(())
    }

    /// Unpacks the archive as `to`, and checks that it holds the manifest's files and no others.
    pub fn unpack(&self, to: &Path) -> crate::Result<()> {
        self.check_archive()?;
        let path = self.archive();
        Destination::new(to, None)?
            .tar(File::open(&path).doing("read", &path)?)
            .map_err(|source| UnpackError { name: path.display().to_string(), source })?;

        let (found, entries) = (Tree::read(to)?, &self.manifest.entries);
        let differs = |entry: &&Entry| match (&entry.kind, found.get(&entry.path)) {
            (Kind::Directory, None) => false,
            (Kind::Link { target }, Some(Node::Link(actual))) => actual.as_os_str() != &**target,
            (
                Kind::File { sha256, executable, .. },
                Some(Node::File { sha256: actual, executable: mode, .. }),
            ) => sha256 != actual || self.is_framed() && executable != mode,
            _ => true,
        };
        let undeclared =
            found.iter().map(|(name, _)| name).find(|name| manifest::find(entries, name).is_none());
        match entries.iter().find(differs).map(|entry| &*entry.path).or(undeclared) {
            Some(part) => Err(ReleaseError::Misdescribed { path, part: part.to_owned() }.into()),
            None => Ok(()),
        }
    }
}
