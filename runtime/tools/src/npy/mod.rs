//! NumPy's `.npy` files, versions 1 to 3, for arrays of numbers and structured arrays.

mod dtype;
mod literal;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use hrx_exec::ElementType;
use hrx_exec::types::array::Scalar;
use hrx_exec::types::layout::Layout;
use hrx_install::error::IoContext;
use hrx_install::text::Size;
use serde_json::Value;

use self::dtype::Dtype;
pub use self::dtype::{describe, descriptor};
use crate::layout;

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 16;
/// NumPy's own limit.
pub const MAX_DIMENSIONS: usize = 64;

#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Failure {
    #[error(transparent)]
    Read(#[from] hrx_install::Error),
    #[error("cannot use {}: {reason}\nhint: save one array of numbers with `numpy.save`", path.display())]
    Invalid { path: PathBuf, reason: String },
}

/// What a file holds.
#[derive(Clone, Debug)]
pub struct Array {
    /// One item: a number, or a record of a structured array.
    pub item: Layout,
    /// The bytes from one item to the next.
    pub item_bytes: u64,
    /// How many items lie along each axis.
    pub shape: Vec<usize>,
    /// The items, little-endian and in C's order.
    pub bytes: Vec<u8>,
}

impl Array {
    /// An array of `item`, which has no padding at its end. Its bytes are still to be given.
    pub fn of(item: Layout, shape: Vec<usize>) -> Self {
        Self { item_bytes: layout::padded_bytes(&item), item, shape, bytes: Vec::new() }
    }

    /// Its numbers, in order.
    pub fn values(&self) -> impl Iterator<Item = Scalar> {
        self.bytes.chunks_exact(self.item_bytes as usize).flat_map(|item| {
            layout::numbers(&self.item).map(|(offset, element)| {
                Scalar::from_bytes(element, &item[offset..][..element.size()])
            })
        })
    }

    /// The type of its numbers, unless it is a structured array.
    pub fn element(&self) -> Option<ElementType> {
        match self.item {
            Layout::Number(element) => Some(element),
            _ => None,
        }
    }

    /// The bytes that its shape calls for.
    pub fn size(&self) -> u64 {
        self.shape.iter().fold(self.item_bytes, |all, &one| all.saturating_mul(one as u64))
    }

    /// The layout of all its items.
    pub fn layout(&self) -> Layout {
        layout::array(self.item.clone(), Some(self.size() / self.item_bytes), self.item_bytes)
    }
}

fn shape(sizes: &Value) -> Result<Vec<usize>, String> {
    let shape: Vec<usize> = serde_json::from_value(sizes.clone())
        .map_err(|_| "its shape is not a list of sizes".to_owned())?;
    match shape.len() {
        0..=MAX_DIMENSIONS => Ok(shape),
        _ => Err(format!("it has over {MAX_DIMENSIONS} dimensions")),
    }
}

/// Reads an array of at most `limit` bytes, which is not empty.
pub fn read(path: &Path, limit: u64) -> Result<Array, Failure> {
    let invalid = |reason: String| Failure::Invalid { path: path.into(), reason };
    let file = File::open(path).doing("read", path)?;
    let up_to = |count: u64| {
        let mut bytes = Vec::new();
        (&file).take(count).read_to_end(&mut bytes).map(|_| bytes).doing("read", path)
    };
    let exactly = |count: u64| match up_to(count)? {
        bytes if bytes.len() as u64 == count => Ok(bytes),
        bytes => Err(invalid(format!("it ends {} bytes early", count - bytes.len() as u64))),
    };
    let start = up_to(8)?;
    let length = match start.strip_prefix(MAGIC) {
        Some([1, _]) => exactly(2)?,
        Some([2 | 3, _]) => exactly(4)?,
        Some([major, _]) => return Err(invalid(format!("its version, {major}, is unknown"))),
        _ if start.starts_with(b"PK") => return Err(invalid("it is an .npz archive".into())),
        _ => return Err(invalid("it is not an .npy file".into())),
    };
    let length = length.iter().rfold(0, |length, &byte| length << 8 | u64::from(byte));
    if length > MAX_HEADER_BYTES {
        return Err(invalid(format!("its header is over {}", Size(MAX_HEADER_BYTES))));
    }
    // Before version 3, a header is in Latin-1.
    let text: String = match (start[MAGIC.len()], exactly(length)?) {
        (3, text) => String::from_utf8_lossy(&text).into(),
        (_, text) => text.into_iter().map(char::from).collect(),
    };
    let header = literal::parse(&text).unwrap_or_default();
    let dtype = Dtype::parse(&header["descr"]).map_err(invalid)?;
    let shape = shape(&header["shape"]).map_err(invalid)?;
    let fortran_order = (header["fortran_order"].as_bool())
        .ok_or_else(|| invalid("its header does not give the order of its axes".into()))?;
    let item = dtype.layout.clone();
    let mut array = Array { item, item_bytes: dtype.bytes, shape, bytes: Vec::new() };
    let size = array.size();
    if size == 0 {
        return Err(invalid("its array is empty, and a buffer cannot be".into()));
    } else if size > limit {
        let (size, limit) = (Size(size), Size(limit));
        return Err(invalid(format!(
            "its array has {size}, and the device's largest buffer {limit}"
        )));
    }
    array.bytes = exactly(size)?;
    if let Some(big_endian) = dtype.repeated(size / array.item_bytes).big_endian {
        for (offset, element) in layout::numbers(&big_endian) {
            array.bytes[offset..][..element.size()].reverse();
        }
    }
    if fortran_order {
        array.bytes = to_c_order(&array.bytes, array.item_bytes as usize, &array.shape);
    }
    Ok(array)
}

fn to_c_order(fortran: &[u8], size: usize, shape: &[usize]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(fortran.len());
    for index in 0..fortran.len() / size {
        // The same digits, read from the other end.
        let turn =
            |(rest, at): (usize, usize), side: &usize| (rest / side, at * side + rest % side);
        let (_, at) = shape.iter().rfold((index, 0), turn);
        bytes.extend_from_slice(&fortran[at * size..][..size]);
    }
    bytes
}

/// The bytes of a file that holds `array`, which has at most [`MAX_DIMENSIONS`].
pub fn encode(array: &Array) -> Vec<u8> {
    let sizes: String = array.shape.iter().map(|size| format!("{size},")).collect();
    let descr = describe(&array.item, array.item_bytes);
    let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({sizes})}}");
    // Version 1 has two bytes for the header's length, and version 2 has four.
    let (version, length_bytes) = if header.len() < 60_000 { (1, 2) } else { (2, 4) };
    // The data starts at a multiple of 64.
    let before = MAGIC.len() + 2 + length_bytes;
    let length = (before + header.len() + 1).next_multiple_of(64) - before;
    let header = header.clone() + &" ".repeat(length - header.len() - 1) + "\n";
    let length = &length.to_le_bytes()[..length_bytes];
    [MAGIC, &[version, 0], length, header.as_bytes(), &array.bytes].concat()
}
