//! Tells what a file is by its first bytes, whatever it is called.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::GzDecoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::{CONCATENATED, Stream};

/// A kind of archive that can be unpacked.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A tar file, compressed or not.
    Tar,
    /// A zip file, such as a wheel.
    Zip,
}

impl Kind {
    /// The kind of the file at `path`, if it is an archive.
    pub fn of(path: &Path) -> Option<Self> {
        let mut start = [0; 4];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).ok()?;
        // A zip file may have anything before it, but so may a program that merely carries one.
        let is_prefixed = || {
            path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zip"))
                && Self::tar(path).is_none()
                && File::open(path).is_ok_and(|file| zip::ZipArchive::new(file).is_ok())
        };
        if &start == b"PK\x03\x04" || is_prefixed() {
            return Some(Self::Zip);
        }
        Self::tar(path)
    }

    fn tar(path: &Path) -> Option<Self> {
        let mut header = tar::Header::new_old();
        let mut tar = File::open(path).and_then(decompress).ok()?;
        tar.read_exact(header.as_mut_bytes()).ok()?;
        // The oldest tar files have no magic number, and only their checksum gives them away.
        let stated = header.cksum().ok()?;
        header.set_cksum();
        (header.cksum().ok()? == stated).then_some(Self::Tar)
    }
}

/// Reads each member of a gzip file. Like gzip, and unlike `MultiGzDecoder`, it passes over the
/// padding that tar may leave after the last.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.0.as_mut().filter(|_| !buffer.is_empty()) {
            if let count @ 1.. = member.read(buffer)? {
                return Ok(count);
            }
            let has_more = member.get_mut().fill_buf()?.starts_with(&[0x1f]);
            self.0 = self.0.take().filter(|_| has_more).map(|old| GzDecoder::new(old.into_inner()));
        }
        Ok(0)
    }
}

/// Wraps `reader` in the decoder that its first bytes call for, if any.
pub(super) fn decompress<'a>(reader: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut reader = BufReader::with_capacity(1 << 16, reader);
    let unsupported = |what| Err(io::Error::other(format!("it is {what}, which is not supported")));
    Ok(match reader.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(Gzip(Some(GzDecoder::new(reader)))),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(XzDecoder::new_multi_decoder(reader)),
        [0x5d, 0, 0, ..] => {
            Box::new(XzDecoder::new_stream(reader, Stream::new_lzma_decoder(u64::MAX)?))
        }
        [b'L', b'Z', b'I', b'P', 0 | 1, ..] => Box::new(XzDecoder::new_stream(
            reader,
            Stream::new_lzip_decoder(u64::MAX, CONCATENATED)?,
        )),
        // pzstd starts with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(reader)?)
        }
        [b'B', b'Z', b'h', _, 0x31, ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(reader)),
        [0x1f, 0x9d, ..] => return unsupported("compressed with `compress`"),
        [0x89, b'L', b'Z', b'O', ..] => return unsupported("compressed with lzop"),
        [0x04, 0x22, 0x4d, 0x18, ..] => return unsupported("compressed with lz4"),
        [b'7', b'z', 0xbc, 0xaf, ..] => return unsupported("a 7-Zip archive"),
        _ => Box::new(reader),
    })
}
