//! The manifest: what a release holds. `docs/formats.md` is its specification.
//!
//! The format is stable. These types are shared with `hrx-bundle`, and are not.

mod check;
pub mod layout;
pub(crate) mod schema1;
pub(crate) mod strict;

use std::collections::{BTreeMap, BTreeSet};

pub use check::{check_entries, check_name, resolve};
pub use semver::Version;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::error::{Error, ManifestFault, Result};

/// The schema that `hrx-bundle` writes, and the newest that is read.
pub const SCHEMA: u64 = 2;

/// Where `hrx-bundle build` describes a stage, relative to its root.
pub const STAGE_DESCRIPTION: &str = "share/hrx/stage.json";

/// This machine's platform, as manifests spell it.
pub fn host_platform() -> String {
    format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS)
}

/// The bundle's name, the version and the platform in a file name of the form
/// `NAME-VERSION-PLATFORM.json`. An alias such as `latest.json` has none.
pub fn parse_file_name(file: &str) -> Option<(&str, Version, &str)> {
    let stem = file.strip_suffix(".json")?;
    let (rest, platform) = stem.split_at(stem.rmatch_indices('-').nth(1)?.0);
    rest.match_indices('-').find_map(|(dash, _)| {
        Some((&rest[..dash], Version::parse(&rest[dash + 1..]).ok()?, &platform[1..]))
    })
}

/// The file name of a release's manifest.
pub fn file_name(name: &str, version: impl std::fmt::Display, platform: &str) -> String {
    format!("{name}-{version}-{platform}.json")
}

/// A release's manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Manifest {
    /// The format's number.
    pub schema: u64,
    /// The bundle's name.
    pub name: String,
    /// The bundle's version.
    pub version: Version,
    /// The processor and operating system, such as `x86_64-linux`.
    pub platform: String,
    /// The device targets that its compiler serves.
    #[serde(default)]
    pub targets: Vec<String>,
    /// The shared libraries, in load order.
    #[serde(default)]
    pub libraries: Vec<LibraryEntry>,
    /// What the libraries need of the host.
    #[serde(default)]
    pub host: HostNeeds,
    /// Everything in the bundle, sorted by the bytes of the path.
    pub entries: Vec<Entry>,
    /// The archive that holds the entries.
    pub archive: Archive,
}

/// A shared library in a bundle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LibraryEntry {
    /// Its file, or a link to it.
    pub path: String,
    /// The name that other libraries know it by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soname: Option<String>,
    /// What it is for, such as `compiler` or `device`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// The interface that it offers, such as `vulkan-1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abi: Option<String>,
    /// The paths of the bundle's libraries that it needs. Each is earlier in the load order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// The paths of those that the dynamic loader finds by itself, since they cannot be loaded
    /// before it: they need it in turn, or their symbols depend on it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finds: Vec<String>,
    /// Other paths that mean this library: its identical copies, or where it was before it was
    /// given a private soname.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// Whether it takes symbols from whoever opens it, and so cannot be loaded alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plugin: bool,
    /// Whether it is loaded only when it is asked for by name, as one of several alternatives is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_request: bool,
}

impl LibraryEntry {
    /// Whether loading the whole bundle loads it.
    pub fn is_loaded_with_bundle(&self) -> bool {
        !self.plugin && !self.on_request
    }
}

/// What a bundle needs of the machine that loads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HostNeeds {
    /// The oldest glibc that works, such as `2.34`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glibc: Option<String>,
    /// The oldest libstdc++ that works, as its `GLIBCXX` version, such as `3.4.29`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glibcxx: Option<String>,
    /// The libraries that the host must provide.
    #[serde(default)]
    pub sonames: Vec<String>,
    /// The symbol versions that are asked of each host library, by its soname.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<String, BTreeSet<String>>,
}

/// The numbers of a version such as `3.4.29`, which compare as the versions do.
pub fn dotted(version: &str) -> Option<Vec<u32>> {
    version.split('.').map(|part| part.parse().ok()).collect()
}

/// A directory, link or file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Entry {
    /// Its path from the bundle's root, with `/` between components.
    pub path: String,
    /// What it is.
    #[serde(flatten)]
    pub kind: Kind,
}

