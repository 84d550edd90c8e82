//! An install in progress: stage, sync, rename.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, RenameFlags};

use super::{BUNDLES, Depth, FILES, MANIFEST, SIGNATURE, Store, WORK, check, notes, remove};
use crate::error::{Error, IoContext, Result};
use crate::event::Reporter;
use crate::fetch::frames::Partial;
use crate::lock::{self, Attempt, LockFile};
use crate::manifest::{Kind, Manifest};
use crate::unpack::tree::Tree;
use crate::{Digest, files};

/// With more entries than this, one sync of the filesystem is far quicker than one for each.
const SYNC_EACH: usize = 64;
/// Where there are no locks, only age tells a leftover from another process's work.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

/// A private directory that becomes a bundle, or is removed when dropped.
pub(crate) struct Staging {
    store: Store,
    dir: PathBuf,
    /// Locked, which tells a sweep that this directory's owner is alive.
    handle: File,
}

impl Store {
    /// Waits until no other process is installing `digest`, or until `patience` runs out.
    pub(crate) fn take_turn(
        &self,
        digest: Digest,
        title: &str,
        patience: Duration,
        reporter: &Reporter,
    ) -> Result<Option<LockFile>> {
        let path = self.make_dir(WORK)?.join(format!("{digest}.lock"));
        let keep_waiting =
            lock::patiently(reporter, &path, format!("installing {title}"), patience);
        LockFile::acquire(&path, Some(self.file_mode()), keep_waiting)
            .map_err(|source| self.unusable(source))
    }

    fn unusable(&self, source: io::Error) -> Error {
        Error::CacheUnusable { path: self.root.clone(), source }
    }

    pub(crate) fn partial_path(&self, digest: Digest) -> PathBuf {
        self.root.join(WORK).join(format!("{digest}.part"))
    }

    /// Opens what an earlier download of `digest` left, or starts anew.
    pub(crate) fn partial(&self, digest: Digest) -> Option<Partial> {
        let path = self.partial_path(digest);
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .ok()?;
        _ = file.set_permissions(Permissions::from_mode(self.file_mode()));
        Some(Partial { path, file })
    }

    /// Calls `found` on what killed processes left behind. A download that can resume is not that.
    pub(super) fn leftovers(&self, mut found: impl FnMut(&Path)) {
        for path in files::children(&self.root.join(WORK)) {
            let is_installed = || {
                path.file_stem().is_some_and(|digest| self.root.join(BUNDLES).join(digest).is_dir())
            };
            if path.extension().is_some_and(|extension| extension == "part") && !is_installed() {
                continue;
            }
            let Ok(handle) = File::open(&path) else {
                continue;
            };
            match lock::try_exclusive(&handle) {
                Attempt::Held if lock::still_at(&handle, &path) => found(&path),
                Attempt::Unsupported if files::age(&path).is_some_and(|age| age > ABANDONED) => {
                    found(&path)
                }
                _ => {}
            }
        }
    }

    pub(crate) fn sweep(&self) {
        self.leftovers(|path| _ = remove(path));
    }

    /// Takes a bundle's directory out of `bundles-v1` in one step, then deletes it.
    pub(super) fn retire(&self, dir: &Path) -> Result<()> {
        let trash = self.make_dir(WORK)?.join(format!("{}.old", files::unique_name()));
        match fs::rename(dir, &trash) {
            Ok(()) => {
                // A sweep in another process may be removing it too.
                _ = remove(&trash);
                Ok(())
            }
            // An overlay cannot rename what is in a lower layer. With no manifest, nothing loads.
            Err(_) => remove(&dir.join(MANIFEST)).and_then(|()| remove(dir)).doing("remove", dir),
        }
    }
}

