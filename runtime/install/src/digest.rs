//! Digests of files, and of text that names one.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;
use std::str::FromStr;

use crate::error::{Error, IoContext, Result};
use crate::sha256::Digest;
pub use crate::sha256::Hasher;

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_pasted(text).ok_or_else(|| {
            let text = crate::text::trim(text);
            // A URL in the wrong place may hold a login.
            let text = if text.starts_with("http") { "<URL>" } else { text };
            Error::InvalidDigest { text: text.chars().take(80).collect() }
        })
    }
}

/// Hashes the file at `path`.
pub fn hash_file(path: &Path) -> Result<Digest> {
    let (file, mut hasher) = (File::open(path).doing("read", path)?, Hasher::default());
    io::copy(&mut BufReader::with_capacity(256 << 10, file), &mut hasher).doing("read", path)?;
    Ok(hasher.finish())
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
