//! What vouches for a manifest: a digest that the user gave, or a trusted key's signature.

mod key;
mod store;

pub use key::PublicKey;
use key::Signature;
pub use store::{TrustStore, TrustedKey};

use crate::Digest;
use crate::error::{Error, Result};
use crate::location::Location;
use crate::manifest::{self, Manifest};

/// Checks that `bytes` are the file whose digest is `expected`.
pub(crate) fn check_digest(bytes: &[u8], expected: Digest, location: &Location) -> Result<()> {
    match Digest::of(bytes) {
        actual if actual == expected => Ok(()),
        actual => Err(Error::DigestMismatch { location: location.to_string(), expected, actual }),
    }
}

/// The id of the key that `signature` claims to be from.
pub fn claimed_key_id(signature: &[u8]) -> Option<String> {
    Some(Signature::decode(signature)?.key_id)
}

/// The one of `keys` that signed `bytes`, which came from `location`.
pub fn signer(
    bytes: &[u8],
    signature: &[u8],
    keys: &[PublicKey],
    location: &str,
) -> Result<PublicKey> {
    let location = location.to_owned();
    let Some(signature) = Signature::decode(signature) else {
        return Err(Error::InvalidSignature { location: format!("{location}.minisig") });
    };
    let id = signature.key_id.clone();
    let named: Vec<&PublicKey> = keys.iter().filter(|key| key.id() == id).collect();
    if named.is_empty() {
        let mut trusted: Vec<String> = keys.iter().map(PublicKey::id).collect();
        trusted.sort();
        trusted.dedup();
        return Err(Error::UntrustedKey { location, id, trusted });
    }
    let signer = named.into_iter().find(|key| key.has_signed(bytes, &signature));
    signer.cloned().ok_or(Error::BadSignature { location, id })
}

/// Checks that one of `keys` signed the manifest in `bytes`, and only then parses it.
pub(crate) fn check_signature(
    bytes: &[u8],
    signature: &[u8],
    keys: &[TrustedKey],
    source: &Location,
) -> Result<(Manifest, PublicKey)> {
    // 1. A known key signed these very bytes.
    let location = source.to_string();
    let all: Vec<PublicKey> = keys.iter().map(|trusted| trusted.key.clone()).collect();
    let key = signer(bytes, signature, &all, &location)?;

    // 2. It may sign a bundle of this name.
    let manifest = Manifest::parse(bytes, &location)?;
    if !keys.iter().any(|trusted| trusted.key == key && trusted.may_sign(&manifest.name)) {
        return Err(Error::KeyNotForName { location, id: key.id(), name: manifest.name });
    }

    // 3. It is the release that was asked for, and not another that the same key signed.
    let asked = source.file_name();
    if manifest::parse_file_name(&asked)
        .is_some_and(|(.., platform)| platform.ends_with("-linux") || platform == manifest.platform)
        && asked != format!("{}.json", manifest.stem())
    {
        let actual = format!("{} for {}", manifest.title(), manifest.platform);
        return Err(Error::WrongRelease { location, actual });
    }
    Ok((manifest, key))
}
