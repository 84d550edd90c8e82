//! Files with holes in POSIX tar files, as GNU tar and bsdtar write them.
//!
//! Such a member holds only the data between the holes. Its extended header gives the file's real
//! name and size. The map of the data is in that header too (formats 0.0 and 0.1), or comes before
//! the data (1.0).

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const BLOCK: usize = 512;
/// The most bytes that a map may take.
const MAX_MAP_BYTES: usize = 16 << 20;

/// What a member's extended header says of its holes.
#[derive(Default)]
pub struct Sparse {
    /// The file's name, where the member has a made-up one.
    pub name: Option<PathBuf>,
    /// The file's size with its holes.
    pub size: u64,
    /// The offset and the length of each run of data, in turn.
    map: Vec<u64>,
    map_is_in_data: bool,
}

fn malformed() -> io::Error {
    io::Error::other("its map of a sparse file is malformed")
}

fn number(text: &[u8]) -> io::Result<u64> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(malformed)
}

impl Sparse {
    /// Reads a member's extended header. An ordinary member gives nothing.
    pub fn of(entry: &mut tar::Entry<impl Read>) -> io::Result<Option<Self>> {
        let mut found = None;
        // A record that the tar crate cannot split, such as a binary attribute, is none of these.
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let Some(key) = record.key_bytes().strip_prefix(b"GNU.sparse.") else { continue };
            let (sparse, value) = (found.get_or_insert_with(Self::default), record.value_bytes());
            match key {
                b"name" => sparse.name = Some(OsStr::from_bytes(value).into()),
                b"size" | b"realsize" => sparse.size = number(value)?,
                b"offset" | b"numbytes" => sparse.map.push(number(value)?),
                b"map" => {
                    let numbers = value.split(|byte| *byte == b',').map(number);
                    sparse.map = numbers.collect::<io::Result<_>>()?;
                }
                b"major" if number(value)? > 1 => {
                    return Err(io::Error::other("it has a sparse file in an unknown format"));
                }
                b"major" => sparse.map_is_in_data = value == b"1",
                _ => {}
            }
        }
        Ok(found)
    }

    /// Writes the member's `data` into `file`, each run at its place.
    pub fn expand(self, mut data: impl Read, file: &mut File) -> io::Result<()> {
        let map = if self.map_is_in_data { read_map(&mut data)? } else { self.map };
        let (runs, []) = map.as_chunks() else { return Err(malformed()) };
        for &[offset, length] in runs {
            if offset.saturating_add(length) > self.size {
                return Err(malformed());
            }
            file.seek(SeekFrom::Start(offset))?;
            if io::copy(&mut data.by_ref().take(length), file)? != length {
                return Err(malformed());
            }
        }
        match data.read(&mut [0])? {
            0 => file.set_len(self.size),
            _ => Err(malformed()),
        }
    }
}

/// Reads the number of runs and then two numbers for each, a line apiece, in whole blocks.
fn read_map(data: &mut impl Read) -> io::Result<Vec<u64>> {
    let (mut numbers, mut line) = (Vec::new(), Vec::new());
    for _ in 0..MAX_MAP_BYTES / BLOCK {
        let mut block = [0; BLOCK];
        data.read_exact(&mut block)?;
        for byte in block {
            if byte != b'\n' {
                line.push(byte);
                continue;
            }
            numbers.push(number(&std::mem::take(&mut line))?);
            if numbers.len() as u64 > numbers[0].saturating_mul(2) {
                return Ok(numbers.split_off(1));
            }
        }
    }
    Err(malformed())
}
