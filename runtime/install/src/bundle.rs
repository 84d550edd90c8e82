//! A bundle that has been checked, and whose libraries can be loaded.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::digest::hash_file;
use crate::error::{Error, Result};
use crate::loader::{self, Candidate};
use crate::manifest::{Entry, LibraryEntry, Manifest, SCHEMA};
use crate::store::{Depth, Installed};
use crate::unverified::{self, Override};
use crate::{Digest, Library, host};

#[derive(Debug)]
enum Origin {
    Installed(Installed),
    Unverified(Manifest),
}

#[derive(Debug)]
struct Inner {
    origin: Arc<Origin>,
    root: PathBuf,
    /// The manifest's libraries, with those that the environment replaces.
    libraries: Vec<LibraryEntry>,
    overrides: Vec<Override>,
    /// The place of each of `libraries`, by its path.
    places: HashMap<String, usize>,
    /// Each of `libraries`, once it is loaded as the need of another.
    provided: Vec<OnceLock<()>>,
}

/// An installed bundle whose files match its manifest.
///
/// Clones are cheap. While one exists, or once a library is loaded, `hrx gc` keeps the bundle.
///
/// ```no_run
/// # use hrx_install as hrx;
/// let bundle = hrx::Bundle::resolve()?;
/// let device = bundle.library("device")?;
/// println!("{} {} gave {}", bundle.name(), bundle.version(), device.path().display());
/// # Ok::<(), hrx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Bundle(Arc<Inner>);

impl Bundle {
    pub(crate) fn installed(installed: Installed, depth: Depth) -> Result<Self> {
        installed.check(depth)?;
        installed.mark_used();
        Ok(Self::checked(installed))
    }

    fn checked(installed: Installed) -> Self {
        let (root, libraries) = (installed.files(), installed.manifest.libraries.clone());
        Self::new(Origin::Installed(installed).into(), root, libraries, Vec::new())
    }

    pub(crate) fn unverified(manifest: Manifest, root: PathBuf, source: Option<Override>) -> Self {
        let libraries = manifest.libraries.clone();
        Self::new(
            Origin::Unverified(manifest).into(),
            root,
            libraries,
            source.into_iter().collect(),
        )
    }

    /// A bundle of nothing but the libraries that the environment names, if there are any.
    pub(crate) fn of_overrides() -> Option<Self> {
        let root = unverified::libraries().first()?.0.path.parent()?.to_owned();
        Some(Self::unverified(Manifest::bare(SCHEMA, "unverified"), root, None).with_overrides())
    }

    /// The same bundle, with the libraries that the environment names in place of its own.
    pub(crate) fn with_overrides(self) -> Self {
        let (mut libraries, mut overrides) = (self.0.libraries.clone(), self.0.overrides.clone());
        for (replacement, library) in unverified::libraries() {
            log::debug!("{} replaces a library with {}", replacement.variable, library.path);
            libraries.retain(|bundled| bundled.role != library.role);
            libraries.push(library);
            overrides.push(replacement);
        }
        Self::new(self.0.origin.clone(), self.0.root.clone(), libraries, overrides)
    }

    fn new(
        origin: Arc<Origin>,
        root: PathBuf,
        libraries: Vec<LibraryEntry>,
        overrides: Vec<Override>,
    ) -> Self {
        let places = libraries.iter().map(|library| library.path.clone()).zip(0..).collect();
        let provided = vec![OnceLock::new(); libraries.len()];
        Self(Arc::new(Inner { origin, root, libraries, overrides, places, provided }))
    }

    /// The directory that holds its files.
    pub fn path(&self) -> &Path {
        &self.0.root
    }

