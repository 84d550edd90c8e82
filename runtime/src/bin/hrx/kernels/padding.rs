//! Deciding how an array from the command line lies in a buffer whose layout has padding.

use std::collections::HashSet;

use hrx::exec::ElementType;
use hrx_exec::types::layout::{Layout, Member};
use hrx_tools::layout::{self, numbers, open_array, packed_bytes, padded_bytes, with_length};
use hrx_tools::npy::{self, Array};

/// How an array's numbers get into the buffer.
pub enum Placement {
    /// Its bytes are the buffer's.
    AsItIs,
    /// Its bytes are taken for the buffer's, though they may have been meant to be padded.
    Doubtful(String),
    /// Its numbers go, in order, to the places of this layout, which has no open length.
    Padded(Layout),
}

/// A structured array that does not fit, and the data type that would.
pub struct Mismatch {
    pub problem: String,
    pub dtype: String,
}

/// What the buffer is an array of, and the stride; or else the buffer as a whole.
pub fn item(buffer: &Layout) -> (&Layout, u64) {
    match buffer {
        Layout::Array { of, stride, .. } => (of, *stride),
        whole => (whole, padded_bytes(whole)),
    }
}

/// The buffer at the length at which its numbers alone take `bytes`.
fn holding(buffer: &Layout, bytes: u64) -> Option<Layout> {
    let rest = bytes.checked_sub(packed_bytes(buffer))?;
    let each = open_array(buffer).map_or(0, |(item, _)| packed_bytes(item));
    rest.is_multiple_of(each).then(|| with_length(buffer, rest.checked_div(each).unwrap_or(0)))
}

/// Whether `bytes` is a size that the buffer can have with its padding.
fn is_whole(buffer: &Layout, bytes: u64) -> bool {
    let stride = open_array(buffer).map(|(_, stride)| stride);
    let rest = bytes.checked_sub(padded_bytes(buffer));
    rest.is_some_and(|rest| stride.is_none_or(|stride| rest.is_multiple_of(stride)))
}

/// Places a plain array in a buffer whose numbers all have the array's type.
pub fn plain(buffer: &Layout, array: &Array) -> Placement {
    if layout::packed(buffer) == *buffer {
        return Placement::AsItIs;
    }
    let (item, stride) = open_array(buffer).unwrap_or(item(buffer));
    let (tight, wide) = (packed_bytes(item) / array.item_bytes, stride / array.item_bytes);
    let rule = format!("its items have {tight} of {wide} numbers, {stride} bytes apart");
    // The last axes of an N x 3 array say that it is packed, and those of an N x 4 one that it is not.
    let ends_with = |wanted: u64| {
        let mut product = 1u64;
        array.shape.len() > 1
            && array.shape.iter().rev().any(|&size| {
                product = product.saturating_mul(size as u64);
                product == wanted
            })
    };
    match (holding(buffer, array.size()), is_whole(buffer, array.size())) {
        (Some(fixed), false) => Placement::Padded(fixed),
        (None, true) if ends_with(tight) && !ends_with(wide) => Placement::Doubtful(format!(
            "{rule}, and this shape is that of packed items, but not of as many as it has. Its bytes are passed as they are"
        )),
        (None, true) => Placement::AsItIs,
        (Some(fixed), true) => match (ends_with(tight), ends_with(wide)) {
            (true, false) => Placement::Padded(fixed),
            (false, true) => Placement::AsItIs,
            _ => Placement::Doubtful(format!(
                "{rule}, and this shape fits with the padding or without. It is taken as already padded; \
                 shape it N x {tight} to have it padded, or N x {wide} to say that it is"
            )),
        },
        (None, false) => Placement::Doubtful(format!(
            "{rule}, and this size fits neither with the padding nor without. Its bytes are passed as they are"
        )),
    }
}

/// Places a plain array in a buffer of several types, for which it can only be raw bytes.
pub fn raw(buffer: &Layout, array: &Array) -> Placement {
    if layout::packed(buffer) == *buffer || is_whole(buffer, array.size()) {
        return Placement::AsItIs;
    }
    let (_, stride) = open_array(buffer).unwrap_or(item(buffer));
    Placement::Doubtful(format!(
        "its items are {stride} bytes apart, and this size does not fit that. Its bytes are passed as they are; a structured array would be padded"
    ))
}

/// Places a structured array, number by number.
pub fn structured(buffer: &Layout, array: &Array) -> Result<Placement, Mismatch> {
    let (item, stride) = item(buffer);
    let mismatch = |problem: String| {
        let (item, _) = open_array(buffer).unwrap_or((item, stride));
        Mismatch { problem, dtype: npy::describe(&layout::packed(item), 0) }
    };
    if let Some(name) = misplaced(item, &array.item) {
        return Err(mismatch(format!("has the field {name:?} at another position")));
    }
    // NumPy has no bfloat16, so files hold its bits.
    let stored = |element| if element == ElementType::Bf16 { ElementType::U16 } else { element };
    // The array may spell the padding out as fields of its own.
    let fields: HashSet<_> = numbers(&array.item).collect();
    if array.item_bytes == stride
        && open_array(item).is_none()
        && numbers(item).all(|(at, it)| fields.contains(&(at, stored(it))))
    {
        return Ok(Placement::AsItIs);
    }
    let given = array.layout();
    if let Some(fixed) = holding(buffer, packed_bytes(&given))
        && packed_bytes(&array.item) <= packed_bytes(self::item(&fixed).0)
        && numbers(&fixed).map(|(_, it)| stored(it)).eq(numbers(&given).map(|(_, it)| stored(it)))
    {
        return Ok(Placement::Padded(fixed));
    }
    Err(mismatch("has fields whose types or number are not the kernel's".into()))
}

/// A member's name that both structures have, at different positions.
fn misplaced<'a>(wanted: &'a Layout, given: &Layout) -> Option<&'a str> {
    let (wanted, given) = match (wanted, given) {
        (Layout::Array { of, .. }, given) => return misplaced(of, given),
        (wanted, Layout::Array { of, .. }) => return misplaced(wanted, of),
        (Layout::Struct(wanted), Layout::Struct(given)) => (wanted, given),
        _ => return None,
    };
    let names: HashSet<_> = wanted.iter().map(|member| &member.name).collect();
    let shared: Vec<&Member> = given.iter().filter(|field| names.contains(&field.name)).collect();
    let names: HashSet<_> = shared.iter().map(|field| &field.name).collect();
    let mut pairs = wanted.iter().filter(|member| names.contains(&member.name)).zip(shared);
    pairs.find_map(|(member, field)| match member.name == field.name {
        true => misplaced(&member.layout, &field.layout),
        false => Some(member.name.as_str()),
    })
}
