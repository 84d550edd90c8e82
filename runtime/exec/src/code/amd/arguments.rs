//! A kernel's argument block: what the caller passes, and what hrx fills in.

use std::ops::Range;

use super::{ImageError, Result, fits, metadata, valid};

/// A field of the block.
#[derive(Debug, Clone)]
pub struct Argument {
    /// Its name in the source, where the compiler recorded it.
    pub name: Option<String>,
    /// The type in the source language, where the compiler recorded it.
    pub type_name: Option<String>,
    /// What it holds.
    pub kind: ArgumentKind,
    /// Where it starts in the block.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
}

/// What a field holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ArgumentKind {
    /// The caller's bytes.
    Value,
    /// The address of the caller's buffer.
    #[allow(missing_docs, reason = "the names say it")]
    Buffer { reads: bool, writes: bool },
    /// A gap that hand-written metadata declares as a value. The caller may leave all of them out.
    Padding,
    /// Something that follows from the launch.
    Hidden(Hidden),
}

/// A field that hrx fills in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hidden {
    /// The number of workgroups along an axis.
    Groups(usize),
    /// The size of a workgroup along an axis.
    Workgroup(usize),
    /// The number of axes. Every packet says three, as HIP's do.
    Dimensions,
    /// The size of the dynamic LDS.
    SharedBytes,
    /// Where the dynamic LDS starts, which is a multiple of this.
    SharedPointer(u32),
    /// An offset or a remainder, since grids start at zero and are whole workgroups, or a field
    /// that the kernel does not read.
    Zero,
}

impl Hidden {
    fn of(argument: &metadata::Argument) -> Option<Self> {
        if argument.kind == "dynamic_shared_pointer" {
            return Some(Self::SharedPointer(argument.pointee_align.unwrap_or(16)));
        }
        let name = argument.kind.strip_prefix("hidden_")?;
        let along_axis = ["_x", "_y", "_z"]
            .iter()
            .enumerate()
            .find_map(|(axis, ending)| Some((name.strip_suffix(ending)?, axis)));
        match (along_axis, name) {
            (Some(("block_count", axis)), _) => Some(Self::Groups(axis)),
            (Some(("group_size", axis)), _) => Some(Self::Workgroup(axis)),
            (Some(("remainder" | "global_offset", _)), _) | (_, "none") => Some(Self::Zero),
            (_, "grid_dims") => Some(Self::Dimensions),
            (_, "dynamic_lds_size") => Some(Self::SharedBytes),
            _ => None,
        }
    }
}

/// Checks the fields that the metadata describes. `may_read` says whether the code might read a
/// range of the block.
pub(super) fn read(
    kernel: &str,
    described: Vec<metadata::Argument>,
    block_bytes: u32,
    may_read: impl Fn(Range<u32>) -> bool,
) -> Result<Vec<Argument>> {
    // A compiler's kernel may well have one parameter called `pad`, but it cannot have two, and
    // compilers no longer write `.value_type`.
    let is_pad = |argument: &metadata::Argument| argument.name.as_deref() == Some("pad");
    let several_pads = described.iter().filter(|argument| is_pad(argument)).count() > 1;
    let mut has_shared_pointer = false;

    let mut arguments = Vec::new();
    for (index, argument) in described.into_iter().enumerate() {
        let (offset, size) = (argument.offset, argument.size);
        if !fits(offset.into(), size.into(), block_bytes.into()) {
            return Err(ImageError::OutOfBounds { part: "argument block" });
        }
        let access = argument.actual_access.as_deref().or(argument.access.as_deref());
        let kind = match (argument.kind.as_str(), Hidden::of(&argument)) {
            ("by_value", _)
                if is_pad(&argument) && (several_pads || argument.value_type.is_some()) =>
            {
                ArgumentKind::Padding
            }
            ("by_value", _) => ArgumentKind::Value,
            // `.is_const` proves nothing alone, but writing through it is a bug in the kernel.
            ("global_buffer", _) => ArgumentKind::Buffer {
                reads: access != Some("write_only"),
                writes: access.map_or(!argument.is_const, |access| access != "read_only"),
            },
            // A launch gives one size, so a second pointer would have no memory of its own.
            (_, Some(Hidden::SharedPointer(_))) if has_shared_pointer => {
                return Err(unsupported(kernel, index, argument));
            }
            (_, Some(hidden)) => ArgumentKind::Hidden(hidden),
            (kind, None) if kind.starts_with("hidden_") && !may_read(offset..offset + size) => {
                ArgumentKind::Hidden(Hidden::Zero)
            }
            _ => return Err(unsupported(kernel, index, argument)),
        };
        if let ArgumentKind::Hidden(Hidden::SharedPointer(alignment)) = kind {
            valid(alignment.is_power_of_two() && alignment <= 1 << 16, "LDS alignment")?;
            has_shared_pointer = true;
        }
        let is_sized = match kind {
            ArgumentKind::Buffer { .. } => size == 8,
            ArgumentKind::Hidden(hidden) if hidden != Hidden::Zero => matches!(size, 2 | 4 | 8),
            _ => size > 0,
        };
        valid(is_sized, "argument size")?;
        let metadata::Argument { name, type_name, .. } = argument;
        arguments.push(Argument { name, type_name, kind, offset, size });
    }

    let mut ranges: Vec<_> = arguments.iter().map(|a| (a.offset, a.offset + a.size)).collect();
    ranges.sort_unstable();
    if ranges.windows(2).any(|pair| pair[0].1 > pair[1].0) {
        return Err(ImageError::Overlap { parts: "arguments" });
    }
    Ok(arguments)
}

fn unsupported(kernel: &str, index: usize, argument: metadata::Argument) -> ImageError {
    ImageError::Argument { kernel: kernel.to_owned(), index, kind: argument.kind }
}
