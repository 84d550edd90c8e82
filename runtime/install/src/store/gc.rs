//! Frees what the cache no longer needs.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::{MANIFEST, Store, WORK, notes};
use crate::error::{Error, Result};
use crate::lock::{self, Attempt};
use crate::pin::PinExt;
use crate::{Digest, Pin, files};

/// What a collection did, or in a dry run would do.
#[derive(Debug, Default, Serialize)]
pub struct Collection {
    /// What was removed.
    pub removed: Vec<Removed>,
    /// The bundles that were kept.
    pub kept: Vec<Kept>,
    /// What could not be removed.
    #[serde(skip)]
    pub failures: Vec<Error>,
}

/// Something that a collection removed.
#[derive(Debug, Serialize)]
pub struct Removed {
    /// A bundle's name and version, or the kind of file.
    pub what: String,
    /// Where it was.
    pub path: PathBuf,
    /// The space that it took.
    pub bytes: u64,
}

/// A bundle that a collection kept.
#[derive(Debug, Serialize)]
pub struct Kept {
    /// Its name and version.
    pub what: String,
    /// The digest of its manifest.
    pub digest: Digest,
    /// Why it was kept.
    pub reason: String,
}

impl Collection {
    fn remove(&mut self, what: &str, path: &Path, action: impl FnOnce() -> Result<()>) {
        let bytes = disk_use(path);
        match action() {
            Ok(()) => {
                self.removed.push(Removed { what: what.to_owned(), path: path.to_owned(), bytes })
            }
            Err(error) => self.failures.push(error),
        }
    }
}

/// What became of a bundle that was to be removed.
pub enum Removal {
    /// It is gone. These pins still name it.
    Removed(Vec<PathBuf>),
    /// A running program has it open.
    InUse,
}

impl Store {
    /// Each bundle that a known pin names, with that pin. With `tidy`, vanished pins are forgotten.
    pub fn pinned(&self, tidy: bool) -> Vec<(Digest, PathBuf)> {
        let mut pinned = Vec::new();
        for notes::KnownPin { note, path, digest } in self.pins() {
            match Pin::read(&path) {
                Ok(pin) => {
                    pinned.extend(pin.digests().into_iter().map(|digest| (digest, path.clone())))
                }
                Err(Error::NotFound { .. }) if tidy => files::discard(&note),
                Err(Error::NotFound { .. }) => {}
                // Another user's pin, or one in the middle of a merge, still protects its bundle.
                Err(_) => pinned.push((digest, path)),
            }
        }
        pinned.sort();
        pinned.dedup();
        pinned
    }

    /// Removes the bundle `digest`, whole or damaged, unless a program has it open.
    pub fn remove(&self, digest: Digest) -> Result<Removal> {
        let dir = self.bundle_dir(digest);
        let lease = File::open(dir.join(MANIFEST));
        if lease.as_ref().is_ok_and(|lease| lock::try_exclusive(lease) == Attempt::Busy) {
            return Ok(Removal::InUse);
        }
        self.retire(&dir)?;
        self.forget(digest);
        let pins = self.pinned(true).into_iter().filter(|(pinned, _)| *pinned == digest);
        Ok(Removal::Removed(pins.map(|(_, path)| path).collect()))
    }

    /// Removes leftovers, and whatever is neither loaded, pinned, the default, nor used `lately`.
    /// Each of `others` is a folder that another part keeps here, and what to call its files, which
    /// go by their age.
    pub fn collect(&self, lately: Duration, others: &[(&str, &str)], dry_run: bool) -> Collection {
        let mut done = Collection::default();
        let delete = |path: &Path| if dry_run { Ok(()) } else { files::remove(path) };
        let pinned = self.pinned(!dry_run);
        for digest in self.digests() {
            let dir = self.bundle_dir(digest);
            let what = self
                .get(digest)
                .ok()
                .flatten()
                .map_or_else(|| "a damaged bundle".into(), |bundle| bundle.manifest.title());
            let lease = File::open(dir.join(MANIFEST));
            let reason =
                if lease.as_ref().is_ok_and(|lease| lock::try_exclusive(lease) == Attempt::Busy) {
                    "in use".into()
                } else if let Some((_, path)) = pinned.iter().find(|(pinned, _)| *pinned == digest)
                {
                    format!("pinned by {}", path.display())
                } else if self.default_bundle() == Some(digest) {
                    "last prepared".into()
                } else if let Some(role) =
                    notes::ROLES.iter().find(|role| self.last_with_role(role) == Some(digest))
                {
                    format!("last prepared with a {role}")
                } else if notes::idle(&dir).is_none_or(|idle| idle < lately) {
                    "used lately".into()
                } else {
                    done.remove(&what, &dir, || if dry_run { Ok(()) } else { self.retire(&dir) });
                    continue;
                };
            done.kept.push(Kept { what, digest, reason });
        }
        self.leftovers(|path| done.remove("an interrupted install", path, || delete(path)));
        let is_stale = |path: &&PathBuf| files::age(path).is_some_and(|age| age >= lately);
        let work = files::children(&self.root.join(WORK));
        let is_download = |path: &&PathBuf| {
            path.extension().is_some_and(|extension| extension == "part")
                && !path.with_extension("lock").exists()
        };
        for path in work.iter().filter(is_download).filter(is_stale) {
            if !done.removed.iter().any(|removed| removed.path == *path) {
                done.remove("an unfinished download", path, || delete(path));
            }
        }
        for (folder, what) in others {
            for path in files_below(&self.root.join(folder)).iter().filter(is_stale) {
                done.remove(what, path, || delete(path));
            }
        }
        done
    }
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::symlink_metadata(path) {
        Ok(meta) if meta.is_dir() => {
            files::children(path).iter().flat_map(|child| files_below(child)).collect()
        }
        Ok(_) => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

fn disk_use(path: &Path) -> u64 {
    files_below(path)
        .iter()
        .filter_map(|file| fs::symlink_metadata(file).ok())
        .map(|meta| meta.blocks() * 512)
        .sum()
}
