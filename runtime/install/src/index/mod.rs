//! `NAME.index`: every published release of one bundle, and which one each channel is at.
//!
//! `docs/formats.md` is the specification. These types are shared with `hrx-bundle`.

mod keys;
mod seen;
mod signed;

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

pub use keys::KeyList;
pub use seen::{Publishers, Seen};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use signed::Signed;

use crate::Digest;
use crate::error::{Error, IndexFault, Result};
use crate::limits;
use crate::manifest::{Version, check_name, strict};

/// The format of indexes and key lists that is written, and the newest that is read.
pub const FORMAT: u64 = 1;

/// The channel that is followed when none is named. It never holds a pre-release.
pub const STABLE: &str = "stable";

/// A publisher's list of the releases of one bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Index {
    /// The format's number.
    pub format: u64,
    /// The bundle's name.
    pub name: String,
    /// Grows with each change, so that a client can tell an old copy from a new one.
    pub sequence: u64,
    /// When clients stop following it, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<u64>,
    /// For how many days each signing keeps it valid. Only the publisher reads this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valid_days: Option<u32>,
    /// The version that each channel is at.
    pub channels: BTreeMap<String, Version>,
    /// The releases, from the lowest version to the highest.
    pub releases: Vec<Listing>,
}

/// One version in an index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Listing {
    /// The version.
    pub version: Version,
    /// The channels that it was ever published to, which a withdrawal may move back to it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub channels: BTreeSet<String>,
    /// Why it was withdrawn, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withdrawn: Option<String>,
    /// Its build for each platform, such as `x86_64-linux`.
    pub platforms: BTreeMap<String, Build>,
}

/// One version for one platform.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Build {
    /// The digest of its manifest.
    pub sha256: Digest,
    /// The files that make it out of an earlier release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deltas: Vec<Delta>,
}

/// A file beside the index that makes one release out of another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Delta {
    /// The digest of the manifest of the release that it starts from.
    pub from: Digest,
    /// Its file name.
    pub file: String,
    /// Its length.
    pub size: u64,
    /// Its digest.
    pub sha256: Digest,
}

impl Index {
    /// An index with no releases, which has not been published.
    pub fn new(name: &str) -> Self {
        Self {
            format: FORMAT,
            name: name.to_owned(),
            sequence: 0,
            expires: None,
            valid_days: None,
            channels: BTreeMap::new(),
            releases: Vec::new(),
        }
    }

    /// The name of the file that holds the index of the bundle `name`.
    pub fn file_name(name: &str) -> String {
        format!("{name}.index")
    }

    /// Reads and checks the index in `bytes`. Errors name `location`.
    pub fn parse(bytes: &[u8], location: &str) -> Result<Self> {
        parse(bytes, location, Self::check)
    }

    /// The bytes that are published.
    pub fn to_bytes(&self) -> Vec<u8> {
        to_bytes(self)
    }

    /// The release with this version. Build metadata, the part after `+`, makes no difference.
    pub fn listing(&self, version: &Version) -> Option<&Listing> {
        Some(&self.releases[self.position(version).ok()?])
    }

    /// Where `version` is in `releases`, or else where it belongs.
    pub fn position(&self, version: &Version) -> Result<usize, usize> {
        self.releases.binary_search_by(|listing| listing.version.cmp_precedence(version))
    }

    /// The release that `channel` is at, if a client may be sent there.
    pub fn head(&self, channel: &str) -> Result<&Listing, IndexFault> {
        let Some(listing) = self.channels.get(channel).and_then(|version| self.listing(version))
        else {
            let known = self.channels.keys().cloned().collect();
            return Err(IndexFault::NoChannel { channel: channel.to_owned(), known });
        };
        let version = listing.version.to_string();
        if let Some(reason) = &listing.withdrawn {
            Err(IndexFault::Withdrawn { version, reason: reason.clone() })
        } else if channel == STABLE && !listing.version.pre.is_empty() {
            Err(IndexFault::PreRelease(version))
        } else {
            Ok(listing)
        }
    }

