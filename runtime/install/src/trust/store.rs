//! The trusted keys, and the newest version seen from each. They outlive the cache.

use std::cmp::Ordering;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::PublicKey;
use crate::error::{Error, IoContext, Result};
use crate::event::Reporter;
use crate::lock::LockFile;
use crate::manifest::{Manifest, Version};
use crate::{Digest, Settings, files, limits, text};

const FORMAT: u64 = 1;

/// A key, and the one bundle name that it is limited to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustedKey {
    /// The key.
    pub key: PublicKey,
    /// With no name, it may sign any bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl TrustedKey {
    pub(crate) fn may_sign(&self, name: &str) -> bool {
        self.name.as_ref().is_none_or(|own| own == name)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Newest {
    key: PublicKey,
    name: String,
    platform: String,
    version: Version,
    sha256: Digest,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Contents {
    format: u64,
    #[serde(default)]
    keys: Vec<TrustedKey>,
    #[serde(default)]
    newest: Vec<Newest>,
}

/// The user's `trust.json`.
pub struct TrustStore {
    path: PathBuf,
    reporter: Reporter,
}

impl TrustStore {
    /// The store that `settings` name. It need not exist.
    pub fn new(settings: &Settings, reporter: &Reporter) -> Self {
        Self { path: settings.config_dir().join("trust.json"), reporter: reporter.clone() }
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The trusted keys, in the order in which they were added.
    pub fn keys(&self) -> Result<Vec<TrustedKey>> {
        Ok(self.read()?.keys)
    }

    /// Trusts a key. Limiting it to a name ends any trust in it for all names, and the reverse.
    pub fn add(&self, new: TrustedKey) -> Result<()> {
        self.change(|contents| {
            contents
                .keys
                .retain(|old| old.key != new.key || old.name.is_some() == new.name.is_some());
            if !contents.keys.contains(&new) {
                contents.keys.push(new.clone());
            }
        })
    }

    /// Stops trusting the keys that `matches`. The versions seen from them are kept.
    pub fn remove(&self, matches: impl Fn(&TrustedKey) -> bool) -> Result<()> {
        self.change(|contents| contents.keys.retain(|trusted| !matches(trusted)))
    }

    /// Refuses a manifest that goes back from what `key` was seen to sign. A pre-release that
    /// was seen holds back only other pre-releases.
    pub(crate) fn check_order(
        &self,
        key: &PublicKey,
        manifest: &Manifest,
        digest: Digest,
        location: &str,
    ) -> Result<()> {
        let contents = self.read()?;
        let ahead = |seen: &&Newest| {
            seen.covers(key, manifest)
                && (seen.version.pre.is_empty() || !manifest.version.pre.is_empty())
                && seen.sha256 != digest
                && manifest.version.cmp_precedence(&seen.version).is_le()
        };
        contents.newest.iter().find(ahead).map_or(Ok(()), |seen| {
            Err(Error::Rollback {
                location: location.to_owned(),
                name: manifest.name.clone(),
                offered: manifest.version.to_string(),
                newest: seen.version.to_string(),
            })
        })
    }

    /// Records `manifest` as the newest from `key`, unless a newer one is known.
    pub(crate) fn record(
        &self,
        key: &PublicKey,
        manifest: &Manifest,
        sha256: Digest,
    ) -> Result<()> {
        let (name, platform, version) =
            (manifest.name.clone(), manifest.platform.clone(), manifest.version.clone());
        let new = Newest { key: key.clone(), name, platform, version, sha256 };
        self.change(|contents| {
            let same_line =
                |seen: &Newest| seen.version.pre.is_empty() == new.version.pre.is_empty();
            match contents
                .newest
                .iter_mut()
                .find(|seen| seen.covers(key, manifest) && same_line(seen))
            {
                Some(seen) if new.version.cmp_precedence(&seen.version) == Ordering::Less => {}
                Some(seen) => *seen = new.clone(),
                None => contents.newest.push(new.clone()),
            }
        })
    }

    fn read(&self) -> Result<Contents> {
        #[derive(Deserialize)]
        struct Head {
            format: u64,
        }
        // Someone else's home, as a container's user often inherits, holds no store of ours.
        // This comes before the read, since another process may create the store in between.
        if fs::symlink_metadata(&self.path).is_err() {
            return Ok(Contents { format: FORMAT, ..Contents::default() });
        }
        let bytes = files::read_limited(&self.path, "a trust store", limits::MANIFEST)?;
        let damaged = |reason: String| Error::InvalidTrustStore { path: self.path.clone(), reason };
        let text = text::ascii(&bytes);
        let Head { format } =
            serde_json::from_str(&text).map_err(|error| damaged(error.to_string()))?;
        if format > FORMAT {
            let location = self.path.display().to_string();
            return Err(Error::NewerFormat { location, found: format, supported: FORMAT });
        }
        serde_json::from_str(&text).map_err(|error| damaged(error.to_string()))
    }

    /// Applies `edit` under a lock. An edit that changes nothing writes nothing.
    fn change(&self, edit: impl Fn(&mut Contents)) -> Result<()> {
        let edited = || {
            let before = self.read()?;
            let mut after = before.clone();
            edit(&mut after);
            Ok::<_, Error>((after != before).then_some(after))
        };
        if edited()?.is_none() {
            return Ok(());
        }
        let dir = self.path.parent().unwrap_or(&self.path);
        fs::create_dir_all(dir)
            .map_err(|source| Error::ConfigUnusable { path: dir.to_owned(), source })?;
        let lock = self.path.with_extension("lock");
        let _held = LockFile::acquire(&lock, "changing the trust store", &self.reporter)?;
        let Some(contents) = edited()? else {
            return Ok(());
        };
        let json = serde_json::to_string_pretty(&contents).doing("write", &self.path)?;
        files::replace(&self.path, format!("{json}\n").as_bytes())
    }
}

impl Newest {
    fn covers(&self, key: &PublicKey, manifest: &Manifest) -> bool {
        self.key == *key && self.name == manifest.name && self.platform == manifest.platform
    }
}
