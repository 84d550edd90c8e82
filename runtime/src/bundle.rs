//! A bundle that has been checked, and whose libraries can be loaded.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::digest::hash_file;
use crate::error::{Error, Result};
use crate::manifest::{Entry, LibraryEntry, Manifest};
use crate::store::{Depth, Installed};
use crate::unverified::{self, Override};
use crate::{Digest, Library, Request, loader};

#[derive(Debug)]
enum Origin {
    Installed(Installed),
    Unverified(Manifest),
}

#[derive(Debug)]
struct Inner {
    origin: Origin,
    root: PathBuf,
    /// The manifest's libraries, with those that the environment replaces.
    libraries: Vec<LibraryEntry>,
    overrides: Vec<Override>,
}

/// An installed bundle whose files match its manifest.
///
/// Clones are cheap. While one exists, or once a library is loaded, `hrx gc` keeps the bundle.
///
/// ```no_run
/// let bundle = hrx::Bundle::resolve()?;
/// let device = bundle.library("device")?;
/// println!("{} {} gave {}", bundle.name(), bundle.version(), device.path().display());
/// # Ok::<(), hrx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Bundle(Arc<Inner>);

impl Bundle {
    /// The bundle that the environment selects, or else the one last prepared.
    ///
    /// A bundle that `HRX_BUNDLE_MANIFEST` names is installed first if it is missing. The working
    /// directory is never searched: an application embeds its [`Pin`](crate::Pin).
    pub fn resolve() -> Result<Self> {
        Request::from_env()?.resolve()
    }

    pub(crate) fn installed(installed: Installed, depth: Depth) -> Result<Self> {
        installed.check(depth)?;
        installed.mark_used();
        let root = installed.files();
        Ok(Self::new(Origin::Installed(installed), root, Vec::new()))
    }

    pub(crate) fn unverified(manifest: Manifest, root: PathBuf, source: Option<Override>) -> Self {
        Self::new(Origin::Unverified(manifest), root, source.into_iter().collect())
    }

    fn new(origin: Origin, root: PathBuf, mut overrides: Vec<Override>) -> Self {
        let mut libraries = origin.manifest().libraries.clone();
        for (replacement, library) in unverified::libraries() {
            libraries.retain(|bundled| bundled.role != library.role);
            libraries.push(library);
            overrides.push(replacement);
        }
        Self(Arc::new(Inner { origin, root, libraries, overrides }))
    }

    /// The directory that holds its files.
    pub fn path(&self) -> &Path {
        &self.0.root
    }

    /// Its identity: the digest of its manifest.
    pub fn digest(&self) -> Digest {
        match &self.0.origin {
            Origin::Installed(installed) => installed.digest,
            Origin::Unverified(manifest) => Digest::of(manifest.to_bytes()),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.manifest().name
    }

    /// Its version, in SemVer's form.
    pub fn version(&self) -> String {
        self.manifest().version.to_string()
    }

    /// False if `HRX_RUNTIME_DIR`, `HRX_AMDF_LIBRARY` or `HRX_LOOM_LIBRARY` put a local build in it.
    pub fn is_verified(&self) -> bool {
        self.0.overrides.is_empty()
    }

    /// The interface that the library with this role offers, without loading it.
    pub fn abi(&self, role: &str) -> Option<&str> {
        self.find(role).ok()?.abi.as_deref()
    }

    /// Loads the library with this role, soname or path, after the bundled libraries that it needs.
    pub fn library(&self, role_or_name: &str) -> Result<Library> {
        let wanted = self.find(role_or_name)?;
        // Needs always point backwards, so one pass from the end finds them all.
        let mut needed: Vec<&String> = wanted.needs.iter().collect();
        for library in self.0.libraries.iter().rev() {
            if needed.contains(&&library.path) {
                needed.extend(&library.needs);
                needed.sort();
                needed.dedup();
            }
        }
        for need in self.0.libraries.iter().filter(|library| needed.contains(&&library.path)) {
            let library = self.load_one(need)?;
            need.soname
                .as_ref()
                .map_or(Ok(()), |soname| loader::check_unshadowed(&library, soname))?;
        }
        self.load_one(wanted)
    }

    /// Loads every library, in the manifest's order.
    pub fn load(&self) -> Result<Vec<Library>> {
        self.0.libraries.iter().map(|library| self.library(&library.path)).collect()
    }

    /// Its manifest. For an unverified directory, one with no entries.
    #[doc(hidden)]
    pub fn manifest(&self) -> &Manifest {
        self.0.origin.manifest()
    }

    /// The libraries that [`Self::load`] loads.
    #[doc(hidden)]
    pub fn libraries(&self) -> &[LibraryEntry] {
        &self.0.libraries
    }

    /// The variables that put unverified files in it.
    #[doc(hidden)]
    pub fn overrides(&self) -> &[Override] {
        &self.0.overrides
    }

    /// Its place in a store, unless it is an unverified directory.
    #[doc(hidden)]
    pub fn in_store(&self) -> Option<&Installed> {
        match &self.0.origin {
            Origin::Installed(installed) => Some(installed),
            Origin::Unverified(_) => None,
        }
    }

    fn find(&self, wanted: &str) -> Result<&LibraryEntry> {
        let by = |key: fn(&LibraryEntry) -> Option<&str>| {
            self.0.libraries.iter().find(|library| key(library) == Some(wanted))
        };
        by(|library| library.role.as_deref())
            .or_else(|| by(|library| Some(&library.path)))
            .or_else(|| by(|library| library.soname.as_deref()))
            .or_else(|| by(|library| library.path.rsplit('/').next()))
            .ok_or_else(|| Error::NoSuchLibrary {
                name: self.manifest().title(),
                wanted: wanted.to_owned(),
            })
    }

    fn load_one(&self, library: &LibraryEntry) -> Result<Library> {
        let path = self.0.root.join(&library.path);
        let declared = self.manifest().file(&library.path).and_then(Entry::digest);
        let digest = match declared.filter(|_| Path::new(&library.path).is_relative()) {
            Some(digest) => digest,
            None => hash_file(&path)?,
        };
        loader::load(self, library, path, digest)
    }
}

impl Origin {
    fn manifest(&self) -> &Manifest {
        match self {
            Self::Installed(installed) => &installed.manifest,
            Self::Unverified(manifest) => manifest,
        }
    }
}
