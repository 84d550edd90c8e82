//! minisign's public keys and signatures, as people save them.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, Result};
use crate::{files, limits, text};

/// A minisign public key.
///
/// It parses from the key's line or from its whole file, and prints as the line.
#[derive(Clone)]
pub struct PublicKey {
    line: String,
    key: minisign_verify::PublicKey,
}

impl PublicKey {
    /// Takes the key itself, or the path of its file.
    pub fn from_text_or_file(text_or_path: &str) -> Result<Self> {
        // The text comes first, or a file named as the key would stand in for it.
        if let Ok(key) = Self::decode(text_or_path) {
            return Ok(key);
        }
        let path = Path::new(text_or_path.trim());
        let trimmed = text::trim(text_or_path);
        if trimmed.contains("://") {
            return Err(Error::InvalidKey {
                location: "the URL given".into(),
                reason: "keys are never fetched, so save it as a file first",
            });
        } else if trimmed.is_empty() {
            return trimmed.parse();
        }
        if !path.exists() && (trimmed.starts_with("RW") || trimmed.contains("untrusted comment:")) {
            return text_or_path.parse();
        }
        let invalid = |reason| Error::InvalidKey { location: path.display().to_string(), reason };
        let bytes = match files::read_limited(path, "a key", limits::SMALL_FILE) {
            Err(Error::NotFound { .. }) => return Err(invalid("there is no such file")),
            bytes => bytes?,
        };
        Self::decode(&text::ascii(&bytes)).map_err(invalid)
    }

    /// The key's id, as `minisign` prints it.
    pub fn id(&self) -> String {
        key_id(&self.line)
    }

    fn decode(text: &str) -> Result<Self, &'static str> {
        // The last word, so that a file whose lines a paste has joined works too.
        let line =
            text::trim(text::trim(text).split_whitespace().next_back().ok_or("it is empty")?);
        match minisign_verify::PublicKey::from_base64(line) {
            Ok(key) => Ok(Self { line: line.to_owned(), key }),
            Err(_) if text.contains("secret key") => {
                Err("it is a secret key, which must stay with the publisher")
            }
            Err(_) if text.contains("\ntrusted comment:") => Err("it is a signature"),
            Err(_) => Err("it does not end with 56 characters of base64 that start with `RW`"),
        }
    }

    pub(super) fn has_signed(&self, bytes: &[u8], signature: &Signature) -> bool {
        // The legacy form is plain Ed25519 over the bytes, which `minisign -l` still writes.
        signature.readings.iter().any(|reading| self.key.verify(bytes, reading, true).is_ok())
    }
}

/// The id in a valid key or signature line: bytes 2 to 9, little-endian.
fn key_id(base64: &str) -> String {
    const ALPHABET: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let digits = base64.chars().take(16).filter_map(|c| ALPHABET.find(c));
    let twelve_bytes = digits.fold(0u128, |bits, digit| bits << 6 | digit as u128);
    format!("{:016X}", ((twelve_bytes >> 16) as u64).swap_bytes())
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::decode(text)
            .map_err(|reason| Error::InvalidKey { location: "the text given".into(), reason })
    }
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.line == other.line
    }
}

impl Eq for PublicKey {}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.line)
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for PublicKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for PublicKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let invalid =
            |reason| serde::de::Error::custom(format_args!("not a minisign public key: {reason}"));
        Self::decode(&String::deserialize(deserializer)?).map_err(invalid)
    }
}

/// A minisign signature.
pub(super) struct Signature {
    pub(super) key_id: String,
    /// The trusted comment is signed, and space at its end may be the signer's or a paste's.
    readings: [minisign_verify::Signature; 2],
}

impl Signature {
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let text = text::ascii(bytes);
        let lines: Vec<&str> =
            text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).collect();
        let [.., signature, comment, seal] = lines[..] else {
            return None;
        };
        let (signature, seal) = (signature.trim(), seal.trim());
        let read = |comment| {
            minisign_verify::Signature::decode(&format!("\n{signature}\n{comment}\n{seal}")).ok()
        };
        let exact = read(comment.trim_start())?;
        let trimmed = read(comment.trim()).or_else(|| read(comment.trim_start()))?;
        Some(Self { key_id: key_id(signature), readings: [trimmed, exact] })
    }
}
