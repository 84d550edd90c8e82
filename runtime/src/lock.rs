//! Advisory locks. They save work, and nothing's correctness rests on them: some cluster
//! filesystems have none.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::event::Reporter;

/// The outcome of asking for an exclusive lock without waiting.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attempt {
    Held,
    Busy,
    Unsupported,
}

pub(crate) fn try_exclusive(file: &File) -> Attempt {
    match file.try_lock() {
        Ok(()) => Attempt::Held,
        Err(TryLockError::WouldBlock) => Attempt::Busy,
        Err(TryLockError::Error(_)) => Attempt::Unsupported,
    }
}

/// Whether `path` still names the open `file`.
pub(crate) fn still_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

/// Takes a shared lock, unless that takes longer than `patience`: anyone who can read a file can
/// hold its lock for ever.
pub(crate) fn share(file: &File, patience: Duration) {
    let start = Instant::now();
    while matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
        && start.elapsed() < patience
    {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A `keep_waiting` for [`LockFile::acquire`], which says what the holder of `path` is `doing`.
pub(crate) fn patiently(
    reporter: &Reporter,
    path: &Path,
    doing: String,
    patience: Duration,
) -> impl FnMut(Duration) -> bool {
    let mut notice = Duration::from_secs(1);
    move |waited| {
        if waited > notice && waited < patience {
            reporter.note(format_args!(
                "waiting for another process that is {doing} (it holds {})",
                path.display()
            ));
            notice += Duration::from_secs(30);
        }
        waited < patience
    }
}

/// A lock file, which is removed when the lock is released.
pub(crate) struct LockFile {
    path: PathBuf,
    _file: File,
}

impl LockFile {
    /// Takes the lock at `path`, for as long as `keep_waiting` agrees to the time waited so far.
    ///
    /// Gives `None` if it did not agree, or if the filesystem has no locks.
    pub(crate) fn acquire(
        path: &Path,
        mode: Option<u32>,
        mut keep_waiting: impl FnMut(Duration) -> bool,
    ) -> io::Result<Option<Self>> {
        let start = Instant::now();
        loop {
            // NFS locks only files that are open for writing. Elsewhere, reading is enough.
            let writable = OpenOptions::new().write(true).create(true).truncate(false).open(path);
            let file = writable.or_else(|denied| File::open(path).map_err(|_| denied))?;
            if let Some(mode) = mode {
                _ = file.set_permissions(Permissions::from_mode(mode));
            }
            match try_exclusive(&file) {
                Attempt::Held if still_at(&file, path) => {
                    return Ok(Some(Self { path: path.to_owned(), _file: file }));
                }
                // The holder removed the file between our opening and locking it.
                Attempt::Held => {}
                Attempt::Busy if keep_waiting(start.elapsed()) => {
                    std::thread::sleep(
                        (start.elapsed() / 8)
                            .clamp(Duration::from_millis(2), Duration::from_millis(200)),
                    );
                }
                Attempt::Busy => return Ok(None),
                Attempt::Unsupported => {
                    _ = fs::remove_file(path);
                    return Ok(None);
                }
            }
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
