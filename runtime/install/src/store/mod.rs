//! The cache on disk. `docs/formats.md` draws it.
//!
//! A bundle exists once its directory has been renamed into `bundles-v1`, and not before. All
//! else here is a hint that may be lost.

mod check;
#[cfg(feature = "pin")]
pub mod gc;
mod notes;
mod staging;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub(crate) use check::Depth;
pub(crate) use staging::Staging;

use crate::error::{Error, IoContext, Result};
use crate::manifest::Manifest;
use crate::{Digest, PublicKey, Settings, files, limits, lock, trust};

const BUNDLES: &str = "bundles-v1";
/// Installs in progress, their locks, and downloads that can resume.
const WORK: &str = "work-v1";
const NOTES: &str = "notes-v1";

const MANIFEST: &str = "manifest.json";
const SIGNATURE: &str = "manifest.json.minisig";
const FILES: &str = "files";
/// Holds the id of the key that signed the index which listed the bundle.
const SIGNER: &str = "signer";

/// The cache or the system store.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    /// False for the system store, which readers never write even where they could.
    own: bool,
}

/// A bundle in a store. Its manifest has been checked, and its files have not.
#[derive(Debug)]
pub struct Installed {
    /// The digest of its manifest.
    pub digest: Digest,
    /// Its manifest.
    pub manifest: Manifest,
    store: Store,
    dir: PathBuf,
    /// Holds the shared lock that tells `gc` that the bundle is in use.
    pub lease: File,
}

impl Store {
    /// The cache.
    pub fn cache(settings: &Settings) -> Self {
        Self { root: settings.cache_dir().to_owned(), own: true }
    }

    /// The cache, then the system store.
    pub fn all(settings: &Settings) -> impl Iterator<Item = Self> + use<> {
        let system = Self { root: settings.system_dir().to_owned(), own: false };
        let distinct = system.root != settings.cache_dir();
        std::iter::once(Self::cache(settings)).chain(distinct.then_some(system))
    }

    /// Its directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Fails if it is there but closed to this user, which otherwise looks like an empty store.
    pub fn readable(&self) -> Result<()> {
        match fs::read_dir(self.root.join(BUNDLES)) {
            Err(error) if !files::is_absent(&error) => Err(error).doing("look into", &self.root),
            _ => Ok(()),
        }
    }

    /// The digests of its bundles.
    pub fn digests(&self) -> Vec<Digest> {
        let dirs = files::children(&self.root.join(BUNDLES));
        dirs.iter().filter_map(|dir| Digest::from_hex(dir.file_name()?.to_str()?)).collect()
    }

    /// The bundles whose manifests can be read.
    pub fn bundles(self) -> impl Iterator<Item = Installed> {
        self.digests().into_iter().filter_map(move |digest| self.get(digest).ok().flatten())
    }

    /// The bundle with this digest, if it is here.
    pub fn get(&self, digest: Digest) -> Result<Option<Installed>> {
        let dir = self.bundle_dir(digest);
        let path = dir.join(MANIFEST);
        let damaged = |problem| Error::Damaged { path: path.clone(), problem };
        if !dir.is_dir() {
            return Ok(None);
        }
        let lease = match File::open(&path) {
            Err(error) if files::is_absent(&error) && !dir.exists() => return Ok(None),
            Err(error) if files::is_absent(&error) => return Err(damaged("is missing")),
            lease => lease.doing("read", &path)?,
        };
        // This waits while `gc` takes the bundle away. Without a lock, recent use protects it.
        lock::share(&lease, &path);
        let bytes = match files::read_limited(&path, "a manifest", limits::MANIFEST) {
            Err(Error::NotFound { .. }) => return Ok(None),
            bytes => bytes?,
        };
        if Digest::of(&bytes) != digest {
            return Err(damaged("was changed"));
        }
        let manifest = Manifest::parse(&bytes, &path.display().to_string())?;
        Ok(Some(Installed { digest, manifest, store: self.clone(), dir, lease }))
    }

    fn bundle_dir(&self, digest: Digest) -> PathBuf {
        self.root.join(BUNDLES).join(digest.to_string())
    }

    /// The mode of new directories. All may read; a group that may write the root may write all.
    pub(crate) fn dir_mode(&self) -> u32 {
        let root = fs::metadata(&self.root).map_or(0, |meta| meta.permissions().mode());
        0o755 | (root & 0o2020)
    }

    fn file_mode(&self) -> u32 {
        self.dir_mode() & 0o666
    }

    /// Makes the directory `name` in the root, and the root if need be.
    fn make_dir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.root.join(name);
        if !dir.is_dir() {
            fs::create_dir_all(&dir)
                .map_err(|source| Error::CacheUnusable { path: self.root.clone(), source })?;
            files::set_mode(&dir, self.dir_mode());
        }
        Ok(dir)
    }
}

impl Installed {
    /// The directory that holds its files.
    pub fn files(&self) -> PathBuf {
        self.dir.join(FILES)
    }

    /// Whether it is in the system store.
    pub fn is_system(&self) -> bool {
        !self.store.own
    }

    /// Stores the signature that has just vouched for it. It may have been installed by its
    /// digest, or by a key that the publisher has since changed.
    pub(crate) fn keep_signature(&self, signature: &[u8]) {
        let path = self.dir.join(SIGNATURE);
        let old = files::read_limited(&path, "a signature", limits::SMALL_FILE);
        if !old.is_ok_and(|old| old == signature) {
            self.store.try_write(&path, signature);
        }
    }

    /// Notes that an index which `key` signed has listed it.
    pub(crate) fn keep_signer(&self, key: &PublicKey) {
        if self.signer() != Some(key.id()) {
            self.store.try_write(&self.dir.join(SIGNER), key.id().as_bytes());
        }
    }

    /// The id of the key that vouched for it, for people to read. A digest leaves none.
    pub fn signer(&self) -> Option<String> {
        let read =
            |name| files::read_limited(&self.dir.join(name), "a note", limits::SMALL_FILE).ok();
        let noted = read(SIGNER).and_then(|id| String::from_utf8(id).ok());
        noted.or_else(|| trust::claimed_key_id(&read(SIGNATURE)?))
    }

    /// When it was installed.
    pub fn installed_at(&self) -> Option<SystemTime> {
        fs::metadata(self.dir.join(MANIFEST)).and_then(|meta| meta.modified()).ok()
    }

    /// Its manifest's bytes, and the signature that last vouched for it.
    pub(crate) fn signed(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        let read =
            |name| files::read_limited(&self.dir.join(name), "a manifest", limits::MANIFEST).ok();
        Some((read(MANIFEST)?, read(SIGNATURE)?))
    }
}
