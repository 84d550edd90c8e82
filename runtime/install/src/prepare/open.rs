//! Finds the installed bundle that a request means, with no network.

use super::Session;
use super::locate::is_index;
use crate::bundle::BundleExt;
use crate::error::{Error, Result};
use crate::location::Location;
use crate::store::{Depth, Store};
use crate::{Bundle, Digest, PublicKey, limits};

impl Session<'_> {
    /// The first whole copy of `digest` in any store. If all copies are damaged, the first's error.
    pub(super) fn find(&self, digest: Digest) -> Result<Option<Bundle>> {
        let depth = if self.settings.always_hash { Depth::Contents } else { Depth::Record };
        let mut failure = None;
        for store in Store::all(&self.settings) {
            let found = store.get(digest);
            match found
                .and_then(|found| found.map(|found| Bundle::installed(found, depth)).transpose())
            {
                Ok(Some(bundle)) => return Ok(Some(bundle)),
                Ok(None) => log::debug!("{digest:.12} is not in {}", store.root().display()),
                Err(error) => {
                    log::debug!("passing over a copy: {}", error.message());
                    failure = failure.or(Some(error));
                }
            }
        }
        failure.map_or(Ok(None), Err)
    }

    pub(super) fn open(&self) -> Result<Bundle> {
        self.request.check_pinned()?;
        let cache = self.settings.cache_dir().to_owned();
        let (digest, wanted) = match (self.request.digest, &self.request.location) {
            (Some(digest), Some(location)) => (Some(digest), location.to_string()),
            (Some(digest), None) => (Some(digest), format!("the bundle {digest}")),
            (None, Some(location)) => (self.installed_from(location)?, location.to_string()),
            (None, None) => {
                let last = Store::all(&self.settings).find_map(|store| store.default_bundle());
                let last = last.ok_or_else(|| Error::NoBundle { cache: cache.clone() })?;
                (Some(last), "the bundle last prepared".into())
            }
        };
        let Some(bundle) = digest.map_or(Ok(None), |digest| self.find(digest))? else {
            return Err(Error::NotInstalled { wanted, cache });
        };
        log::debug!("using {} ({:.12}) for {wanted}", bundle.manifest().title(), bundle.digest());
        self.check_given_key(&bundle)?;
        Ok(bundle)
    }

    /// Fails if a key was given, and is not known to have signed `bundle`.
    pub(super) fn check_given_key(&self, bundle: &Bundle) -> Result<()> {
        let Some(key) = &self.request.key else {
            return Ok(());
        };
        // The system store cannot be given a signature that came after the install.
        let signed_beside = || {
            let local = self.request.location.as_ref().filter(|location| !location.is_remote());
            let origin = local.and_then(|location| self.locate(location).ok());
            let release = origin
                .and_then(|origin| self.release_at(&origin, Some(bundle.digest()), false).ok());
            release.is_some()
        };
        if self.known_signer(bundle.digest()).is_some() || signed_beside() {
            return Ok(());
        }
        Err(Error::NotSigned { name: bundle.manifest().title(), id: key.id() })
    }

    /// The digest of the bundle that `location` stands for. It was vouched for at its install.
    fn installed_from(&self, location: &Location) -> Result<Option<Digest>> {
        if matches!(location, Location::Oci(_)) {
            return Ok(self.last_from(location));
        }
        let origin = self.locate(location)?;
        if !origin.is_remote()
            && !is_index(&origin)
            && let Ok(bytes) = self.fetcher.read(&origin, "a manifest", limits::MANIFEST, None)
        {
            return Ok(Some(Digest::of(bytes)));
        }
        Ok(self.last_from(&origin).or_else(|| Some(self.last_signed(&origin)?.0)))
    }

    fn last_from(&self, origin: &Location) -> Option<Digest> {
        let channel = is_index(origin).then(|| self.channel());
        Store::all(&self.settings).find_map(|store| store.last_from(origin, channel))
    }

    /// The installed bundle that stands in for `origin`, and the trusted key behind it: one that
    /// came from there or has that file name.
    pub(super) fn last_signed(&self, origin: &Location) -> Option<(Digest, PublicKey)> {
        let name = origin.file_name();
        let named = Store::all(&self.settings).flat_map(Store::bundles);
        let named = named.filter(|bundle| {
            origin.is_remote() && name == format!("{}.json", bundle.manifest.stem())
        });
        let mut candidates =
            self.last_from(origin).into_iter().chain(named.map(|bundle| bundle.digest));
        candidates.find_map(|digest| Some((digest, self.known_signer(digest)?)))
    }

    /// The key, among those trusted now, that stands behind the installed bundle `digest`: by the
    /// signature that is stored with it, or by the last index that was accepted.
    fn known_signer(&self, digest: Digest) -> Option<PublicKey> {
        let copies: Vec<_> =
            Store::all(&self.settings).filter_map(|store| store.get(digest).ok()?).collect();
        let (name, anywhere) =
            (&copies.first()?.manifest.name, Location::Path(copies.first()?.files()));
        let signed =
            copies.iter().filter_map(|copy| copy.signed()).find_map(|(bytes, signature)| {
                let checked = self.check_signed(&bytes, &signature, &anywhere, Some(name), false);
                let checked =
                    checked.inspect_err(|error| log::debug!("{}", error.message())).ok()?;
                (Digest::of(&bytes) == digest).then_some(checked.1.root)
            });
        let listed = || self.authorities(name).ok()?.into_iter().find(|seen| seen.lists(digest));
        signed.or_else(|| Some(listed()?.root))
    }
}
