//! Why a code object or an NPU image was refused.

use std::fmt;

/// Why a GPU code object or an NPU image was refused.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImageError {
    /// The bytes are some other kind of file.
    Format {
        /// The kind of file that was wanted.
        expected: &'static str,
    },
    /// A part of the image lies past the end of the file.
    Truncated {
        /// The part.
        part: &'static str,
    },
    /// A part of the image lies outside the segment or table that should hold it.
    OutOfBounds {
        /// The part.
        part: &'static str,
    },
    /// Two parts of the image claim the same bytes.
    Overlap {
        /// The parts.
        parts: &'static str,
    },
    /// A part of the image is larger than hrx accepts.
    Oversized {
        /// The part.
        part: &'static str,
        /// Its size.
        size: u64,
        /// The largest size accepted.
        limit: u64,
    },
    /// A field holds a value that the format rules out.
    Invalid {
        /// The field.
        field: &'static str,
    },
    /// The metadata note cannot be decoded.
    Metadata {
        /// What the decoder found.
        cause: String,
    },
    /// The image is in a version of the format that hrx does not read.
    Version {
        /// The image's version.
        found: u32,
        /// The version that hrx reads.
        supported: u32,
    },
    /// The image has a kind of relocation that hrx does not apply.
    Relocation {
        /// The type's number.
        kind: u32,
    },
    /// A relocated address does not fit its field.
    Address {
        /// The address.
        address: u64,
    },
    /// The image refers to a symbol that it does not define.
    Undefined {
        /// The symbol.
        name: String,
    },
    /// The image does not hold the kernel that was asked for, or holds several and none was named.
    Entry {
        /// The name asked for.
        wanted: Option<String>,
        /// The kernels in the image.
        available: Vec<String>,
    },
    /// A kernel takes an argument that hrx cannot supply.
    Argument {
        /// The kernel.
        kernel: String,
        /// The argument's position, from zero.
        index: usize,
        /// Its kind, as the metadata spells it.
        kind: String,
    },
    /// An offload bundle cannot be unpacked.
    #[non_exhaustive]
    Bundle {
        /// What is wrong with it.
        cause: String,
    },
    /// A kernel's stack has no known size.
    DynamicStack {
        /// The kernel.
        kernel: String,
    },
}

impl ImageError {
    /// What is wrong with the image, without the hint.
    pub fn message(&self) -> String {
        match self {
            Self::Format { expected } => format!("this is not {expected}"),
            Self::Truncated { part } => format!("the image's {part} is truncated"),
            Self::OutOfBounds { part } => format!("the image's {part} is out of bounds"),
            Self::Overlap { parts } => format!("the image's {parts} overlap or are out of order"),
            Self::Oversized { part, size, limit } => {
                format!("the image's {part} would take {size} bytes, and the limit is {limit}")
            }
            Self::Invalid { field } => format!("the image's {field} is not valid"),
            Self::Metadata { cause } => {
                format!("the code object's metadata cannot be read: {cause}")
            }
            Self::Version { found, supported } => format!(
                "the image's metadata is version {found}, and hrx reads version {supported}"
            ),
            Self::Relocation { kind } => {
                format!("the image has a relocation of unknown type {kind}")
            }
            Self::Address { address } => format!(
                "the address {address:#x} is out of range or misaligned for a relocation in the image"
            ),
            Self::Undefined { name } => {
                format!("the image needs the symbol {name:?} and does not define it")
            }
            Self::Entry { wanted: Some(name), available } => {
                let similar = Vec::from_iter(available.iter().filter(|it| it.contains(name)));
                let holds = match similar.len() {
                    0 => format!("it holds {}", listed(available)),
                    _ => format!("these have that in their names: {}", listed(&similar)),
                };
                format!("the image has no kernel {name:?}; {holds}")
            }
            Self::Entry { wanted: None, available } => {
                format!(
                    "the image does not hold exactly one kernel; it holds {}",
                    listed(available)
                )
            }
            Self::Argument { kernel, index, kind } => {
                format!("argument {index} of {kernel:?} is of the unsupported kind {kind:?}")
            }
            Self::Bundle { cause } => format!("the offload bundle cannot be read: {cause}"),
            Self::DynamicStack { kernel } => format!("{kernel:?} needs a stack of unknown size"),
        }
    }

    /// What to do about it.
    pub fn hint(&self) -> String {
        let hint = match self {
            Self::Format { .. } => {
                "compile the kernel for this device's target and link it; from a HIP library, take the section `.hip_fatbin` with `objcopy --dump-section`"
            }
            Self::Oversized { .. } => "pass large data in buffers",
            Self::Version { .. } => "compile it with the bundle's compiler",
            Self::Relocation { .. } => "link it fully, as a shared object",
            Self::Address { .. } => {
                "build position-independent code, and bind buffers at aligned offsets"
            }
            Self::Undefined { .. } => "link its libraries into it",
            Self::Entry { .. } => {
                "name one of those as the entry, or give part of a name to list those that have it"
            }
            Self::Argument { .. } => {
                "pass buffers, values and at most one `local` pointer; remove printf, assert, malloc and launches from the device, and build with optimisation"
            }
            Self::DynamicStack { .. } => {
                "build with optimisation, and remove recursion, indirect calls and variable-length arrays"
            }
            Self::Truncated { .. }
            | Self::OutOfBounds { .. }
            | Self::Overlap { .. }
            | Self::Bundle { .. }
            | Self::Invalid { .. }
            | Self::Metadata { .. } => {
                "the image is damaged or was not made for hrx; compile it again"
            }
        };
        hint.to_owned()
    }
}

/// The first few names. C++ templates make long ones, which are of use only if they are whole.
fn listed(names: &[impl AsRef<str>]) -> String {
    const NAMES: usize = 16;
    const CHARACTERS: usize = 1024;
    let shown = names.iter().take(NAMES).map(AsRef::as_ref).map(|name: &str| {
        match name.char_indices().nth(CHARACTERS) {
            Some((end, _)) => format!("{}…", &name[..end]),
            None => name.to_owned(),
        }
    });
    let shown = Vec::from_iter(shown);
    match names.len() - shown.len() {
        0 => format!("{shown:?}"),
        more => format!("{shown:?} and {more} more"),
    }
}

impl fmt::Display for ImageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nhint: {}", self.message(), self.hint())
    }
}

impl fmt::Debug for ImageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ImageError {}
