//! A pin: the bundle that a project uses.

#[cfg(feature = "pin")]
pub(crate) mod file;

use crate::location::Location;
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
#[cfg_attr(not(feature = "pin"), expect(dead_code))]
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
}
