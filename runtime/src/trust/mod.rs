//! What vouches for a manifest: a digest that the user gave, or a trusted key's signature.

mod key;
mod store;

pub use key::PublicKey;
use key::Signature;
pub use store::{TrustStore, TrustedKey};

use crate::error::{Error, Result};
use crate::location::Location;
use crate::manifest::{Manifest, Version};
use crate::{Digest, text};

/// Checks that `bytes` are the manifest whose digest is `expected`.
pub(crate) fn check_digest(bytes: &[u8], expected: Digest, location: &Location) -> Result<()> {
    let (actual, location) = (Digest::of(bytes), location.to_string());
    if actual == expected {
        return Ok(());
    }
    Err(match rewritten(bytes, |original| Digest::of(original) == expected) {
        Some(how) => Error::ManifestRewritten { location, how },
        None => Error::DigestMismatch { location, expected, actual },
    })
}

/// Checks that one of `keys` signed `bytes`, and only then parses them.
///
/// `proven` is a key that is known to have signed them.
pub(crate) fn check_signature(
    bytes: &[u8],
    signature: &[u8],
    keys: &[TrustedKey],
    source: &Location,
    proven: Option<&PublicKey>,
) -> Result<(Manifest, PublicKey)> {
    let location = source.to_string();
    let Some(signature) = Signature::decode(signature) else {
        return Err(Error::InvalidSignature { location: format!("{location}.minisig") });
    };
    let id = signature.key_id.clone();

    // 1. The key is known.
    let named: Vec<&TrustedKey> = keys.iter().filter(|trusted| trusted.key.id() == id).collect();
    if named.is_empty() {
        let mut trusted: Vec<String> = keys.iter().map(|trusted| trusted.key.id()).collect();
        trusted.dedup();
        return Err(Error::UntrustedKey { location, id, trusted });
    }

    // 2. It signed these very bytes.
    let signer = |bytes: &[u8]| {
        named.iter().map(|trusted| &trusted.key).find(|key| key.has_signed(bytes, &signature))
    };
    let proven = proven.filter(|proven| named.iter().any(|trusted| trusted.key == **proven));
    let Some(key) = proven.or_else(|| signer(bytes)) else {
        return Err(match rewritten(bytes, |original| signer(original).is_some()) {
            Some(how) => Error::ManifestRewritten { location, how },
            None => Error::BadSignature { location, id },
        });
    };

    // 3. It may sign a bundle of this name.
    let manifest = Manifest::parse(bytes, &location)?;
    let allows = |trusted: &&TrustedKey| {
        trusted.key == *key && trusted.name.as_ref().is_none_or(|name| *name == manifest.name)
    };
    if !named.iter().any(allows) {
        return Err(Error::KeyNotForName { location, id, name: manifest.name });
    }

    // 4. It is the release that was asked for, and not another that the same key signed.
    let asked = source.file_name();
    if names_a_release(&asked, &manifest.platform) && asked != format!("{}.json", manifest.stem()) {
        let actual = format!("{} for {}", manifest.title(), manifest.platform);
        return Err(Error::WrongRelease { location, actual });
    }
    Ok((manifest, key.clone()))
}

/// Whether `file` is `NAME-VERSION-PLATFORM.json`, and not an alias such as `latest.json`.
///
/// Any processor counts, or the manifest for one would pass under the name of another's.
pub(crate) fn names_a_release(file: &str, platform: &str) -> bool {
    let other = || Some(file.strip_suffix("-linux.json")?.rsplit_once('-')?.0);
    file.strip_suffix(&format!("-{platform}.json")).or_else(other).is_some_and(|stem| {
        stem.match_indices('-').any(|(dash, _)| Version::parse(&stem[dash + 1..]).is_ok())
    })
}

/// Says how a text tool changed `bytes`, if undoing that gives what `is_original` accepts.
fn rewritten(bytes: &[u8], is_original: impl Fn(&[u8]) -> bool) -> Option<&'static str> {
    let text = text::decode(bytes)?;
    let body = text.replace("\r\n", "\n");
    let body = body.trim();
    if !is_original(format!("{body}\n").as_bytes()) && !is_original(body.as_bytes()) {
        return None;
    }
    Some(if str::from_utf8(bytes).is_err() {
        "it was saved as UTF-16"
    } else if text.contains("\r\n") {
        "its line ends became CRLF"
    } else if text.len() != bytes.len() {
        "a byte order mark was added"
    } else {
        "space or a newline at its start or end was added or removed"
    })
}