    /// Its identity: the digest of its manifest.
    pub fn digest(&self) -> Digest {
        match &*self.0.origin {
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
        self.load_with_needs(self.find(role_or_name)?)
    }

    /// Loads its libraries, in the manifest's order. Plugins and alternatives are left out, since
    /// they are meant to be asked for by name.
    pub fn load(&self) -> Result<Vec<Library>> {
        let wanted = self.0.libraries.iter().filter(|library| library.is_loaded_with_bundle());
        wanted.map(|library| self.load_with_needs(library)).collect()
    }

    fn find(&self, wanted: &str) -> Result<&LibraryEntry> {
        let file_name = |path: &String| path.rsplit('/').next() == Some(wanted);
        // Of several alternatives, a name means the one that the bundle loads.
        let by = |fits: &dyn Fn(&LibraryEntry) -> bool| {
            self.0
                .libraries
                .iter()
                .filter(|library| fits(library))
                .min_by_key(|library| library.on_request)
        };
        by(&|library| library.role.as_deref() == Some(wanted))
            .or_else(|| Some(&self.0.libraries[*self.0.places.get(wanted)?]))
            .or_else(|| by(&|library| library.soname.as_deref() == Some(wanted)))
            .or_else(|| by(&|library| file_name(&library.path)))
            .or_else(|| {
                by(&|library| {
                    library.aliases.iter().any(|alias| alias == wanted || file_name(alias))
                })
            })
            .ok_or_else(|| Error::NoSuchLibrary {
                name: self.manifest().title(),
                wanted: wanted.to_owned(),
            })
    }

    fn load_with_needs(&self, wanted: &LibraryEntry) -> Result<Library> {
        let Inner { libraries, places, provided, .. } = &*self.0;
        let (mut missing, mut users) = (std::collections::BTreeSet::new(), vec![wanted]);
        while let Some(user) = users.pop() {
            for place in user.needs.iter().filter_map(|need| places.get(need)) {
                if provided[*place].get().is_none() && missing.insert(*place) {
                    users.push(&libraries[*place]);
                }
            }
        }
        for place in &missing {
            // A plugin's symbols may come from the library that needs it, which is not there yet.
            self.load_one(&libraries[*place], libraries[*place].plugin)?;
            self.check_unshadowed(&libraries[*place])?;
        }
        let loaded = self.load_one(wanted, false)?;
        for place in missing {
            // With no soname to know it by, the loader has searched for it again.
            if libraries[place].soname.is_none() {
                self.check_unshadowed(&libraries[place])?;
            }
            provided[place].get_or_init(|| ());
        }
        Ok(loaded)
    }

    /// Loads `library`, and with it those that the dynamic loader finds by itself.
    fn load_one(&self, library: &LibraryEntry, lazy: bool) -> Result<Library> {
        let places = library.finds.iter().filter_map(|path| self.0.places.get(path));
        let mut places = std::collections::BTreeSet::from_iter(places);
        places.retain(|place| self.0.provided[**place].get().is_none());
        let found = Vec::from_iter(places.iter().map(|place| &self.0.libraries[**place]));
        let has_rival = |dir: &PathBuf| {
            !dir.starts_with(&self.0.root)
                && found.iter().any(|own| dir.join(name_of(own)).exists())
        };
        // It would search LD_LIBRARY_PATH first, so there they must be loaded beforehand after all.
        if !found.is_empty() && host::library_path().iter().any(has_rival) {
            for error in found.iter().filter_map(|own| self.open_file(own, true).err()) {
                log::debug!("leaving it to the dynamic loader: {}", error.message());
            }
        }
        let loaded = self.open_file(library, lazy)?;
        found.into_iter().try_for_each(|own| self.check_unshadowed(own))?;
        places.into_iter().for_each(|place| _ = self.0.provided[*place].get_or_init(|| ()));
        Ok(loaded)
    }

    fn open_file(&self, library: &LibraryEntry, lazy: bool) -> Result<Library> {
        let (path, digest) = self.file_of(library)?;
        let (abi, root, _owner) = (library.abi.clone(), self.0.root.clone(), self.0.origin.clone());
        let candidate = Candidate { path: path.clone(), digest, abi, root, _owner };
        loader::load(candidate, lazy).map_err(|reason| match host::check(self.manifest()) {
            _ if host::is_noexec(&path) => Error::NoExec { path },
            Err(cause) => cause,
            Ok(()) => Error::Load { path, reason },
        })
    }

    fn check_unshadowed(&self, library: &LibraryEntry) -> Result<()> {
        let (path, digest) = self.file_of(library)?;
        loader::check_unshadowed(&path, digest, name_of(library))
    }

    /// The file to load and its digest. As with the dynamic loader, a build for this processor in
    /// `glibc-hwcaps` comes before the plain one.
    fn file_of(&self, library: &LibraryEntry) -> Result<(PathBuf, Digest)> {
        let path = Path::new(&library.path);
        let name = name_of(library);
        let builds = host::hwcaps()
            .iter()
            .map(|level| path.with_file_name(format!("glibc-hwcaps/{level}/{name}")));
        let declared =
            builds.chain([path.to_owned()]).filter(|path| path.is_relative()).find_map(|path| {
                let digest = self.manifest().file(path.to_str()?).and_then(Entry::digest)?;
                Some((self.0.root.join(path), digest))
            });
        let path = self.0.root.join(path);
        declared.map_or_else(|| Ok((path.clone(), hash_file(&path)?)), Ok)
    }
}

/// The name by which other libraries need `library`.
fn name_of(library: &LibraryEntry) -> &str {
    library.soname.as_deref().or(library.path.rsplit('/').next()).unwrap_or_default()
}

/// Hashes every file of `installed`. That does not count as a use of it.
pub fn verify(installed: Installed) -> Result<Bundle> {
    installed.check(Depth::Contents)?;
    Ok(Bundle::checked(installed))
}

/// A stage that the user named to `hrx-bundle`, with the `libraries` that its audit found.
pub fn open_stage(root: PathBuf, name: &str, libraries: Vec<LibraryEntry>) -> Bundle {
    Bundle::unverified(Manifest { libraries, ..Manifest::bare(SCHEMA, name) }, root, None)
}

/// What the commands ask of a [`Bundle`]. It is no part of the stable API.
pub trait BundleExt: Sized {
    /// Its manifest. For an unverified directory, one with no entries.
    fn manifest(&self) -> &Manifest;

    /// Its libraries, in load order.
    fn libraries(&self) -> &[LibraryEntry];

    /// The file that [`Bundle::library`] would load.
    fn library_path(&self, role_or_name: &str) -> Result<PathBuf>;

    /// The variables that put unverified files in it.
    fn overrides(&self) -> &[Override];

    /// Its place in a store, unless it is an unverified directory.
    fn in_store(&self) -> Option<&Installed>;
}

impl BundleExt for Bundle {
    fn manifest(&self) -> &Manifest {
        self.0.origin.manifest()
    }

    fn libraries(&self) -> &[LibraryEntry] {
        &self.0.libraries
    }

    fn library_path(&self, role_or_name: &str) -> Result<PathBuf> {
        Ok(self.file_of(self.find(role_or_name)?)?.0)
    }

    fn overrides(&self) -> &[Override] {
        &self.0.overrides
    }

    fn in_store(&self) -> Option<&Installed> {
        match &*self.0.origin {
            Origin::Installed(installed) => Some(installed),
            Origin::Unverified(_) => None,
        }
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
