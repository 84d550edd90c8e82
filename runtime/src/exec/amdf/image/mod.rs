//! The two loaders. They treat images as untrusted, touch no device and hold no `unsafe`.
//!
//! They check structure only: the machine code inside an image is not sandboxed.

pub mod hsaco;
mod metadata;
pub mod xdna;

pub type Result<T> = std::result::Result<T, ImageError>;

/// The most memory that one loaded image may take.
const MAX_LOADED_BYTES: u64 = 1 << 30;

const REBUILD: &str = "\nhint: the image is damaged or was not made for hrx; compile it again";

/// Why a GPU code object or an NPU image was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    /// The bytes are some other kind of file.
    #[error("this is not {expected}\nhint: compile the kernel for this device's target")]
    Format {
        /// The kind of file that was wanted.
        expected: &'static str,
    },
    /// A part of the image lies past the end of the file.
    #[error("the image's {part} is truncated{REBUILD}")]
    Truncated {
        /// The part.
        part: &'static str,
    },
    /// A part of the image lies outside the segment or table that should hold it.
    #[error("the image's {part} is out of bounds{REBUILD}")]
    OutOfBounds {
        /// The part.
        part: &'static str,
    },
    /// Two parts of the image claim the same bytes.
    #[error("the image's {parts} overlap or are out of order{REBUILD}")]
    Overlap {
        /// The parts.
        parts: &'static str,
    },
    /// A part of the image is larger than hrx accepts.
    #[error(
        "the image's {part} would take {size} bytes, and the limit is {limit}\nhint: pass large data in buffers"
    )]
    Oversized {
        /// The part.
        part: &'static str,
        /// Its size.
        size: u64,
        /// The largest size accepted.
        limit: u64,
    },
    /// A field holds a value that the format rules out.
    #[error("the image's {field} is not valid{REBUILD}")]
    Invalid {
        /// The field.
        field: &'static str,
    },
    /// The metadata note cannot be decoded.
    #[error("the code object's metadata cannot be read: {cause}{REBUILD}")]
    Metadata {
        /// What the decoder found.
        cause: String,
    },
    /// The image is in a version of the format that hrx does not read.
    #[error(
        "the image's metadata is version {found}, and hrx reads version {supported}\nhint: compile it with the bundle's compiler"
    )]
    Version {
        /// The image's version.
        found: u32,
        /// The version that hrx reads.
        supported: u32,
    },
    /// The image has a kind of relocation that hrx does not apply.
    #[error(
        "the image has a relocation of unknown type {kind}\nhint: link it fully, as a shared object"
    )]
    Relocation {
        /// The type's number.
        kind: u32,
    },
    /// A relocated address does not fit its field.
    #[error(
        "the address {address:#x} is out of range or misaligned for a relocation in the image\nhint: build position-independent code, and bind buffers at aligned offsets"
    )]
    Address {
        /// The address.
        address: u64,
    },
    /// The image refers to a symbol that it does not define.
    #[error(
        "the image needs the symbol {name:?} and does not define it\nhint: link its libraries into it"
    )]
    Undefined {
        /// The symbol.
        name: String,
    },
    /// The image does not hold the kernel that was asked for, or holds several and none was named.
    #[error("{}; it holds {available:?}\nhint: name one of those as the entry", match wanted {
        Some(name) => format!("the image has no kernel {name:?}"),
        None => "the image does not hold exactly one kernel".to_owned(),
    })]
    Entry {
        /// The name asked for.
        wanted: Option<String>,
        /// The kernels in the image.
        available: Vec<String>,
    },
    /// A kernel takes an argument that hrx cannot supply.
    #[error(
        "argument {index} of {kernel:?} is of the unsupported kind {kind:?}\nhint: pass only buffers and values; hidden arguments come from calls such as get_global_id or printf, and from building without optimisation"
    )]
    Argument {
        /// The kernel.
        kernel: String,
        /// The argument's position, from zero.
        index: usize,
        /// Its kind, as the metadata spells it.
        kind: String,
    },
    /// A kernel's stack has no known size.
    #[error(
        "{kernel:?} needs a stack of unknown size\nhint: remove recursion, indirect calls and variable-length arrays"
    )]
    DynamicStack {
        /// The kernel.
        kernel: String,
    },
}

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
    .ok_or_else(|| ImageError::Entry {
        wanted: wanted.map(str::to_owned),
        available: names.iter().take(16).map(|name| name.chars().take(128).collect()).collect(),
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
