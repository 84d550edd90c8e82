//! Copies, fills and timestamps, as launches of the kernels in `kernels.cl`.

use std::sync::Arc;

use super::kernel::{Entry, load_code};
use super::packet::Shape;
use crate::backends::amdf::instance::Device;
use crate::backends::amdf::memory::Memory;
use crate::code::amd::hsaco::Hsaco;
use crate::code::amd::targets::Family;
use crate::error::Result;

const WORKGROUP: u32 = 256;
/// A launch has at most this many work-items.
const MAX_ITEMS: u64 = 1 << 30;

pub struct Transfers {
    copy1: Entry,
    copy4: Entry,
    copy16: Entry,
    fill1: Entry,
    fill16: Entry,
    pub mark: Entry,
    _code: Memory,
}

/// The launch that has at least this many work-items.
pub fn shape(items: u32) -> Shape {
    Shape {
        groups: [items.div_ceil(WORKGROUP), 1, 1],
        workgroup: [WORKGROUP, 1, 1],
        shared_bytes: 0,
    }
}

/// One launch. All the kernels take a destination, a source or a pattern, and the last index.
pub struct Piece<'a> {
    pub entry: &'a Entry,
    pub to: u64,
    pub source: u64,
    pub items: u32,
}

impl Transfers {
    pub fn load(device: &Arc<Device>, family: Family) -> Result<Self> {
        let bytes: &[u8] = match family {
            // These few instructions are the same on gfx950, which clang 19 does not know.
            Family::Gfx94 => include_bytes!("gfx942.hsaco"),
            Family::Gfx11 => include_bytes!("gfx11-generic.hsaco"),
            Family::Gfx12 => include_bytes!("gfx12-generic.hsaco"),
        };
        let code = load_code(device, &Hsaco::parse(bytes, Some("mark"))?)?;
        let entry =
            |name| Hsaco::parse(bytes, Some(name)).map(|image| Entry::new(&image.kernel, &code));
        Ok(Self {
            copy1: entry("copy1")?,
            copy4: entry("copy4")?,
            copy16: entry("copy16")?,
            fill1: entry("fill1")?,
            fill16: entry("fill16")?,
            mark: entry("mark")?,
            _code: code,
        })
    }

    pub fn copy(&self, to: u64, from: u64, bytes: u64) -> impl Iterator<Item = Piece<'_>> {
        let (wide, width) = match (to ^ from).trailing_zeros() {
            4.. => (&self.copy16, 16),
            2.. => (&self.copy4, 4),
            _ => (&self.copy1, 1),
        };
        split(to, bytes, width).map(move |(at, items, is_wide)| Piece {
            entry: if is_wide { wide } else { &self.copy1 },
            to: at,
            source: from + (at - to),
            items,
        })
    }

    /// The byte at address `n` becomes `pattern[n % 4]`.
    pub fn fill(&self, to: u64, pattern: [u8; 4], bytes: u64) -> impl Iterator<Item = Piece<'_>> {
        split(to, bytes, 16).map(move |(at, items, is_wide)| Piece {
            entry: if is_wide { &self.fill16 } else { &self.fill1 },
            to: at,
            source: u32::from_le_bytes(pattern).rotate_right(at as u32 % 4 * 8).into(),
            items,
        })
    }
}

/// Cuts a range into single bytes at each end and aligned elements of `width` between them. Each
/// part is its address, its number of elements, and whether those are the wide ones.
fn split(start: u64, bytes: u64, width: u64) -> impl Iterator<Item = (u64, u32, bool)> {
    let (mut at, end) = (start, start + bytes);
    std::iter::from_fn(move || {
        let (part, left) = (at, end - at);
        let is_wide = at.is_multiple_of(width) && left >= width;
        let items =
            if is_wide { (left / width).min(MAX_ITEMS) } else { left.min(width - at % width) };
        at += if is_wide { items * width } else { items };
        (items > 0).then_some((part, items as u32, is_wide))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_too_long_for_one_grid_is_covered_exactly() {
        let parts: Vec<_> = split(3, (20 << 30) + 20, 16).collect();
        let wide = [(16, 1 << 30, true), (16 + (16 << 30), 1 << 28, true)];
        assert_eq!(parts, [(3, 13, false), wide[0], wide[1], (16 + (20 << 30), 7, false)]);
    }
}
