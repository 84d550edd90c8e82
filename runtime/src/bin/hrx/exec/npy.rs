//! NumPy's `.npy` files, versions 1 to 3, for arrays of plain numbers.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use hrx::exec::{Array, ElementType};
use hrx::internal::IoContext;
use hrx::internal::text::Size;

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 16;
/// NumPy's own limit.
pub const MAX_DIMENSIONS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Read(#[from] hrx::Error),
    #[error("cannot use {}: {reason}\nhint: save one array of numbers with `numpy.save`", path.display())]
    Invalid { path: PathBuf, reason: String },
}

/// NumPy's name for a type, such as `<f4`. A bfloat16 is stored as its bits.
pub fn descriptor(element: ElementType) -> String {
    let kind = if element == ElementType::Bf16 { "u" } else { &element.name()[..1] };
    format!("<{kind}{}", element.size())
}

struct Header {
    element: ElementType,
    big_endian: bool,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    /// Reads a dictionary such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}`.
    fn parse(text: &str) -> Result<Self, String> {
        let text: String = text.replace('"', "'").split_whitespace().collect();
        let field = |key: &str, end: &[char]| {
            let value = text.split_once(key).and_then(|(_, rest)| rest.split_once(end));
            value.map(|(value, _)| value).ok_or("its header does not describe an array of numbers")
        };
        let descriptor = field("'descr':'", &['\''])?;
        let element = match descriptor.trim_start_matches(['<', '>', '|', '=']) {
            "b1" => Some(ElementType::U8),
            "V2" => Some(ElementType::U16),
            code => code.split_at_checked(1).and_then(|(kind, bytes)| {
                ElementType::from_name(&format!(
                    "{kind}{}",
                    8 * u32::from(bytes.parse::<u8>().ok()?)
                ))
            }),
        };
        let sizes = field("'shape':(", &[')'])?.split(',').filter(|size| !size.is_empty());
        Ok(Self {
            element: element.ok_or(format!("its type, {descriptor}, is no integer or float"))?,
            big_endian: descriptor.starts_with('>'),
            fortran_order: field("'fortran_order':", &[',', '}'])? == "True",
            // Python 2 ended long integers with an L.
            shape: (sizes.map(|size| size.trim_end_matches('L').parse()).collect::<Result<_, _>>())
                .map_err(|_| "its shape is not a list of sizes")?,
        })
    }
}

/// Reads an array of at most `limit` bytes, in C's order, with its shape.
pub fn read(path: &Path, limit: u64) -> Result<(Array, Vec<usize>), Failure> {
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
    let header = Header::parse(&String::from_utf8_lossy(&exactly(length)?)).map_err(invalid)?;
    let Header { element, big_endian, fortran_order, shape } = header;
    let size = shape.iter().fold(element.size() as u64, |all, &one| all.saturating_mul(one as u64));
    if size == 0 {
        return Err(invalid("its array is empty, and a buffer cannot be".into()));
    } else if size > limit {
        let (size, limit) = (Size(size), Size(limit));
        return Err(invalid(format!(
            "its array has {size}, and the device's largest buffer {limit}"
        )));
    } else if shape.len() > MAX_DIMENSIONS {
        return Err(invalid(format!("it has over {MAX_DIMENSIONS} dimensions")));
    }
    let mut bytes = exactly(size)?;
    if big_endian {
        bytes.chunks_mut(element.size()).for_each(<[u8]>::reverse);
    }
    if fortran_order {
        bytes = to_c_order(&bytes, element.size(), &shape);
    }
    Ok((Array::from_bytes(element, bytes).expect("it holds whole elements"), shape))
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

/// The bytes of a file that holds `array`, in at most [`MAX_DIMENSIONS`].
pub fn encode(array: &Array, shape: &[usize]) -> Vec<u8> {
    let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
    let descriptor = descriptor(array.element());
    let header = format!("{{'descr': '{descriptor}', 'fortran_order': False, 'shape': ({sizes})}}");
    // The data starts at a multiple of 64, after two bytes for the version and two for the length.
    let before = MAGIC.len() + 4;
    let length = (before + header.len() + 1).next_multiple_of(64) - before;
    let header = header.clone() + &" ".repeat(length - header.len() - 1) + "\n";
    [MAGIC, &[1, 0], &length.to_le_bytes()[..2], header.as_bytes(), array.bytes()].concat()
}