impl Staging {
    pub(crate) fn new(store: &Store) -> Result<Self> {
        let work = store.make_dir(WORK)?;
        store.make_dir(BUNDLES)?;
        loop {
            let dir = work.join(format!("{}.new", files::unique_name()));
            fs::create_dir(&dir).map_err(|source| store.unusable(source))?;
            _ = fs::set_permissions(&dir, Permissions::from_mode(store.dir_mode()));
            // A sweep may take the directory before it is locked.
            match File::open(&dir) {
                Ok(handle)
                    if lock::try_exclusive(&handle) != Attempt::Busy
                        && lock::still_at(&handle, &dir) =>
                {
                    return Ok(Self { store: store.clone(), dir, handle });
                }
                Err(error) if !files::is_absent(&error) => return Err(store.unusable(error)),
                _ => {}
            }
        }
    }

    pub(crate) fn lay_out(&self, manifest: &Manifest) -> Result<Tree> {
        Tree::lay_out(self.dir.join(FILES), &manifest.entries, self.store.dir_mode())
    }

    /// A path in the staging directory, for a file that the caller removes again.
    #[cfg(feature = "schema1")]
    pub(crate) fn scratch(&self) -> PathBuf {
        self.dir.join("scratch")
    }

    /// Syncs the staged files, whose digests the caller has checked, and gives them their name.
    pub(crate) fn publish(
        self,
        manifest: &Manifest,
        bytes: &[u8],
        signature: Option<&[u8]>,
    ) -> Result<()> {
        let record = check::survey(&self.dir.join(FILES), manifest)?.record;
        let beside = [
            (MANIFEST, Some(bytes)),
            (SIGNATURE, signature),
            (check::RECORD, Some(record.as_bytes())),
            (notes::USED, Some(&[][..])),
        ];
        for (name, bytes) in beside {
            let path = self.dir.join(name);
            bytes
                .map(|bytes| files::create(&path, bytes, Some(0o444)))
                .transpose()
                .doing("write", &path)?;
        }
        self.sync(manifest, signature.is_some())?;

        let digest = Digest::of(bytes);
        let target = self.store.bundle_dir(digest);
        if let Err(error) = fs::rename(&self.dir, &target) {
            if fs::symlink_metadata(&target).is_err() {
                return Err(error).doing("create", &target);
            }
            // Another process came first, or this is a repair.
            let is_whole = matches!(self.store.get(digest), Ok(Some(there)) if there.check(Depth::Contents).is_ok());
            if !is_whole {
                self.replace(&target, bytes)?;
            }
        }
        files::sync(&self.store.root.join(BUNDLES))
    }

    fn sync(&self, manifest: &Manifest, signed: bool) -> Result<()> {
        if manifest.entries.len() > SYNC_EACH {
            return rustix::fs::syncfs(&self.handle).doing("sync", &self.dir);
        }
        let root = self.dir.join(FILES);
        let entries =
            manifest.entries.iter().filter(|entry| !matches!(entry.kind, Kind::Link { .. }));
        let beside =
            [Some(MANIFEST), signed.then_some(SIGNATURE), Some(FILES)].into_iter().flatten();
        let mut paths = entries
            .map(|entry| root.join(&entry.path))
            .chain(beside.map(|name| self.dir.join(name)));
        paths.try_for_each(|path| files::sync(&path))?;
        files::sync(&self.dir)?;
        files::sync(&self.store.root)
    }

    /// Puts the staged bundle in place of the damaged one at `target`.
    fn replace(&self, target: &Path, manifest: &[u8]) -> Result<()> {
        // Swapping only the files keeps the manifest, and so the leases of running programs.
        let intact = fs::read(target.join(MANIFEST)).is_ok_and(|old| old == manifest);
        let (new, old) = if intact {
            (self.dir.join(FILES), target.join(FILES))
        } else {
            (self.dir.clone(), target.to_owned())
        };
        if rustix::fs::renameat_with(CWD, &new, CWD, &old, RenameFlags::EXCHANGE).is_ok() {
            return files::sync(target);
        }
        self.store.retire(target)?;
        fs::rename(&self.dir, target).doing("create", target)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        _ = remove(&self.dir);
    }
}
