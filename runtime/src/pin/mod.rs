//! A pin: the bundle that a project uses.

#[cfg(feature = "pin")]
pub(crate) mod file;

use crate::error::{Error, Result};
use crate::location::Location;
use crate::manifest::{Manifest, Version, check_name, host_platform, schema1};
use crate::{Digest, PublicKey};

/// A manifest's location and digest, and the key for updates, as `hrx prepare --save` writes them.
///
/// An application embeds its pin, and so gets the same bytes wherever it runs. Reading one takes
/// the `pin` feature.
///
/// ```no_run
/// # macro_rules! include_str { ($path:literal) => { "" } }
/// let pin: hrx::Pin = include_str!("../hrx.toml").parse()?;
/// let bundle = hrx::Request::pinned(&pin).prepare()?;
/// # Ok::<(), hrx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pin {
    pub(crate) location: Location,
    pub(crate) digest: Digest,
    pub(crate) key: Option<PublicKey>,
    pub(crate) name: Option<String>,
    pub(crate) version: Option<String>,
}

impl Pin {
    /// The digest of the pinned manifest.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The file name that `pack` gave the pinned manifest, if it is for this platform.
    pub(crate) fn release_name(&self) -> Option<String> {
        let (name, version) = (self.name.as_ref()?, self.version.as_ref()?);
        let file = format!("{name}-{version}-{}.json", host_platform());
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
        match self.version.as_ref().and_then(|version| Version::parse(version).ok()) {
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
