//! A manifest that something vouches for.

use super::Session;
use crate::error::{Error, Result};
use crate::fetch::first_that_works;
use crate::location::Location;
use crate::manifest::Manifest;
use crate::store::Store;
use crate::trust::{self, TrustStore, TrustedKey};
use crate::{Digest, Pin, PublicKey, limits, text};

pub(super) struct Release {
    pub(super) bytes: Vec<u8>,
    pub(super) digest: Digest,
    pub(super) manifest: Manifest,
    /// The signature and its key, where that is what vouches.
    pub(super) signed: Option<(Vec<u8>, PublicKey)>,
    /// The place that gave the manifest.
    pub(super) source: Location,
}

impl Session<'_> {
    /// Reads the manifest at `origin` from the first source where it is to be trusted.
    pub(super) fn release(&self, origin: &Location) -> Result<Release> {
        let mut sources = self.sources(origin);
        // An alias such as `latest.json` moves on, and the pinned release stays under its own name.
        let pin = self.request.project.as_ref();
        let pin = pin.filter(|pin| self.request.digest == Some(pin.digest));
        if let Some(name) = pin.and_then(Pin::release_name)
            && name != origin.file_name()
        {
            sources.extend(self.sources(&origin.sibling(&name)));
        }
        let found =
            first_that_works(&sources, &self.request.reporter, |source| self.release_at(source));
        found.map_err(|error| match &error {
            Error::NotFound { .. } => self.or_offline(origin, error),
            Error::AllSourcesFailed { attempts }
                if attempts.iter().all(|attempt| matches!(attempt, Error::NotFound { .. })) =>
            {
                self.or_offline(origin, error)
            }
            _ => error,
        })
    }

    /// The way across the air gap, if that is what stands between here and `origin`.
    pub(super) fn or_offline(&self, origin: &Location, otherwise: Error) -> Error {
        if !(origin.is_remote() && self.settings.is_offline()) {
            return otherwise;
        }
        let voucher = match (self.request.digest, self.keys().unwrap_or_default().as_slice()) {
            (Some(digest), _) => format!("--sha256 {digest}"),
            (None, [only]) => format!("--key {}", text::shell_word(&only.key)),
            _ => "--key KEY".into(),
        };
        Error::Offline { location: origin.to_string(), voucher }
    }

    fn release_at(&self, source: &Location) -> Result<Release> {
        let request = self.request;
        let bytes = self.fetcher.read(source, "a manifest", limits::MANIFEST, request.digest)?;
        let (digest, location) = (Digest::of(&bytes), source.to_string());
        let pinned = request
            .project
            .as_ref()
            .map(|pin| pin.digest)
            .filter(|pinned| *pinned == digest && request.key.is_none());
        if let Some(expected) = request.digest.or(pinned) {
            trust::check_digest(&bytes, expected, source)?;
            let manifest = Manifest::parse(&bytes, &location)?;
            return Ok(Release { bytes, digest, manifest, signed: None, source: source.clone() });
        }
        let signature = self.signature(source)?;
        let proven = self.proven_signer(digest, &signature);
        let (manifest, key) =
            trust::check_signature(&bytes, &signature, &self.keys()?, source, proven.as_ref())?;
        if !request.allow_downgrade {
            TrustStore::new(&self.settings).check_order(&key, &manifest, digest, &location)?;
            request
                .project
                .iter()
                .try_for_each(|pin| pin.check_order(&key, &manifest, &location))?;
        }
        Ok(Release {
            bytes,
            digest,
            manifest,
            signed: Some((signature, key)),
            source: source.clone(),
        })
    }

    /// The key that an earlier run saw sign `digest`, if it installed by this very `signature`.
    ///
    /// Checking it again is a fifth of a warm start. The key comes from the trust store, so whoever
    /// can write only the cache gains nothing.
    fn proven_signer(&self, digest: Digest, signature: &[u8]) -> Option<PublicKey> {
        let is_same = self.cache.signature_of(digest)? == signature && !self.settings.always_hash;
        is_same.then(|| TrustStore::new(&self.settings).signer_of(digest))?
    }

    pub(super) fn signature(&self, manifest: &Location) -> Result<Vec<u8>> {
        let location = manifest.sibling(&format!("{}.minisig", manifest.file_name()));
        self.fetcher.read(&location, "a signature", limits::SMALL_FILE, None).map_err(|error| {
            match error {
                Error::NotFound { location } => Error::MissingSignature { location },
                error => error,
            }
        })
    }

    fn keys(&self) -> Result<Vec<TrustedKey>> {
        if let Some(key) = &self.request.key {
            return Ok(vec![TrustedKey { key: key.clone(), name: None }]);
        }
        let mut keys = TrustStore::new(&self.settings).keys()?;
        let project = self.request.project.as_ref();
        keys.extend(
            project
                .and_then(|pin| Some(TrustedKey { key: pin.key.clone()?, name: pin.name.clone() })),
        );
        Ok(keys)
    }

    /// The digest of the bundle that `location` stands for, found with no network.
    ///
    /// It was vouched for when it was installed. A key that is given now must have signed it too.
    pub(super) fn recall(&self, location: &Location) -> Result<Option<Digest>> {
        let origin = self.manifest_at(location)?;
        let local = (!origin.is_remote())
            .then(|| self.fetcher.read(&origin, "a manifest", limits::MANIFEST, None).ok());
        let remembered = || Store::all(&self.settings).find_map(|store| store.last_from(&origin));
        let Some(digest) = local.flatten().map(Digest::of).or_else(remembered) else {
            return Ok(self.last_signed(&origin).map(|(digest, _)| digest));
        };
        // The system store cannot be given a signature that came after the install.
        let signed_beside = || {
            !origin.is_remote()
                && self.release_at(&origin).is_ok_and(|release| release.digest == digest)
        };
        let vouched = self.request.key.is_none()
            || self.stored_signer(digest, &origin).is_some()
            || signed_beside();
        Ok(vouched.then_some(digest))
    }

    /// The installed bundle that stands in for `origin`, and its key: one that a trusted key
    /// signed, and that came from there or has that file name.
    pub(super) fn last_signed(&self, origin: &Location) -> Option<(Digest, PublicKey)> {
        let name = origin.file_name();
        let remembered = Store::all(&self.settings).filter_map(|store| store.last_from(origin));
        let named = Store::all(&self.settings).flat_map(Store::bundles).filter(|bundle| {
            origin.is_remote() && name == format!("{}.json", bundle.manifest.stem())
        });
        remembered
            .chain(named.map(|bundle| bundle.digest))
            .find_map(|digest| Some((digest, self.stored_signer(digest, origin)?)))
    }

    /// The key, among those trusted now, whose signature is stored with the bundle `digest`.
    fn stored_signer(&self, digest: Digest, origin: &Location) -> Option<PublicKey> {
        let (bytes, signature) =
            Store::all(&self.settings).find_map(|store| store.get(digest).ok()??.signed())?;
        Some(trust::check_signature(&bytes, &signature, &self.keys().ok()?, origin, None).ok()?.1)
    }
}
