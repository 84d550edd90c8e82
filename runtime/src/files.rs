//! Small files, read within a limit and replaced in one step.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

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

pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// A name that no other thread, process or container is using.
pub(crate) fn unique_name() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    format!("{nanos:x}-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Replaces `path` with `bytes`, so that a crash leaves either the old file or the new one.
///
/// A new file's mode is what the umask allows, and an old file's is kept.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = &fs::canonicalize(path).unwrap_or_else(|_| crate::settings::absolute(path));
    let mode = fs::metadata(path).ok().map(|old| old.permissions().mode());
    let scratch = path.with_file_name(format!(".{}.tmp", unique_name()));
    let written = create(&scratch, bytes, mode).and_then(|file| file.sync_all());
    let renamed = written.and_then(|()| fs::rename(&scratch, path));
    renamed.inspect_err(|_| _ = fs::remove_file(&scratch)).doing("write", path)?;
    path.parent().map_or(Ok(()), sync)
}

/// Writes a new file.
pub(crate) fn create(path: &Path, bytes: &[u8], mode: Option<u32>) -> io::Result<File> {
    let mut file = OpenOptions::new().write(true).create_new(true).open(path)?;
    file.write_all(bytes)?;
    if let Some(mode) = mode {
        // Some filesystems have no modes, and work all the same.
        _ = file.set_permissions(Permissions::from_mode(mode));
    }
    Ok(file)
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
pub(crate) fn children(dir: &Path) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|child| child.path()).collect();
    paths.sort();
    paths
}
