//! Small files, read within a limit and replaced in one step.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, IoContext, Result};

/// Reads the `what` at `path`, if it has at most `limit` bytes.
pub fn read_limited(path: &Path, what: &'static str, limit: u64) -> Result<Vec<u8>> {
    let location = || path.display().to_string();
    let file = match File::open(path) {
        Err(error) if is_absent(&error) => return Err(Error::NotFound { location: location() }),
        opened => opened.doing("read", path)?,
    };
    let size = file.metadata().doing("read", path)?.len();
    let mut bytes = Vec::new();
    if size <= limit {
        bytes.reserve_exact(size as usize + 1);
        file.take(limit + 1).read_to_end(&mut bytes).doing("read", path)?;
    }
    if size.max(bytes.len() as u64) > limit {
        return Err(Error::TooLarge { location: location(), what, limit });
    }
    Ok(bytes)
}

/// Whether `error` says that there is no such file.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// `path` from the root, or as it is if the working directory is gone.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// A new file in `dir` that is removed unless it is persisted. Its mode is what the umask allows.
pub fn temporary(dir: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .suffix(".tmp")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(dir)
}

/// Replaces `path` with `bytes`, so that a crash leaves either the old file or the new one.
///
/// A new file's mode is what the umask allows, and an old file's is kept.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = &fs::canonicalize(path).unwrap_or_else(|_| absolute(path));
    let dir = path.parent().unwrap_or(path);
    let mut file = temporary(dir).doing("write", path)?;
    if let Ok(old) = fs::metadata(path) {
        set_mode(file.path(), old.permissions().mode());
    }
    file.write_all(bytes).and_then(|()| file.as_file().sync_all()).doing("write", path)?;
    file.persist(path).doing("write", path)?;
    sync(dir)
}

/// Sets a mode if it can: some filesystems have none, and work all the same.
pub(crate) fn set_mode(path: &Path, mode: u32) {
    if let Err(error) = fs::set_permissions(path, Permissions::from_mode(mode)) {
        log::debug!("cannot set the mode of {}: {error}", path.display());
    }
}

/// Removes a file, or a directory with all in it, even where parts are read-only.
pub fn remove(path: &Path) -> Result<()> {
    fn make_writable(dir: &Path) {
        set_mode(dir, 0o775);
        for child in children(dir) {
            if child.is_dir() && !child.is_symlink() {
                make_writable(&child);
            }
        }
    }
    let removed = match fs::symlink_metadata(path) {
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            make_writable(path);
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    };
    match removed {
        Err(error) if is_absent(&error) => Ok(()),
        removed => removed.doing("remove", path),
    }
}

/// Removes what is only in the way. A failure is logged.
pub(crate) fn discard(path: &Path) {
    if let Err(error) = remove(path) {
        log::debug!("{}", error.message());
    }
}

/// Waits until the file or directory at `path` is on disk.
pub(crate) fn sync(path: &Path) -> Result<()> {
    match File::open(path).and_then(|file| file.sync_all()) {
        // Some network filesystems cannot sync a directory, and have no need to.
        Err(error)
            if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) =>
        {
            Ok(())
        }
        result => result.doing("sync", path),
    }
}

/// Fails if the filesystem that holds `dir` has fewer than `needed` bytes free.
pub(crate) fn require_space(dir: &Path, needed: u64) -> Result<()> {
    // Some network filesystems report no blocks at all.
    let known = rustix::fs::statvfs(dir).ok().filter(|disk| disk.f_blocks > 0);
    match known.map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize)) {
        Some(free) if free < needed => Err(Error::NoSpace { path: dir.to_owned(), needed, free }),
        _ => Ok(()),
    }
}

/// How long ago `path` was last written, if that can be told.
pub(crate) fn age(path: &Path) -> Option<std::time::Duration> {
    let modified = fs::symlink_metadata(path).and_then(|meta| meta.modified()).ok()?;
    Some(modified.elapsed().unwrap_or_default())
}

/// The paths in `dir`, sorted. An unreadable directory has none.
pub fn children(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|child| child.path()).collect();
    paths.sort();
    paths
}
