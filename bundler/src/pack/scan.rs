//! Lists a directory as a manifest's entries.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hrx_install::Digest;
use hrx_install::error::IoContext;
use hrx_install::limits;
use hrx_install::manifest::{Entry, Kind, check_entries};

use super::PackError;
use crate::recipe::text::Pattern;

/// The checked, sorted entries of `stage`, but for those that `exclude` covers. Files are not read,
/// so their digests are all zero.
pub fn scan(stage: &Path, exclude: &[Pattern]) -> Result<Vec<Entry>, PackError> {
    let (mut entries, mut unlisted) = (Vec::new(), vec![String::new()]);
    let mut unused: Vec<&Pattern> = exclude.iter().collect();
    while let Some(prefix) = unlisted.pop().filter(|_| entries.len() <= limits::ITEMS) {
        let dir = stage.join(&prefix);
        for child in fs::read_dir(&dir).doing("list", &dir)? {
            let child = child.doing("list", &dir)?;
            let inner = Path::new(&prefix).join(child.file_name());
            if exclude.iter().any(|pattern| pattern.covers_name(&inner)) {
                unused.retain(|pattern| !pattern.covers_name(&inner));
                continue;
            }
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
            } else if meta.is_file() && crate::disk::secret_key::is_secret_key(&child.path()) {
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
    for pattern in unused {
        hrx_tools::terminal::warn(format_args!(
            "nothing in {} matches --exclude {pattern}",
            stage.display()
        ));
    }
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    check_entries(&entries)
        .map_err(|fault| PackError::Invalid { stage: stage.to_owned(), fault })?;
    if entries.is_empty() {
        return Err(PackError::Empty(stage.to_owned()));
    }
    Ok(entries)
}
