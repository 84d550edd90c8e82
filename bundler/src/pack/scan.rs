//! Lists a directory as a manifest's entries.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hrx::Digest;
use hrx::internal::{IoContext, limits};
use hrx::manifest::{Entry, Kind, check_entries};

use super::PackError;

/// The checked, sorted entries of `stage`. Files are not read, so their digests are all zero.
pub fn scan(stage: &Path) -> Result<Vec<Entry>, PackError> {
    let (mut entries, mut unlisted) = (Vec::new(), vec![String::new()]);
    while let Some(prefix) = unlisted.pop().filter(|_| entries.len() <= limits::ITEMS) {
        let dir = stage.join(&prefix);
        for child in fs::read_dir(&dir).doing("list", &dir)? {
            let child = child.doing("list", &dir)?;
            let unpackable = |problem| PackError::Unpackable { path: child.path(), problem };
            let name =
                child.file_name().into_string().map_err(|_| unpackable("its name is not UTF-8"))?;
            let (path, meta) =
                (format!("{prefix}{name}"), child.metadata().doing("read", &child.path())?);
            let kind = if meta.is_dir() {
                // A directory past the limit is listed, so that the check below names it.
                unlisted.extend(
                    (prefix.matches('/').count() < limits::DEPTH).then(|| format!("{path}/")),
                );
                Kind::Directory
            } else if meta.is_symlink() {
                let target =
                    fs::read_link(child.path()).doing("read", &child.path())?.into_os_string();
                Kind::Link {
                    target: target
                        .into_string()
                        .map_err(|_| unpackable("its target is not UTF-8"))?,
                }
            } else if meta.is_file() && crate::keys::is_secret(&child.path()) {
                return Err(unpackable("it is a secret key, which a release would publish"));
            } else if meta.is_file() {
                // Only the owner's bit, which no umask in use takes away.
                Kind::File {
                    size: meta.len(),
                    sha256: Digest::default(),
                    executable: meta.mode() & 0o100 != 0,
                }
            } else {
                return Err(unpackable("it is a device, a socket or a pipe"));
            };
            entries.push(Entry { path, kind });
        }
    }
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    check_entries(&entries)
        .map_err(|fault| PackError::Invalid { stage: stage.to_owned(), fault })?;
    if entries.is_empty() {
        return Err(PackError::Empty(stage.to_owned()));
    }
    Ok(entries)
}
