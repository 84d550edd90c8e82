//! File operations whose errors name the operation and the path.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hrx::internal::{IoContext, terminal};

use crate::interrupt;

/// Creates a directory and its parents.
pub fn create_dir(path: &Path) -> hrx::Result<()> {
    fs::create_dir_all(path).doing("create", path)
}

/// The directory that holds `path`; `.` for a bare name.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A temporary file in `directory` that has the permissions of any other new file.
pub fn temporary_file(directory: &Path) -> hrx::Result<tempfile::NamedTempFile> {
    create_dir(directory)?;
    tempfile::Builder::new()
        .prefix(".partial-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory)
        .inspect(|file| interrupt::temporary(file.path()))
        .doing("write in", directory)
}

/// A new directory in `directory` that is removed when it is dropped, or on Ctrl-C.
pub fn temporary_dir(directory: &Path, prefix: &str) -> hrx::Result<tempfile::TempDir> {
    create_dir(directory)?;
    tempfile::Builder::new()
        .prefix(prefix)
        .tempdir_in(directory)
        .inspect(|made| interrupt::temporary(made.path()))
        .doing("write in", directory)
}

/// Moves a temporary file to its final name.
pub fn persist(file: tempfile::NamedTempFile, path: &Path) -> hrx::Result<()> {
    file.persist(path).map(drop).map_err(|error| error.error).doing("write", path)
}

/// Writes a file and the directories above it. Readers see the old content or the new, never a part.
pub fn write(path: &Path, bytes: &[u8]) -> hrx::Result<()> {
    create_dir(parent(path))?;
    hrx::internal::replace(path, bytes)
}

/// Removes whatever is at `path`, including directories that a build left read-only.
pub fn remove(path: &Path) -> hrx::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            make_writable(path)?;
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    }
    .doing("remove", path)
}

fn make_writable(directory: &Path) -> io::Result<()> {
    fs::set_permissions(directory, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            make_writable(&entry.path())?;
        }
    }
    Ok(())
}

/// Takes the lock that guards `path`, and says so if that means waiting.
pub fn lock(path: &Path, what: &str) -> hrx::Result<File> {
    create_dir(parent(path))?;
    let path = path.with_added_extension("lock");
    let file = File::create(&path).doing("create", &path)?;
    if file.try_lock().is_err() {
        terminal::note(format!("Waiting for another hrx-bundle that is working on {what}"));
        file.lock().doing("lock", &path)?;
    }
    Ok(file)
}