/// The type of an entry, with what is recorded for that type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Kind {
    /// A directory.
    Directory,
    /// A symbolic link.
    Link {
        /// Where it points, relative to its directory.
        target: String,
    },
    /// A regular file.
    File {
        /// Its length. Zero in a manifest converted from schema 1, which has no sizes.
        size: u64,
        /// The digest of its contents.
        sha256: Digest,
        /// Whether it may be executed.
        executable: bool,
    },
}

impl Entry {
    /// A file's length, and zero for anything else.
    pub fn size(&self) -> u64 {
        match self.kind {
            Kind::File { size, .. } => size,
            _ => 0,
        }
    }

    /// A file's digest.
    pub fn digest(&self) -> Option<Digest> {
        match self.kind {
            Kind::File { sha256, .. } => Some(sha256),
            _ => None,
        }
    }
}

/// Finds `path` among sorted `entries`.
pub fn find<'a>(entries: &'a [Entry], path: &str) -> Option<&'a Entry> {
    let index = entries.binary_search_by(|entry| entry.path.as_str().cmp(path));
    index.ok().map(|index| &entries[index])
}

/// The `.tar.zst` of a release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Archive {
    /// Its file name. It lies beside the manifest.
    pub file: String,
    /// Its length.
    pub size: u64,
    /// Its digest.
    pub sha256: Digest,
    /// The length of the tar inside.
    pub tar_size: u64,
    /// The digest of the tar inside, which does not depend on the compressor.
    pub tar_sha256: Digest,
    /// What compressed it.
    pub compressor: Compressor,
    /// Its zstd frames, in order.
    pub frames: Vec<Frame>,
}

/// The compressor that made an archive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Compressor {
    /// Always `zstd`.
    pub name: String,
    /// The library's version.
    pub version: String,
    /// The compression level.
    pub level: i32,
}

/// One independent zstd frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Frame {
    /// Its compressed length.
    pub size: u64,
    /// The length that it decodes to.
    pub tar_size: u64,
    /// The digest of its compressed bytes.
    pub sha256: Digest,
}

impl Manifest {
    /// Reads and checks the manifest in `bytes`. Errors name `location`.
    pub fn parse(bytes: &[u8], location: &str) -> Result<Self> {
        let invalid = |fault| Error::InvalidManifest { location: location.to_owned(), fault };
        let syntax = |error: serde_json::Error| invalid(ManifestFault::Syntax(error.to_string()));
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let manifest: Self = match strict::number_of(bytes, "schema").map_err(syntax)? {
            1 => schema1::convert(serde_json::from_slice(bytes).map_err(syntax)?),
            SCHEMA => serde_json::from_slice(bytes).map_err(syntax)?,
            found => {
                return Err(Error::NewerFormat {
                    location: location.to_owned(),
                    found,
                    supported: SCHEMA,
                });
            }
        };
        check::check_manifest(&manifest).map_err(invalid)?;
        Ok(manifest)
    }

    /// The bytes that `hrx-bundle pack` writes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec_pretty(self).expect("a manifest has only string keys");
        bytes.push(b'\n');
        bytes
    }

    /// `NAME-VERSION-PLATFORM`, which starts the name of each of the release's files.
    pub fn stem(&self) -> String {
        format!("{}-{}-{}", self.name, self.version, self.platform)
    }

    /// `NAME VERSION`, for messages.
    pub fn title(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    /// The length of all files together.
    pub fn unpacked_size(&self) -> u64 {
        self.entries.iter().map(Entry::size).fold(0, u64::saturating_add)
    }

    /// The file at `path`, or that the link at `path` leads to.
    pub fn file(&self, path: &str) -> Option<&Entry> {
        find(&self.entries, &resolve(&self.entries, path).ok()?)
            .filter(|entry| entry.digest().is_some())
    }

    /// A manifest with no entries and no archive.
    pub(crate) fn bare(schema: u64, name: &str) -> Self {
        Self {
            schema,
            name: name.to_owned(),
            version: Version::new(0, 0, 0),
            platform: host_platform(),
            targets: Vec::new(),
            libraries: Vec::new(),
            host: HostNeeds::default(),
            entries: Vec::new(),
            archive: Archive::default(),
        }
    }
}
