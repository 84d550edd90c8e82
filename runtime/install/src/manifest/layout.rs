//! The one tar that a list of entries gives.
//!
//! Every header byte follows from the manifest. The packer writes these bytes and the installer
//! compares with them, so it never acts on a name from an archive, knows which files a frame holds
//! without reading it, and unpacks exactly what GNU tar would.

use std::ops::Range;

use tar::{EntryType, Header};

use super::{Entry, Kind};

/// The unit of a tar.
pub const BLOCK: u64 = 512;
/// The zeros that end a tar.
pub const ENDING: u64 = 2 * BLOCK;
/// The time of every entry: 1980-01-01, since GNU tar warns about 1970.
pub const MTIME: u64 = 315_532_800;

/// The room for a name or a link's target in a header.
const FIELD: usize = 100;

/// Where an entry lies in the tar.
#[derive(Clone, Debug)]
pub struct Span {
    /// The offset of its first header.
    pub start: u64,
    /// A file's contents.
    pub data: Range<u64>,
    /// The offset after its padding.
    pub end: u64,
}

/// The span of each of `entries`.
pub fn spans(entries: &[Entry]) -> Vec<Span> {
    let mut offset = 0;
    let span = |entry: &Entry| {
        let data = offset + header(entry).len() as u64;
        let span = Span {
            start: offset,
            data: data..data + entry.size(),
            end: data + entry.size().next_multiple_of(BLOCK),
        };
        offset = span.end;
        span
    };
    entries.iter().map(span).collect()
}

/// The bytes before an entry's contents: GNU long-name records where needed, then its header.
pub fn header(entry: &Entry) -> Vec<u8> {
    let (kind, mode, slash, target) = match &entry.kind {
        Kind::Directory => (EntryType::Directory, 0o755, "/", ""),
        Kind::Link { target } => (EntryType::Symlink, 0o777, "", target.as_str()),
        Kind::File { executable: true, .. } => (EntryType::Regular, 0o755, "", ""),
        Kind::File { .. } => (EntryType::Regular, 0o644, "", ""),
    };
    let name = format!("{}{slash}", entry.path);
    let mut bytes = Vec::with_capacity(BLOCK as usize);
    for (long, text) in [(EntryType::GNULongLink, target), (EntryType::GNULongName, &name)] {
        if text.len() > FIELD {
            bytes.extend(block(long, 0o644, text.len() as u64 + 1, "././@LongLink", "").as_bytes());
            bytes.extend(text.as_bytes());
            bytes.resize((bytes.len() + 1).next_multiple_of(BLOCK as usize), 0);
        }
    }
    bytes.extend(block(kind, mode, entry.size(), &name, target).as_bytes());
    bytes
}

fn block(kind: EntryType, mode: u32, size: u64, name: &str, target: &str) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header.set_mtime(MTIME);
    let fields = header.as_old_mut();
    for (field, text) in [(&mut fields.name, name), (&mut fields.linkname, target)] {
        let length = text.len().min(FIELD);
        field[..length].copy_from_slice(&text.as_bytes()[..length]);
    }
    header.set_cksum();
    header
}
