//! `hrx.toml`: reading, writing and finding a pin's file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Pin;
use crate::error::{Error, IoContext, Result};
use crate::location::Location;
use crate::{Digest, PublicKey, files, limits, text};

const FORMAT: u64 = 1;

/// The name of a pin's file.
pub const PIN_FILE: &str = "hrx.toml";

/// The bundle that a project uses.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Fields {
    /// The format's version.
    #[serde(default)]
    format: u64,
    /// The bundle's name, for people to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// The bundle's version, for people to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    /// The manifest's URL, or its path from this file's directory.
    manifest: String,
    /// The digest of the manifest.
    sha256: Digest,
    /// The minisign public key that updates must be signed with.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    key: Option<PublicKey>,
}

impl Pin {
    /// Reads the pin at `path`. A relative location in it is taken from the pin's directory.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let location = path.display().to_string();
        let bytes = files::read_limited(path, "a pin", limits::SMALL_FILE)?;
        let Some(text) = text::decode(&bytes) else {
            return Err(Error::InvalidPin {
                location,
                reason: "it is not UTF-8 or UTF-16 text".into(),
            });
        };
        let pin = Self::decode(&text, location)?;
        Ok(Self { location: pin.location.relative_to(path.parent().unwrap_or(path)), ..pin })
    }

    fn decode(text: &str, location: String) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: Option<u64>,
        }
        let text = text::plain(text);
        // The message is put together here because toml's own quotes the line, login and all.
        let invalid = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let reason = format!("line {}: {}", before.matches('\n').count() + 1, error.message());
            Error::InvalidPin { location: location.clone(), reason }
        };
        let Head { format } = toml::from_str(&text).map_err(invalid)?;
        if let Some(found) = format.filter(|format| *format > FORMAT) {
            return Err(Error::NewerFormat { location, found, supported: FORMAT });
        }
        let Fields { name, version, manifest, sha256, key, .. } =
            toml::from_str(&text).map_err(invalid)?;
        let location = Location::parse(manifest)
            .map_err(|error| Error::InvalidPin { location, reason: error.summary() })?;
        Ok(Self { location, digest: sha256, key, name, version })
    }

    /// Writes the pin to `path`, with no login or query, and with a path relative to that file.
    #[doc(hidden)]
    pub fn save(&self, path: &Path) -> Result<()> {
        let manifest = match &self.location {
            Location::Path(manifest) => relative(manifest, path)?.display().to_string(),
            url => url.to_string(),
        };
        let Self { digest, key, name, version, .. } = self.clone();
        let fields = Fields { format: FORMAT, name, version, manifest, sha256: digest, key };
        let body = toml::to_string(&fields).map_err(std::io::Error::other).doing("write", path)?;
        let head = "# The bundle that this project uses. `hrx prepare` installs it.\n";
        files::replace(path, format!("{head}{body}").as_bytes())
    }
}

impl FromStr for Pin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::decode(text, "the embedded pin".into())
    }
}

/// `manifest` from the directory of `pin` if it lies inside that, and else as an absolute path.
fn relative(manifest: &Path, pin: &Path) -> Result<PathBuf> {
    let real = |file: &Path| {
        let file = crate::settings::absolute(file);
        let dir = file.parent().unwrap_or(&file);
        fs::canonicalize(dir).unwrap_or_else(|_| dir.to_owned())
    };
    let manifest =
        real(manifest).join(manifest.components().next_back().unwrap_or(Component::CurDir));
    if manifest.to_str().is_none() {
        return Err(Error::InvalidLocation {
            reason: "a pin cannot hold a path that is not UTF-8",
        });
    }
    Ok(manifest.strip_prefix(real(pin)).unwrap_or(&manifest).to_owned())
}

/// Finds the nearest `hrx.toml` in `dir` or above that the user or root owns.
///
/// A pin vouches for native code, so anyone else's is reported to `passed_over` with its owner.
pub fn find_pin(dir: &Path, mut passed_over: impl FnMut(&Path, u32)) -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    dir.ancestors().map(|dir| dir.join(PIN_FILE)).find(|path| {
        let (Ok(link), Ok(file)) = (fs::symlink_metadata(path), fs::metadata(path)) else {
            return false;
        };
        let stranger =
            [link.uid(), file.uid()].into_iter().find(|owner| ![user, 0].contains(owner));
        stranger.inspect(|owner| passed_over(path, *owner)).is_none() && file.is_file()
    })
}
