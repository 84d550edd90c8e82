//! The two loaders. They treat images as untrusted, touch no device and hold no `unsafe`.
//!
//! They check structure only: the machine code inside an image is not sandboxed.

pub(crate) mod analysis;
pub mod arguments;
#[allow(missing_docs, reason = "the fields have the names that the format gives them")]
pub mod hsaco;
mod metadata;
pub mod offload;
mod scan;
pub mod targets;
#[allow(missing_docs, reason = "the fields have the names that the format gives them")]
pub mod xdna;

use crate::error::ImageError;

/// The result of reading an image.
pub type Result<T> = std::result::Result<T, ImageError>;

/// The most memory that one loaded image may take.
const MAX_LOADED_BYTES: u64 = 1 << 30;
/// The most that the names of the kernels in an error may take.
const MAX_LISTED_BYTES: usize = 16 << 20;

/// `len` bytes at `offset`.
fn slice<'a>(bytes: &'a [u8], offset: u64, len: u64, part: &'static str) -> Result<&'a [u8]> {
    let range =
        || Some(usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(len)?).ok()?);
    range().and_then(|range| bytes.get(range)).ok_or(ImageError::Truncated { part })
}

/// Like [`slice()`], within one part of the file.
fn inside<'a>(bytes: &'a [u8], offset: u64, len: u64, part: &'static str) -> Result<&'a [u8]> {
    slice(bytes, offset, len, part).map_err(|_| ImageError::OutOfBounds { part })
}

/// Whether `len` bytes at `offset` lie within the first `size`.
fn fits(offset: u64, len: u64, size: u64) -> bool {
    offset <= size && len <= size - offset
}

fn valid(holds: bool, field: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(ImageError::Invalid { field }) }
}

fn at_most(size: u64, limit: u64, part: &'static str) -> Result<()> {
    if size <= limit { Ok(()) } else { Err(ImageError::Oversized { part, size, limit }) }
}

/// The position of the entry called `wanted`, or of the only one.
fn choose<'a>(names: impl Iterator<Item = &'a str>, wanted: Option<&str>) -> Result<usize> {
    let names: Vec<_> = names.collect();
    match wanted {
        Some(wanted) => names.iter().position(|name| *name == wanted),
        None => (names.len() == 1).then_some(0),
    }
    .ok_or_else(|| {
        // Names may share their bytes, so that together they are far larger than the file.
        let available = names.iter().scan(MAX_LISTED_BYTES, |room, name| {
            *room = room.checked_sub(name.len())?;
            Some((*name).to_owned())
        });
        ImageError::Entry { wanted: wanted.map(str::to_owned), available: available.collect() }
    })
}

/// Little-endian fields of a row whose length has been checked.
#[derive(Clone, Copy)]
struct Row<'a>(&'a [u8]);

impl Row<'_> {
    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        std::array::from_fn(|i| self.0[at + i])
    }

    fn u16(self, at: usize) -> u16 {
        u16::from_le_bytes(self.field(at))
    }

    fn u32(self, at: usize) -> u32 {
        u32::from_le_bytes(self.field(at))
    }

    fn u64(self, at: usize) -> u64 {
        u64::from_le_bytes(self.field(at))
    }
}