    /// The file name of the manifest of `version` for `platform`. It lies beside the index.
    pub fn manifest_name(&self, version: &Version, platform: &str) -> String {
        crate::manifest::file_name(&self.name, version, platform)
    }

    /// The release that has a manifest with this digest, with its platform and its build.
    pub fn find(&self, digest: Digest) -> Option<(&Listing, &str, &Build)> {
        self.releases.iter().find_map(|listing| {
            let (platform, build) =
                listing.platforms.iter().find(|(_, build)| build.sha256 == digest)?;
            Some((listing, platform.as_str(), build))
        })
    }

    /// Fails if the index has expired.
    pub fn check_fresh(&self) -> Result<(), IndexFault> {
        match self.expires.and_then(|expires| now().checked_sub(expires)) {
            Some(seconds) => Err(IndexFault::Expired(seconds)),
            None => Ok(()),
        }
    }

    fn check(&self) -> Result<(), String> {
        check_head(&self.name, self.sequence)?;
        for pair in self.releases.windows(2) {
            if pair[0].version.cmp_precedence(&pair[1].version).is_ge() {
                return Err(format!("version {} is repeated or out of order", pair[1].version));
            }
        }
        for (channel, version) in &self.channels {
            named("a channel", channel)?;
            if self.listing(version).is_none() {
                return Err(format!("the channel {channel} is at {version}, which is not listed"));
            }
        }
        for listing in &self.releases {
            listing.channels.iter().try_for_each(|channel| named("a channel", channel))?;
            listing.withdrawn.iter().try_for_each(|reason| check_reason(reason))?;
            if listing.platforms.is_empty() {
                return Err(format!("version {} has no platform", listing.version));
            }
            for (platform, build) in &listing.platforms {
                named("a platform", platform)?;
                named("a manifest's file name", &self.manifest_name(&listing.version, platform))?;
                build.deltas.iter().try_for_each(|delta| named("a delta's file", &delta.file))?;
            }
        }
        Ok(())
    }
}

impl Listing {
    /// Its build for `platform`.
    pub fn build(&self, platform: &str) -> Result<&Build, IndexFault> {
        self.platforms.get(platform).ok_or_else(|| IndexFault::NoPlatform {
            version: self.version.to_string(),
            platform: platform.to_owned(),
            known: self.platforms.keys().cloned().collect(),
        })
    }
}

/// Checks the reason for a withdrawal, which clients print.
pub fn check_reason(reason: &str) -> Result<(), String> {
    if reason.is_empty() || reason.len() > limits::REASON || reason.contains(char::is_control) {
        return Err(format!("a reason must be one line of 1 to {} bytes", limits::REASON));
    }
    Ok(())
}

/// The time in seconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn named(field: &'static str, name: &str) -> Result<(), String> {
    check_name(field, name).map_err(|fault| fault.to_string())
}

fn check_head(name: &str, sequence: u64) -> Result<(), String> {
    named("the name", name)?;
    if !(1..=limits::SEQUENCE).contains(&sequence) {
        return Err(format!("the sequence number must be from 1 to {}", limits::SEQUENCE));
    }
    Ok(())
}

fn parse<T: DeserializeOwned>(
    bytes: &[u8],
    location: &str,
    check: fn(&T) -> Result<(), String>,
) -> Result<T> {
    let location = || location.to_owned();
    let invalid =
        |reason| Error::Index { location: location(), fault: IndexFault::Invalid(reason) };
    let syntax = |error: serde_json::Error| invalid(error.to_string());
    if bytes.len() as u64 > limits::INDEX {
        return Err(Error::TooLarge {
            location: location(),
            what: "an index",
            limit: limits::INDEX,
        });
    }
    let found = strict::number_of(bytes, "format").map_err(syntax)?;
    if found > FORMAT {
        return Err(Error::NewerFormat { location: location(), found, supported: FORMAT });
    }
    let document = serde_json::from_slice(bytes).map_err(syntax)?;
    check(&document).map_err(invalid)?;
    Ok(document)
}

fn to_bytes(document: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(document).expect("every key is a string");
    bytes.push(b'\n');
    bytes
}
