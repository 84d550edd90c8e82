//! A manifest that something vouches for.

use super::Session;
use crate::error::{Error, IndexFault, Result};
use crate::fetch::first_that_works;
use crate::index::Signed;
use crate::location::Location;
use crate::manifest::{self, Manifest};
use crate::pin::Pinned;
use crate::trust::{self, TrustedKey};
use crate::{Digest, PublicKey, limits};

pub(super) struct Release {
    pub(super) bytes: Vec<u8>,
    pub(super) digest: Digest,
    pub(super) manifest: Manifest,
    /// The signature and its signer, where that is what vouches.
    pub(super) signed: Option<(Vec<u8>, Signer)>,
    /// The place that gave the manifest.
    pub(super) source: Location,
}

/// A key that has signed, and the trusted key behind it, which may be the same.
#[derive(Clone)]
pub(super) struct Signer {
    pub(super) key: PublicKey,
    pub(super) root: PublicKey,
    /// The sequence number of the root's key list, if it has one.
    pub(super) key_list: Option<u64>,
}

impl Session<'_> {
    /// Reads the manifest at `origin` from the first source where it is to be trusted.
    pub(super) fn release(&self, origin: &Location) -> Result<Release> {
        let (mut sources, digest) = (self.sources(origin), self.request.digest);
        // An alias such as `latest.json` moves on, and the pinned release stays under its own name.
        let chosen = self.request.chosen.as_ref().filter(|pinned| pinned.digest() == digest);
        if let Some(name) = chosen.and_then(Pinned::release_name)
            && name != origin.file_name()
        {
            // The location may be that of another platform's manifest, which a colleague pinned.
            let own = self.sources(&origin.sibling(&name));
            match manifest::parse_file_name(&origin.file_name()) {
                Some((.., platform)) if platform != manifest::host_platform() => sources = own,
                _ => sources.extend(own),
            }
        }
        first_that_works(&sources, self.reporter, |source| self.release_at(source, digest, false))
            .map_err(|error| self.or_offline(origin, error))
    }

    /// Reads the manifest at `source`, which must have the digest `expected` if there is one. One
    /// that is `listed` in a trusted index needs no signature of its own.
    pub(super) fn release_at(
        &self,
        source: &Location,
        expected: Option<Digest>,
        listed: bool,
    ) -> Result<Release> {
        let request = self.request;
        let bytes = self.fetcher.read(source, "a manifest", limits::MANIFEST, expected)?;
        let (digest, location) = (Digest::of(&bytes), source.to_string());
        let is_pinned =
            self.pins().iter().any(|pinned| pinned.digests.values().any(|own| *own == digest));
        if let Some(expected) = expected {
            trust::check_digest(&bytes, expected, source)?;
        }
        let is_exact = expected.is_some() || is_pinned;
        if listed || is_exact && request.key.is_none() {
            let manifest = Manifest::parse(&bytes, &location)?;
            return Ok(Release { bytes, digest, manifest, signed: None, source: source.clone() });
        }
        let (signature, file) = (self.signature(source)?, source.file_name());
        let name = manifest::parse_file_name(&file).map(|(name, ..)| name);
        let (manifest, signer) = self.check_signed(&bytes, &signature, source, name, true)?;
        if !request.allow_downgrade && expected.is_none() {
            self.trust.check_order(&signer.key, &manifest, digest, &location)?;
            // What a stolen key signed holds nothing back.
            let is_sound = |pinned: &&Pinned| {
                let signed_by = pinned.signed_by.as_ref();
                signed_by.is_none_or(|id| self.refuse_revoked(&manifest.name, id, source).is_ok())
            };
            self.pins()
                .iter()
                .filter(is_sound)
                .try_for_each(|pinned| pinned.check_order(&signer.root, &manifest, &location))?;
        }
        Ok(Release {
            bytes,
            digest,
            manifest,
            signed: Some((signature, signer)),
            source: source.clone(),
        })
    }

    /// Checks a manifest's signature against the trusted keys, and then against the release keys
    /// that they have listed for the bundle `name`. With `fetch`, the key list beside `source` is
    /// read for that.
    pub(super) fn check_signed(
        &self,
        bytes: &[u8],
        signature: &[u8],
        source: &Location,
        name: Option<&str>,
        fetch: bool,
    ) -> Result<(Manifest, Signer)> {
        let (manifest, signer) =
            match (trust::check_signature(bytes, signature, &self.keys()?, source), name) {
                (Err(untrusted @ Error::UntrustedKey { .. }), Some(name))
                    if manifest::check_name("", name).is_ok() =>
                {
                    let mut authorities = self.authorities(name)?;
                    if fetch {
                        self.follow_key_list(name, source, &mut authorities, true)?;
                    }
                    let signed = Signed { bytes: bytes.to_vec(), signature: signature.to_vec() };
                    let signer = match self.signer_of(name, &signed, source, &authorities) {
                        Err(Error::UntrustedKey { .. }) => return Err(untrusted),
                        signer => signer?,
                    };
                    let key = TrustedKey { key: signer.key.clone(), name: Some(name.to_owned()) };
                    (trust::check_signature(bytes, signature, &[key], source)?.0, signer)
                }
                (checked, _) => checked.map(|(manifest, key)| {
                    (manifest, Signer { root: key.clone(), key, key_list: None })
                })?,
            };
        self.refuse_revoked(&manifest.name, &signer.key.id(), source)?;
        log::debug!("{} is signed by key {}", manifest.title(), signer.key.id());
        Ok((manifest, signer))
    }

    /// Fails if a key list that was accepted for the bundle `name` revokes the key `id`.
    pub(super) fn refuse_revoked(&self, name: &str, id: &str, source: &Location) -> Result<()> {
        if self.publishers.of(name)?.iter().any(|seen| seen.has_revoked(id)) {
            return Err(Error::Index {
                location: source.to_string(),
                fault: IndexFault::Revoked(id.to_owned()),
            });
        }
        Ok(())
    }

    /// The signature beside `file`.
    pub(super) fn signature(&self, file: &Location) -> Result<Vec<u8>> {
        let location = file.sibling(&Signed::signature_name(&file.file_name()));
        self.fetcher.read(&location, "a signature", limits::SMALL_FILE, None).map_err(|error| {
            match error {
                Error::NotFound { location } => Error::MissingSignature { location },
                error => error,
            }
        })
    }

    /// The key that was given, or else those of the trust store and the project's pin.
    pub(super) fn keys(&self) -> Result<Vec<TrustedKey>> {
        if let Some(key) = &self.request.key {
            return Ok(vec![TrustedKey { key: key.clone(), name: None }]);
        }
        let pinned = self.pins().iter().filter_map(|pinned| {
            Some(TrustedKey { key: pinned.key.clone()?, name: pinned.name.clone() })
        });
        Ok(pinned.chain(self.trust.keys()?).collect())
    }
}
