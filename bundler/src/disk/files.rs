//! File operations whose errors name the operation and the path.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hrx_install::error::IoContext;
pub use hrx_install::files::remove;
use hrx_install::lock::LockFile;
use hrx_tools::terminal;

use super::interrupt;

/// Creates a directory and its parents.
pub fn create_dir(path: &Path) -> hrx_install::Result<()> {
    fs::create_dir_all(path).doing("create", path)
}

/// The directory that holds `path`; `.` for a bare name.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A temporary file in `directory` that has the permissions of any other new file.
pub fn temporary_file(directory: &Path) -> hrx_install::Result<tempfile::NamedTempFile> {
    create_dir(directory)?;
    tempfile::Builder::new()
        .prefix(".partial-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory)
        .inspect(|file| interrupt::temporary(file.path()))
        .doing("write in", directory)
}

/// A new directory in `directory` that is removed when it is dropped, or on Ctrl-C.
pub fn temporary_dir(directory: &Path, prefix: &str) -> hrx_install::Result<tempfile::TempDir> {
    create_dir(directory)?;
    tempfile::Builder::new()
        .prefix(prefix)
        .tempdir_in(directory)
        .inspect(|made| interrupt::temporary(made.path()))
        .doing("write in", directory)
}

/// Moves a temporary file to its final name.
pub fn persist(file: tempfile::NamedTempFile, path: &Path) -> hrx_install::Result<()> {
    file.persist(path).map(drop).map_err(|error| error.error).doing("write", path)
}

/// Writes a file and the directories above it. Readers see the old content or the new, never a part.
pub fn write(path: &Path, bytes: &[u8]) -> hrx_install::Result<()> {
    create_dir(parent(path))?;
    hrx_install::files::replace(path, bytes)
}

/// Takes the lock that guards `path`, and says so if that means waiting. It fails if the holder
/// shows no sign of life.
pub fn lock(path: &Path, what: &str) -> hrx_install::Result<LockFile> {
    create_dir(parent(path))?;
    LockFile::acquire(
        &path.with_added_extension("lock"),
        &format!("working on {what}"),
        &terminal::reporter(),
    )
}

/// The same for an entry of the build cache, but a silent holder is reported and waited for. An
/// earlier release of this program gives no signs of life, and may be compiling for an hour.
pub fn lock_in_cache(path: &Path, what: &str) -> hrx_install::Result<LockFile> {
    loop {
        match lock(path, what) {
            Err(silent @ hrx_install::Error::Locked { .. }) => terminal::warn(silent),
            locked => return locked,
        }
    }
}
