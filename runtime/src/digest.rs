//! SHA-256 digests.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

use crate::error::{Error, IoContext, Result};

/// A SHA-256 digest. A bundle's identity is the digest of its manifest's bytes.
///
/// It prints as 64 lower-case hexadecimal digits. Parsing also takes capitals, surrounding
/// space, a `sha256:` prefix and a whole line of `sha256sum`'s output.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// Hashes `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest's bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Reads exactly 64 hexadecimal digits.
    pub(crate) fn from_hex(hex: &str) -> Option<Self> {
        if hex.len() != 64 {
            return None;
        }
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let mut bytes = [0; 32];
        for (byte, pair) in bytes.iter_mut().zip(hex.as_bytes().chunks_exact(2)) {
            *byte = (digit(pair[0])? << 4 | digit(pair[1])?) as u8;
        }
        Some(Self(bytes))
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = crate::text::trim(text);
        // A URL in the wrong place may hold a login.
        let text = if text.starts_with("http") { "<URL>" } else { text };
        let lower = text.to_ascii_lowercase();
        let bare = lower.strip_prefix("sha256:").unwrap_or(&lower);
        let first = bare.split_whitespace().next();
        first
            .and_then(Self::from_hex)
            .ok_or_else(|| Error::InvalidDigest { text: text.chars().take(80).collect() })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex: String = self
            .0
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15])
            .filter_map(|digit| char::from_digit(digit.into(), 16))
            .collect();
        f.pad(&hex)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::from_hex(&text)
            .or_else(|| text.parse().ok())
            .ok_or_else(|| serde::de::Error::custom("expected a SHA-256 of 64 hexadecimal digits"))
    }
}

/// Computes a [`Digest`] piece by piece.
#[derive(Clone, Default)]
pub struct Hasher(Sha256);

impl Hasher {
    /// Adds `bytes`.
    pub fn update(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(bytes);
    }

    /// The digest of everything added.
    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Copies `from` into `to`, and returns the digest and the size of what passed.
pub(crate) fn hash_copy(from: impl Read, to: &mut impl Write) -> io::Result<(Digest, u64)> {
    use io::BufRead;
    let mut from = io::BufReader::with_capacity(256 << 10, from);
    let (mut hasher, mut size) = (Hasher::default(), 0);
    loop {
        let chunk = match from.fill_buf() {
            Ok([]) => return Ok((hasher.finish(), size)),
            Ok(chunk) => chunk,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        hasher.update(chunk);
        to.write_all(chunk)?;
        let length = chunk.len();
        size += length as u64;
        from.consume(length);
    }
}

/// Hashes the file at `path`.
pub fn hash_file(path: &Path) -> Result<Digest> {
    let hashed = File::open(path).and_then(|file| hash_copy(file, &mut io::sink()));
    Ok(hashed.doing("read", path)?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn digests_parse_as_people_paste_them() {
        assert_eq!(Digest::of("abc").to_string(), ABC);
        for text in [
            ABC.to_uppercase(),
            format!("\u{feff} {ABC}\r\n"),
            format!("SHA256:{ABC}"),
            format!("{ABC}  manifest.json"),
        ] {
            assert_eq!(text.parse::<Digest>().unwrap(), Digest::of("abc"));
        }
        for text in ["", &ABC[1..], &"é".repeat(32), &"+1".repeat(32)] {
            assert!(text.parse::<Digest>().is_err(), "{text}");
        }
    }
}
