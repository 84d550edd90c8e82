//! An install in progress: stage, sync, rename.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, RenameFlags};

use super::{BUNDLES, Depth, FILES, MANIFEST, SIGNATURE, Store, WORK, check, notes};
use crate::error::{Error, IoContext, Result};
use crate::event::Reporter;
use crate::fetch::frames::Partial;
use crate::lock::{self, Attempt, LockFile};
use crate::manifest::{Kind, Manifest};
use crate::unpack::tree::Tree;
use crate::{Digest, files, sync};

/// How many files are synced at once. The filesystem serves them with one commit.
const SYNCS: usize = 32;
/// Where there are no locks, only age tells a leftover from another process's work.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

/// A private directory that becomes a bundle, or is removed when dropped.
pub(crate) struct Staging {
    store: Store,
    dir: PathBuf,
    /// Locked, which tells a sweep that this directory's owner is alive.
    _handle: File,
}

impl Store {
    /// Waits up to `limit` until no other process is installing `digest`. The lock only saves
    /// work, so where it cannot be had, the install goes on without it.
    pub(crate) fn take_turn(
        &self,
        digest: Digest,
        title: &str,
        limit: Duration,
        reporter: &Reporter,
    ) -> Result<Option<LockFile>> {
        let (path, doing) =
            (self.make_dir(WORK)?.join(format!("{digest}.lock")), format!("installing {title}"));
        match LockFile::acquire_within(&path, Some(self.file_mode()), limit, &doing, reporter) {
            Err(Error::Locked { .. }) => {
                reporter.note(format_args!(
                    "installing {title} without waiting any longer for that process"
                ));
                Ok(None)
            }
            Err(Error::Io { source, .. }) => Err(self.unusable(source)),
            locked => locked.map(Some),
        }
    }

    /// A new directory in `work-v1`, which the caller removes.
    fn work_dir(&self, suffix: &str) -> Result<PathBuf> {
        let made =
            tempfile::Builder::new().prefix("").suffix(suffix).tempdir_in(self.make_dir(WORK)?);
        Ok(made.map_err(|source| self.unusable(source))?.keep())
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
            .inspect_err(|error| {
                log::debug!("cannot keep a download in {}: {error}", path.display())
            })
            .ok()?;
        files::set_mode(&path, self.file_mode());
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
        self.leftovers(files::discard);
    }

    /// Takes a bundle's directory out of `bundles-v1` in one step, then deletes it.
    pub(super) fn retire(&self, dir: &Path) -> Result<()> {
        let trash = self.work_dir(".old")?;
        let renamed = fs::rename(dir, &trash);
        // A sweep in another process may be removing it too.
        files::discard(&trash);
        renamed.or_else(|error| {
            // An overlay cannot rename what is in a lower layer. With no manifest, nothing loads.
            log::debug!("removing {} in place: {error}", dir.display());
            files::remove(&dir.join(MANIFEST)).and_then(|()| files::remove(dir))
        })
    }
}

impl Staging {
    pub(crate) fn new(store: &Store) -> Result<Self> {
        store.make_dir(BUNDLES)?;
        loop {
            let dir = store.work_dir(".new")?;
            files::set_mode(&dir, store.dir_mode());
            // A sweep may take the directory before it is locked.
            match File::open(&dir) {
                Ok(handle)
                    if lock::try_exclusive(&handle) != Attempt::Busy
                        && lock::still_at(&handle, &dir) =>
                {
                    return Ok(Self { store: store.clone(), dir, _handle: handle });
                }
                Err(error) if !files::is_absent(&error) => return Err(store.unusable(error)),
                _ => {}
            }
        }
    }

    /// Where the bundle's files go.
    pub(crate) fn files(&self) -> PathBuf {
        self.dir.join(FILES)
    }

    pub(crate) fn lay_out(&self, manifest: &Manifest) -> Result<Tree> {
        Tree::lay_out(self.files(), &manifest.entries, self.store.dir_mode())
    }

    /// A path in the staging directory, for a file that the caller removes again.
    #[cfg(feature = "schema1")]
    pub(crate) fn scratch(&self) -> PathBuf {
        self.dir.join("scratch")
    }

    /// Syncs the staged files, whose digests the caller has checked, and gives them their name.
    /// The result is a lease, which keeps `gc` off until the bundle has been opened.
    pub(crate) fn publish(
        self,
        manifest: &Manifest,
        bytes: &[u8],
        signature: Option<&[u8]>,
    ) -> Result<File> {
        let record = check::survey(&self.dir.join(FILES), manifest)?.record;
        let beside = [
            (MANIFEST, Some(bytes)),
            (SIGNATURE, signature),
            (check::RECORD, Some(record.as_bytes())),
            (notes::USED, Some(&[][..])),
        ];
        for (name, bytes) in beside {
            if let Some(bytes) = bytes {
                let path = self.dir.join(name);
                fs::write(&path, bytes).doing("write", &path)?;
                files::set_mode(&path, 0o444);
            }
        }
        let own = self.dir.join(MANIFEST);
        let mut lease = File::open(&own).doing("read", &own)?;
        lock::share(&lease, &own);
        self.sync(manifest, signature.is_some())?;

        let digest = Digest::of(bytes);
        let target = self.store.bundle_dir(digest);
        if let Err(error) = fs::rename(&self.dir, &target) {
            if fs::symlink_metadata(&target).is_err() {
                return Err(error).doing("create", &target);
            }
            // Another process came first, or this is a repair.
            let theirs = target.join(MANIFEST);
            let intact = fs::read(&theirs).is_ok_and(|old| old == bytes);
            if intact && let Ok(file) = File::open(&theirs) {
                lock::share(&file, &theirs);
                lease = file;
            }
            let is_whole = matches!(self.store.get(digest), Ok(Some(there)) if there.check(Depth::Contents).is_ok());
            if !is_whole {
                self.replace(&target, intact)?;
            }
        }
        files::sync(&self.store.root.join(BUNDLES))?;
        Ok(lease)
    }

    fn sync(&self, manifest: &Manifest, signed: bool) -> Result<()> {
        let root = self.dir.join(FILES);
        let entries =
            manifest.entries.iter().filter(|entry| !matches!(entry.kind, Kind::Link { .. }));
        let beside =
            [Some(MANIFEST), signed.then_some(SIGNATURE), Some(FILES)].into_iter().flatten();
        let paths: Vec<PathBuf> = entries
            .map(|entry| root.join(&entry.path))
            .chain(beside.map(|name| self.dir.join(name)))
            .collect();
        sync::for_each(&paths, SYNCS, |path| files::sync(path))?;
        files::sync(&self.dir)?;
        files::sync(&self.store.root)
    }

    /// Puts the staged bundle in place of the damaged one at `target`.
    fn replace(&self, target: &Path, intact: bool) -> Result<()> {
        // Swapping only the files keeps an `intact` manifest, and so the leases of running programs.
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
        files::discard(&self.dir);
    }
}
