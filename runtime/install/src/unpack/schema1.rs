//! Unpacks the `.tar.gz` of a schema 1 bundle, which holds only regular files.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};

use super::tree::Tree;
use crate::error::{ArchiveFault, Error, Result};
use crate::limits;
use crate::manifest::{self, Manifest};

/// The digest of `archive` has been checked already.
pub(crate) fn unpack(manifest: &Manifest, archive: File, name: &str, tree: &Tree) -> Result<()> {
    let invalid = |fault| Error::InvalidArchive { archive: name.to_owned(), fault };
    let undecodable = |error: io::Error| invalid(ArchiveFault::Undecodable(error.to_string()));
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(archive));
    let mut lacking: BTreeSet<&str> =
        manifest.entries.iter().map(|entry| entry.path.as_str()).collect();
    let (mut long_name, mut total) = (None, 0u64);
    // Raw, because the tar crate would read a long-name record of any size into memory.
    for member in tar.entries().map_err(undecodable)?.raw(true) {
        let mut member = member.map_err(undecodable)?;
        let kind = member.header().entry_type();
        total = total.saturating_add(member.size());
        if total > limits::SCHEMA1 {
            return Err(Error::TooLarge {
                location: name.to_owned(),
                what: "a schema 1 bundle's files",
                limit: limits::SCHEMA1,
            });
        }
        if kind.is_gnu_longname() && long_name.is_none() && member.size() <= limits::PATH as u64 {
            member.read_to_end(long_name.insert(Vec::new())).map_err(undecodable)?;
            continue;
        }
        let path = long_name.take().unwrap_or_else(|| member.path_bytes().into_owned());
        let path = String::from_utf8_lossy(&path).trim_end_matches('\0').to_owned();
        let Some(entry) = manifest::find(&manifest.entries, &path) else {
            return Err(invalid(ArchiveFault::Undeclared(path)));
        };
        if !kind.is_file() || !lacking.remove(path.as_str()) {
            return Err(invalid(ArchiveFault::Header(path)));
        }
        let mut file = tree.create(entry)?;
        file.fill(&mut member)?.map_err(undecodable)?;
        if Some(file.finish()?) != entry.digest() {
            return Err(invalid(ArchiveFault::Contents(path)));
        }
    }
    lacking.first().map_or(Ok(()), |path| Err(invalid(ArchiveFault::Missing((*path).to_owned()))))
}
