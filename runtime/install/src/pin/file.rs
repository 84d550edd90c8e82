//! `hrx.toml`: reading and finding a pin's file. The command writes it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Pin, PinExt, Pinned};
use crate::error::{Error, Result};
use crate::index::{Index, STABLE};
use crate::location::Location;
use crate::manifest::{check_name, host_platform};
use crate::{Digest, PublicKey, files, limits, text};

/// The format that is written, and the newest that is read.
pub const FORMAT: u64 = 2;

/// The name of a pin's file.
pub const PIN_FILE: &str = "hrx.toml";

/// The bundles that a project uses.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Format2 {
    /// The format's version.
    #[serde(default, rename = "format")]
    _format: u64,
    /// The bundles. Commands use the first unless they are told otherwise.
    #[serde(default)]
    bundle: Vec<Entry>,
}

/// One bundle. It has either `index` or `manifest`.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Entry {
    /// The bundle's name.
    name: String,
    /// The bundle's version.
    version: Option<String>,
    /// The URL of its index or its registry, or a path from this file's directory.
    index: Option<String>,
    /// The channel of that index which `hrx update` follows. By default, `stable`.
    channel: Option<String>,
    /// The manifest's URL, or its path from this file's directory.
    manifest: Option<String>,
    /// The minisign public key that vouches for updates.
    key: Option<PublicKey>,
    /// The id of the key that signed the index or the manifest.
    signed_by: Option<String>,
    /// The sequence number of the publisher's key list. No older list is followed.
    key_list: Option<u64>,
    /// The digest of the manifest for each platform.
    sha256: BTreeMap<String, Digest>,
}

/// The one bundle that a project uses, in format 1.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Format1 {
    /// The format's version.
    #[serde(default, rename = "format")]
    _format: u64,
    /// The bundle's name.
    name: Option<String>,
    /// The bundle's version.
    version: Option<String>,
    /// The manifest's URL, or its path from this file's directory.
    manifest: String,
    /// The digest of the manifest.
    sha256: Digest,
    /// The minisign public key that vouches for updates.
    key: Option<PublicKey>,
}

impl Pin {
    /// Reads the pin at `path`. A relative location in it is taken from the pin's directory.
    ///
    /// While that file exists, `hrx gc` keeps the bundles that were prepared from it.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut pin = Self::decode(&read_text(path)?, &path.display().to_string())?;
        for pinned in &mut pin.bundles {
            pinned.location = pinned.location.clone().relative_to(path.parent().unwrap_or(path));
        }
        Ok(Self { file: Some((files::absolute(path), pin.digests())), ..pin })
    }

    fn decode(text: &str, location: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: Option<u64>,
            bundle: Option<IgnoredAny>,
            #[serde(flatten)]
            others: BTreeMap<String, IgnoredAny>,
        }
        let text = text::plain(text);
        let invalid = |reason: String| Error::InvalidPin { location: location.to_owned(), reason };
        // The message is put together here because toml's own quotes the line, login and all.
        let syntax = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            invalid(format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        };
        let Head { format, bundle, others } = toml::from_str(&text).map_err(syntax)?;
        let bundles = match format {
            Some(found @ 3..) => {
                return Err(Error::NewerFormat {
                    location: location.to_owned(),
                    found,
                    supported: FORMAT,
                });
            }
            None | Some(0 | 1) if bundle.is_none() && !others.is_empty() => {
                vec![toml::from_str::<Format1>(&text).map_err(syntax)?.pinned().map_err(invalid)?]
            }
            _ => {
                let entries = toml::from_str::<Format2>(&text).map_err(syntax)?.bundle;
                entries.into_iter().map(Entry::pinned).collect::<Result<_, _>>().map_err(invalid)?
            }
        };
        let pin = Self { bundles, file: None };
        let mut names = pin.names();
        names.sort_unstable();
        if let Some([name, _]) = names.array_windows().find(|[name, next]| name == next) {
            return Err(invalid(format!("it holds the bundle {name} twice")));
        }
        Ok(pin)
    }
}

/// The text of the pin's file at `path`.
pub fn read_text(path: &Path) -> Result<String> {
    text::decode(&files::read_limited(path, "a pin", limits::INDEX)?).ok_or_else(|| {
        Error::InvalidPin {
            location: path.display().to_string(),
            reason: "it is not UTF-8 or UTF-16 text".into(),
        }
    })
}

impl Format1 {
    fn pinned(self) -> Result<Pinned, String> {
        let Self { name, version, manifest, sha256, key, .. } = self;
        let location = Location::parse(manifest).map_err(|error| error.message())?;
        let digests = [(host_platform(), sha256)].into();
        Ok(Pinned {
            name,
            version,
            location,
            channel: None,
            key,
            signed_by: None,
            key_list: None,
            digests,
        })
    }
}

impl Entry {
    fn pinned(self) -> Result<Pinned, String> {
        let Self { name, version, index, channel, manifest, key, signed_by, key_list, sha256 } =
            self;
        check_name("a bundle's name", &name).map_err(|fault| fault.to_string())?;
        let parse = |text: String| Location::parse(text).map_err(|error| error.message());
        let (location, channel) = match (index, manifest, channel) {
            (Some(index), None, channel) => {
                let location = match parse(index)? {
                    Location::Oci(oci) => Location::Oci(oci).join(&Index::file_name(&name)),
                    location => location,
                };
                (location, Some(channel.unwrap_or_else(|| STABLE.into())))
            }
            (None, Some(manifest), None) => (parse(manifest)?, None),
            _ => {
                return Err(format!(
                    "the bundle {name} needs either `index`, with or without `channel`, or `manifest`"
                ));
            }
        };
        Ok(Pinned {
            name: Some(name),
            version,
            location,
            channel,
            key,
            signed_by,
            key_list,
            digests: sha256,
        })
    }
}

impl FromStr for Pin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::decode(text, "the embedded pin")
    }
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
