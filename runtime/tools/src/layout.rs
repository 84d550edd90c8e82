//! Moving numbers between a layout that has padding and a packed run of bytes that has none.

use hrx_exec::ElementType;
use hrx_exec::types::layout::{Layout, Member};

/// `count` items of a layout, `stride` bytes apart.
pub fn array(of: Layout, count: Option<u64>, stride: u64) -> Layout {
    Layout::Array { of: of.into(), count, stride }
}

/// The bytes of its numbers alone, leaving out an array of open length.
pub fn packed_bytes(layout: &Layout) -> u64 {
    match layout {
        Layout::Number(element) => element.size() as u64,
        Layout::Array { of, count, .. } => count.unwrap_or(0).saturating_mul(packed_bytes(of)),
        Layout::Struct(members) => {
            members.iter().fold(0, |sum, member| sum.saturating_add(packed_bytes(&member.layout)))
        }
    }
}

/// The bytes that it takes with its padding, leaving out an array of open length.
pub fn padded_bytes(layout: &Layout) -> u64 {
    match layout {
        Layout::Number(element) => element.size() as u64,
        Layout::Array { of, count, stride } => match count.unwrap_or(0) {
            0 => 0,
            count => {
                (count - 1).saturating_mul(*stride).saturating_add(padded_bytes(of).max(*stride))
            }
        },
        Layout::Struct(members) => members
            .iter()
            .map(|member| member.offset.saturating_add(padded_bytes(&member.layout)))
            .max()
            .unwrap_or(0),
    }
}

/// The item and the stride of the array of open length that a layout ends with.
pub fn open_array(layout: &Layout) -> Option<(&Layout, u64)> {
    match layout {
        Layout::Array { of, count: None, stride } => Some((of, *stride)),
        Layout::Struct(members) => open_array(&members.last()?.layout),
        _ => None,
    }
}

/// The layout with `length` items in its array of open length.
pub fn with_length(layout: &Layout, length: u64) -> Layout {
    let mut fixed = layout.clone();
    let mut last = Some(&mut fixed);
    while let Some(layout) = last.take() {
        match layout {
            Layout::Array { count: count @ None, .. } => *count = Some(length),
            Layout::Struct(members) => last = members.last_mut().map(|member| &mut member.layout),
            _ => {}
        }
    }
    fixed
}

/// The same numbers in the same order, with no padding.
pub fn packed(layout: &Layout) -> Layout {
    match layout {
        Layout::Number(_) => layout.clone(),
        Layout::Array { of, count, .. } => array(packed(of), *count, packed_bytes(of)),
        Layout::Struct(members) => {
            let mut end = 0u64;
            let place = |member: &Member| {
                let offset = end;
                end = end.saturating_add(packed_bytes(&member.layout));
                Member { name: member.name.clone(), offset, layout: packed(&member.layout) }
            };
            Layout::Struct(members.iter().map(place).collect())
        }
    }
}

/// The offset and the type of each number, in order.
pub fn numbers(layout: &Layout) -> impl Iterator<Item = (usize, ElementType)> {
    // Each entry is a layout, its offset, and how many of its parts have been visited.
    let mut path = vec![(layout, 0u64, 0u64)];
    std::iter::from_fn(move || {
        loop {
            let (layout, start, visited) = path.pop()?;
            let part = match layout {
                Layout::Number(element) => return Some((start as usize, *element)),
                Layout::Array { of, count, stride } => {
                    (visited < count.unwrap_or(0)).then(|| (&**of, visited * stride))
                }
                Layout::Struct(members) => {
                    members.get(visited as usize).map(|member| (&member.layout, member.offset))
                }
            };
            if let Some((part, offset)) = part {
                path.extend([(layout, start, visited + 1), (part, start + offset, 0)]);
            }
        }
    })
}

/// Copies each number of one layout to its place in another that has the same numbers, and leaves
/// the padding alone. Each side has at least its [`padded_bytes`].
pub fn copy((from, source): (&Layout, &[u8]), (to, target): (&Layout, &mut [u8])) {
    for ((from, element), (to, _)) in numbers(from).zip(numbers(to)) {
        target[to..][..element.size()].copy_from_slice(&source[from..][..element.size()]);
    }
}
