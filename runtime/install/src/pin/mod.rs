//! A pin: the bundles that a project uses.

#[cfg(feature = "pin")]
pub mod file;

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::location::Location;
use crate::manifest::{self, Manifest, Version, check_name, host_platform, schema1};
use crate::{Digest, PublicKey};

/// The bundles that a project uses, as `hrx prepare --save` writes them: for each, its location,
/// its digest for every platform, and the key for updates.
///
/// An application embeds its pin, and so gets the same bytes wherever it runs. Where one bundle is
/// wanted, a pin stands for its first, and [`Pin::bundle`] picks another. Reading one takes the
/// `pin` feature.
///
/// ```no_run
/// # use hrx_install as hrx;
/// # macro_rules! include_str { ($path:literal) => { "" } }
/// let pin: hrx::Pin = include_str!("../hrx.toml").parse()?;
/// let bundle = hrx::Request::pinned(&pin.bundle("portable")?).prepare()?;
/// # Ok::<(), hrx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pin {
    pub(crate) bundles: Vec<Pinned>,
    /// The file that it was read from, and the digests there for this platform.
    pub(crate) file: Option<(PathBuf, Vec<Digest>)>,
}

/// One bundle of a [`Pin`].
#[derive(Clone, Debug, PartialEq)]
pub struct Pinned {
    /// Its name. Only a format 1 pin may lack it.
    pub name: Option<String>,
    /// Its version. Only a format 1 pin may lack it.
    pub version: Option<String>,
    /// Its index if it has a `channel`, and otherwise its manifest.
    pub location: Location,
    /// The channel that updates follow.
    pub channel: Option<String>,
    /// The key that vouches for updates.
    pub key: Option<PublicKey>,
    /// The id of the key that signed the index or manifest which it was taken from.
    pub signed_by: Option<String>,
    /// The sequence number of the publisher's key list at that time. No older list is followed.
    pub key_list: Option<u64>,
    /// The digest of its manifest for each platform.
    pub digests: BTreeMap<String, Digest>,
}

impl Pin {
    /// The digest of the first bundle's manifest for this platform, or all zeros if there is none.
    pub fn digest(&self) -> Digest {
        self.bundles.first().and_then(Pinned::digest).unwrap_or_default()
    }

    /// The names of its bundles, in order.
    pub fn names(&self) -> Vec<&str> {
        self.bundles.iter().filter_map(|pinned| pinned.name.as_deref()).collect()
    }

    /// The pin of the bundle `name` alone.
    pub fn bundle(&self, name: &str) -> Result<Self> {
        match self.bundles.iter().find(|pinned| pinned.name.as_deref() == Some(name)) {
            Some(pinned) => Ok(self.only(pinned)),
            None => Err(self.lacks(name.to_owned())),
        }
    }

    /// The error for something that it does not pin.
    pub(crate) fn lacks(&self, wanted: String) -> Error {
        let location = self
            .file
            .as_ref()
            .map_or_else(|| "the embedded pin".into(), |(path, _)| path.display().to_string());
        let name =
            |pinned: &Pinned| pinned.name.clone().unwrap_or_else(|| pinned.location.address());
        Error::NotPinned { location, wanted, pinned: self.bundles.iter().map(name).collect() }
    }
}

/// What the commands ask of a [`Pin`]. It is no part of the stable API.
pub trait PinExt {
    /// Its bundles.
    fn bundles(&self) -> &[Pinned];

    /// The digest of each of its bundles for this platform.
    fn digests(&self) -> Vec<Digest>;

    /// The same pin, with `pinned` as its only bundle.
    fn only(&self, pinned: &Pinned) -> Pin;
}

impl PinExt for Pin {
    fn bundles(&self) -> &[Pinned] {
        &self.bundles
    }

    fn digests(&self) -> Vec<Digest> {
        self.bundles.iter().filter_map(Pinned::digest).collect()
    }

    fn only(&self, pinned: &Pinned) -> Pin {
        Self { bundles: vec![pinned.clone()], file: self.file.clone() }
    }
}

impl Pinned {
    /// The digest of its manifest for this platform.
    pub fn digest(&self) -> Option<Digest> {
        self.digests.get(&host_platform()).copied()
    }

    /// Its version, if that is stated and valid.
    pub fn semver(&self) -> Option<Version> {
        Version::parse(self.version.as_ref()?).ok()
    }

    /// The file name that `pack` gave its manifest for this platform.
    pub(crate) fn release_name(&self) -> Option<String> {
        let file =
            manifest::file_name(self.name.as_ref()?, self.version.as_ref()?, &host_platform());
        let is_schema1 = self.location.file_name() == schema1::FILE_NAME;
        (!is_schema1 && check_name("the release", &file).is_ok()).then_some(file)
    }

    /// Refuses a manifest from `key` that is older than the pinned one. A machine that installed
    /// that one by its digest has no record of its version.
    pub(crate) fn check_order(
        &self,
        key: &PublicKey,
        manifest: &Manifest,
        location: &str,
    ) -> Result<()> {
        let covers = self.key.as_ref() == Some(key) && self.name.as_ref() == Some(&manifest.name);
        let same_line =
            |pinned: &Version| pinned.pre.is_empty() || !manifest.version.pre.is_empty();
        match self.semver().filter(same_line) {
            Some(pinned) if covers && manifest.version.cmp_precedence(&pinned).is_lt() => {
                Err(Error::Rollback {
                    location: location.to_owned(),
                    name: manifest.name.clone(),
                    offered: manifest.version.to_string(),
                    newest: pinned.to_string(),
                })
            }
            _ => Ok(()),
        }
    }
}
