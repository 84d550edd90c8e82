//! Whether an installed bundle's files are still what its manifest says.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Installed;
use crate::digest::{Hasher, hash_file};
use crate::error::{Error, IoContext, Result};
use crate::manifest::{self, Entry, Kind, Manifest};
use crate::{Digest, files, sync};

/// Holds the digest of every file's inode, size, mode and times, as they were when last hashed.
pub(super) const RECORD: &str = "record";

/// How far a check goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Depth {
    /// Hash the files only if they differ from the record.
    Record,
    /// Hash the files.
    Contents,
}

/// What a look at every entry found.
pub(super) struct Survey {
    pub(super) record: String,
    /// A file was written so lately that another write could leave the same time.
    unsettled: bool,
}

impl Installed {
    pub(crate) fn check(&self, depth: Depth) -> Result<()> {
        let (root, record) = (self.files(), self.dir.join(RECORD));
        // The survey comes first, so that a change during hashing fails the record next time.
        let survey = survey(&root, &self.manifest)?;
        let recorded = files::read_limited(&record, "a record", 256)
            .is_ok_and(|bytes| bytes == survey.record.as_bytes());
        if !recorded || depth == Depth::Contents {
            log::debug!("hashing every file in {}", root.display());
            hash_all(&root, &self.manifest.entries).inspect_err(|_| {
                // Or the next warm start would pass what has just failed.
                files::discard(&record);
            })?;
        }
        if !recorded && !survey.unsettled {
            self.store.try_write(&record, survey.record.as_bytes());
        }
        Ok(())
    }
}

fn damaged(path: &Path, problem: &'static str) -> Error {
    Error::Damaged { path: path.to_owned(), problem }
}

/// Checks all that needs no file read: nothing missing, nothing extra, and each type and size.
pub(super) fn survey(root: &Path, manifest: &Manifest) -> Result<Survey> {
    let look = |path: &Path| match fs::symlink_metadata(path) {
        Err(error) if files::is_absent(&error) => Err(damaged(path, "is missing")),
        meta => meta.doing("read", path),
    };
    if !look(root)?.is_dir() {
        return Err(damaged(root, "is not a directory"));
    }
    refuse_extras(root, "", &manifest.entries)?;
    let (mut hasher, mut unsettled) = (Hasher::default(), false);
    for entry in &manifest.entries {
        let path = root.join(&entry.path);
        let meta = look(&path)?;
        match &entry.kind {
            Kind::Directory if meta.is_dir() => {
                refuse_extras(&path, &format!("{}/", entry.path), &manifest.entries)?
            }
            Kind::Link { target }
                if fs::read_link(&path).is_ok_and(|found| found.as_os_str() == target.as_str()) => {
            }
            Kind::File { size, executable, .. }
                if meta.is_file() && (meta.len() == *size || manifest.schema == 1) =>
            {
                // Only a lost bit counts: some filesystems show every file as executable.
                if *executable && meta.mode() & 0o111 == 0 {
                    return Err(damaged(&path, "is no longer executable"));
                }
                unsettled |= meta
                    .modified()
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() < 2));
                identity(&meta).iter().for_each(|number| hasher.update(number.to_le_bytes()));
            }
            _ => return Err(damaged(&path, "was changed")),
        }
    }
    Ok(Survey { record: format!("1 {}\n", hasher.finish()), unsettled })
}

/// The device number is left out: it changes with each mount, and the change time cannot be set.
fn identity(meta: &Metadata) -> [i64; 7] {
    let (inode, size) = (meta.ino().cast_signed(), meta.len().cast_signed());
    [
        inode,
        size,
        meta.mode().into(),
        meta.mtime(),
        meta.mtime_nsec(),
        meta.ctime(),
        meta.ctime_nsec(),
    ]
}

fn refuse_extras(dir: &Path, prefix: &str, entries: &[Entry]) -> Result<()> {
    for child in fs::read_dir(dir).doing("list", dir)? {
        let name = child.doing("list", dir)?.file_name();
        if name
            .to_str()
            .is_none_or(|name| manifest::find(entries, &format!("{prefix}{name}")).is_none())
        {
            return Err(damaged(&dir.join(name), "is not part of the bundle"));
        }
    }
    Ok(())
}

fn hash_all(root: &Path, entries: &[Entry]) -> Result<()> {
    let mut files: Vec<(&Entry, Digest)> =
        entries.iter().filter_map(|entry| Some((entry, entry.digest()?))).collect();
    files.sort_by_key(|(entry, _)| std::cmp::Reverse(entry.size()));
    sync::for_each(&files, sync::cores().min(8), |(entry, expected)| {
        let path = root.join(&entry.path);
        if hash_file(&path)? == *expected { Ok(()) } else { Err(damaged(&path, "was changed")) }
    })
}
