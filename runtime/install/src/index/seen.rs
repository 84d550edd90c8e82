//! What this machine has accepted from each publisher. It outlives the cache, so that an old
//! index or key list cannot be passed off as the current one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{FORMAT, Index, KeyList};
use crate::error::{Error, IndexFault, IoContext, Result};
use crate::event::Reporter;
use crate::lock::LockFile;
use crate::{Digest, PublicKey, Settings, files, limits};

/// The newest key list and index of one bundle that lead back to one trusted key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    format: u64,
    name: String,
    /// The key that the user trusts.
    pub root: PublicKey,
    keys: Option<KeyList>,
    index: Option<SeenIndex>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SeenIndex {
    sequence: u64,
    sha256: Digest,
    signer: PublicKey,
    /// Each manifest that it lists, with the reason if it was withdrawn.
    manifests: BTreeMap<Digest, Option<String>>,
}

impl Seen {
    /// The keys that may sign for the root now.
    pub(crate) fn signers(&self) -> Vec<PublicKey> {
        self.keys.as_ref().map_or_else(|| vec![self.root.clone()], KeyList::signers)
    }

    /// The sequence number of the root's key list, if it has one.
    pub(crate) fn key_list(&self) -> Option<u64> {
        self.keys.as_ref().map(|list| list.sequence)
    }

    /// Whether the root has revoked the key with this id.
    pub fn has_revoked(&self, id: &str) -> bool {
        self.keys.iter().flat_map(|list| &list.revoked).any(|key| key.id() == id)
    }

    pub(crate) fn lists(&self, digest: Digest) -> bool {
        self.index.as_ref().is_some_and(|index| index.manifests.contains_key(&digest))
    }

    /// Why the release with this manifest was withdrawn, if it was.
    pub fn withdrawal(&self, digest: Digest) -> Option<&str> {
        self.index.as_ref()?.manifests.get(&digest)?.as_deref()
    }

    pub(crate) fn accept_keys(&mut self, new: &KeyList) -> Result<(), IndexFault> {
        if let Some(old) = &self.keys {
            check_sequence(old.sequence, new.sequence, old == new)?;
        }
        // A thief may have signed any sequence number, so what a revoked key said is forgotten.
        self.index.take_if(|index| new.revoked.contains(&index.signer));
        self.keys = Some(new.clone());
        Ok(())
    }

    pub(crate) fn accept_index(
        &mut self,
        new: &Index,
        sha256: Digest,
        signer: &PublicKey,
    ) -> Result<(), IndexFault> {
        if self.has_revoked(&signer.id()) {
            return Err(IndexFault::Revoked(signer.id()));
        } else if let Some(old) = &self.index {
            check_sequence(old.sequence, new.sequence, old.sha256 == sha256)?;
        }
        let manifests = new.releases.iter().flat_map(|listing| {
            listing.platforms.values().map(|build| (build.sha256, listing.withdrawn.clone()))
        });
        let (sequence, signer) = (new.sequence, signer.clone());
        self.index = Some(SeenIndex { sequence, sha256, signer, manifests: manifests.collect() });
        Ok(())
    }
}

fn check_sequence(seen: u64, offered: u64, is_same: bool) -> Result<(), IndexFault> {
    if offered < seen {
        Err(IndexFault::Stale { offered, seen })
    } else if offered == seen && !is_same {
        Err(IndexFault::Forked(seen))
    } else {
        Ok(())
    }
}

/// The directory `publishers-v1`, beside the trust store.
pub struct Publishers {
    dir: PathBuf,
    /// The copy in the system store, from which users learn what root has seen.
    shared: PathBuf,
}

impl Publishers {
    /// The directory that `settings` name. It need not exist.
    pub fn new(settings: &Settings) -> Self {
        let [dir, shared] =
            [settings.config_dir(), settings.system_dir()].map(|root| root.join("publishers-v1"));
        Self { dir, shared }
    }

    /// What this user or the system store has seen of the bundle `name`, under any key.
    pub fn of(&self, name: &str) -> Result<Vec<Seen>> {
        let paths = [&self.dir, &self.shared].into_iter().flat_map(|dir| records(&dir.join(name)));
        paths.map(|path| read(&path)).collect()
    }

    /// Copies what this user has seen of the bundle `name` into the system store, for all to read.
    pub fn share(&self, name: &str) -> Result<()> {
        let dir = self.shared.join(name);
        for path in records(&self.dir.join(name)) {
            fs::create_dir_all(&dir).doing("create", &dir)?;
            let copy = dir.join(path.file_name().unwrap_or_default());
            files::replace(&copy, &super::to_bytes(&read(&path)?))?;
            for (path, mode) in [(&copy, 0o644), (&dir, 0o755), (&self.shared, 0o755)] {
                files::set_mode(path, mode);
            }
        }
        Ok(())
    }

    /// What has been seen of the bundle `name` under `root`, which may be nothing.
    pub(crate) fn get(&self, name: &str, root: &PublicKey) -> Result<Seen> {
        match self.path(name, root) {
            path if path.exists() => read(&path),
            _ => Ok(Seen {
                format: FORMAT,
                name: name.to_owned(),
                root: root.clone(),
                keys: None,
                index: None,
            }),
        }
    }

    /// Applies `accept` to the stored record of what `seen` describes, under a lock.
    pub(crate) fn record(
        &self,
        seen: &Seen,
        reporter: &Reporter,
        accept: impl Fn(&mut Seen) -> Result<()>,
    ) -> Result<()> {
        let (path, dir) = (self.path(&seen.name, &seen.root), self.dir.join(&seen.name));
        fs::create_dir_all(&dir).map_err(|source| Error::ConfigUnusable { path: dir, source })?;
        let _held =
            LockFile::acquire(&path.with_extension("lock"), "recording an index", reporter)?;
        let mut stored = self.get(&seen.name, &seen.root)?;
        accept(&mut stored)?;
        files::replace(&path, &super::to_bytes(&stored))
    }

    fn path(&self, name: &str, root: &PublicKey) -> PathBuf {
        // An id is chosen by whoever makes the key, so it cannot name the file.
        self.dir.join(name).join(format!("{:.32}.json", Digest::of(root.to_string())))
    }
}

fn records(dir: &Path) -> Vec<PathBuf> {
    let mut paths = files::children(dir);
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "json"));
    paths
}

fn read(path: &Path) -> Result<Seen> {
    let bytes = files::read_limited(path, "a record of an index", limits::INDEX)?;
    super::parse(&bytes, &path.display().to_string(), |_| Ok(())).map_err(|error| match error {
        Error::Index { fault, .. } => {
            Error::InvalidTrustStore { path: path.to_owned(), reason: fault.to_string() }
        }
        error => error,
    })
}
