//! Gives the bundle that a request asks for: the installed one, or else a new one.

use std::time::Duration;

use super::Session;
use super::catalog::Catalog;
use super::locate::is_index;
use super::release::Release;
use crate::bundle::BundleExt;
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, first_that_works};
use crate::index::{Delta, Index, Listing};
use crate::location::Location;
use crate::manifest::host_platform;
use crate::pin::Pinned;
use crate::{Bundle, Digest, PublicKey};

/// How long a silent server is waited for, when the bundle is installed and only news is wanted.
const REFRESH_LIMIT: Duration = Duration::from_secs(5);

impl Session<'_> {
    pub(super) fn prepare(&self) -> Result<(Bundle, Option<Pinned>)> {
        self.request.check_pinned()?;
        self.cache.sweep();
        let Some(location) = &self.request.location else {
            return Ok((self.open()?, None));
        };
        // Without a pin's entry, only the index can say what the other platforms' digests are.
        let needs_index = is_index(location) && self.request.chosen.is_none();
        let (bundle, pinned) = match self.request.digest.map(|digest| self.find(digest)) {
            Some(Ok(Some(bundle))) if !needs_index && self.check_given_key(&bundle).is_ok() => {
                log::debug!(
                    "{} is installed, and has the digest asked for",
                    bundle.manifest().title()
                );
                self.refresh(location);
                let origin = if location.is_remote() { None } else { self.locate(location).ok() };
                let pinned = self.pin(&bundle, origin.as_ref().unwrap_or(location), None);
                (bundle, pinned)
            }
            Some(Err(damage)) => self.obtain(location).map_err(|error| match error {
                // With no source at hand, what the user needs is the damaged file's name.
                Error::NotFound { .. } | Error::Offline { .. } => damage,
                Error::Network { .. } | Error::AllSourcesFailed { .. } => {
                    self.reporter.warn(damage.message());
                    error
                }
                error => error,
            })?,
            _ => self.obtain(location)?,
        };
        self.tell_news(&bundle, &pinned);
        Ok((bundle, Some(pinned)))
    }

    /// Warns if the publisher has withdrawn `bundle`, or revoked the key that it was `pinned` by.
    fn tell_news(&self, bundle: &Bundle, pinned: &Pinned) {
        // A lone manifest on a server gets no further request, but a look beside a file is free.
        let beside = pinned.location.sibling(&Index::file_name(bundle.name()));
        if self.request.refresh
            && pinned.channel.is_none()
            && matches!(&beside, Location::Path(index) if index.exists())
            && let Err(error) = self.catalog(&beside, true)
        {
            log::debug!("passing over the index beside the manifest: {}", error.message());
        }
        let seen = self.publishers.of(bundle.name()).unwrap_or_default();
        let (title, digest) = (bundle.manifest().title(), bundle.digest());
        let news = if let Some(reason) = seen.iter().find_map(|seen| seen.withdrawal(digest)) {
            format!("was withdrawn by its publisher: {reason}")
        } else if let Some(id) = &pinned.signed_by
            && seen.iter().any(|seen| seen.has_revoked(id) && !seen.lists(digest))
        {
            format!(
                "was signed by key {id}, which its publisher has revoked, and no valid index lists it"
            )
        } else {
            return;
        };
        self.reporter.warn(format_args!(
            "{title} {news}\nhint: run `hrx update`, or prepare its index again"
        ));
    }

    /// Reads the index of a bundle that is installed, if that was asked for and is quick.
    fn refresh(&self, location: &Location) {
        if !(self.request.refresh && is_index(location)) {
            return;
        }
        let mut settings = self.settings.clone();
        settings.idle_limit = settings.idle_limit.min(REFRESH_LIMIT);
        let Ok(session) = self.request.session() else { return };
        let session = Session { fetcher: Fetcher::new(&settings, self.reporter), ..session };
        session.pinned_catalog(location);
    }

    /// The index of a bundle that a digest vouches for. The bundle works without it.
    fn pinned_catalog(&self, origin: &Location) -> Option<Catalog> {
        let catalog =
            self.catalog_from(&self.sources(origin), origin, true).inspect_err(
                |error| match error {
                    Error::Offline { .. } => log::debug!("{}", error.message()),
                    _ => self
                        .reporter
                        .warn(format_args!("going by the pin alone: {}", error.message())),
                },
            );
        let catalog = catalog.ok()?;
        if let Err(fault) = catalog.index.check_fresh() {
            self.reporter.warn(format_args!("{} may hide a withdrawal: {fault}", catalog.source));
        }
        Some(catalog)
    }

    fn obtain(&self, location: &Location) -> Result<(Bundle, Pinned)> {
        let obtained = self.locate(location).and_then(|origin| match is_index(&origin) {
            true => self.obtain_listed(&origin),
            false => self.obtain_manifest(&origin),
        });
        match obtained {
            Err(offline @ Error::Offline { .. })
                if self.request.digest.is_none() && self.request.version.is_none() =>
            {
                let origin = self.locate(location).unwrap_or_else(|_| location.clone());
                let Some((digest, key)) = self.last_signed(&origin) else {
                    return Err(offline);
                };
                log::debug!("offline, so using {digest:.12}, which {origin} last gave");
                let bundle = self.find(digest)?.ok_or(offline)?;
                let pinned = self.pin(&bundle, &origin, Some(key));
                Ok((bundle, pinned))
            }
            obtained => obtained,
        }
    }

    fn obtain_manifest(&self, origin: &Location) -> Result<(Bundle, Pinned)> {
        let release = self.release(origin)?;
        let bundle = self.find_or_install(&release, origin, &[])?;
        if origin.is_remote() {
            self.cache.set_last_from(origin, None, release.digest);
        }
        if let (Some(installed), Some((signature, signer))) = (bundle.in_store(), &release.signed) {
            installed.keep_signature(signature);
            self.record_version(&signer.key, &bundle);
        }
        let signer = release.signed.map(|(_, signer)| signer);
        let mut pinned =
            self.pin(&bundle, origin, signer.as_ref().map(|signer| signer.root.clone()));
        if let Some(signer) = signer {
            pinned.signed_by = signer.key_list.map(|_| signer.key.id());
            pinned.key_list = signer.key_list;
        }
        Ok((bundle, pinned))
    }

    fn record_version(&self, key: &PublicKey, bundle: &Bundle) {
        if let Err(error) = self.trust.record(key, bundle.manifest(), bundle.digest()) {
            self.reporter.warn(format_args!(
                "this version was not recorded, so an older one would be accepted: {error}"
            ));
        }
    }

    fn obtain_listed(&self, origin: &Location) -> Result<(Bundle, Pinned)> {
        let pinned_name = self.request.chosen.as_ref().and_then(Pinned::release_name);
        let catalog = match &pinned_name {
            Some(_) => self.pinned_catalog(origin),
            None => Some(self.catalog(origin, true)?),
        };
        let listing = match (&catalog, self.request.digest) {
            (Some(catalog), Some(digest)) => {
                catalog.index.find(digest).map(|(listing, ..)| listing)
            }
            (Some(catalog), None) => Some(self.select(catalog)?),
            (None, _) => None,
        };
        let Some((catalog, listing)) = catalog.as_ref().zip(listing) else {
            let absent = || Error::NotFound {
                location: format!(
                    "the manifest {} in {origin}",
                    self.request.digest.unwrap_or_default()
                ),
            };
            let (bundle, _) = self
                .obtain_manifest(&origin.sibling(&pinned_name.ok_or_else(absent)?))
                .map_err(|error| match error {
                    Error::Offline { location, .. } => {
                        self.or_offline(origin, Error::NotFound { location })
                    }
                    error => error,
                })?;
            let pinned = self.pin(&bundle, origin, None);
            return Ok((bundle, pinned));
        };
        let build = listing.build(&host_platform()).map_err(|fault| catalog.fault(fault))?;
        let digest = self.request.digest.unwrap_or(build.sha256);
        log::debug!("{} lists {digest:.12} as version {}", catalog.source, listing.version);
        let bundle = match self.find(digest) {
            Ok(Some(bundle)) => bundle,
            _ => {
                let mut release =
                    self.listed_release(catalog, listing, &host_platform(), digest)?;
                // With its own signature it can be checked by those who have not seen the index.
                release.signed = self.signature(&release.source).ok().and_then(|signature| {
                    let signer = self.check_signed(
                        &release.bytes,
                        &signature,
                        &release.source,
                        Some(&catalog.index.name),
                        false,
                    );
                    Some((signature, signer.ok()?.1))
                });
                self.find_or_install(&release, origin, &build.deltas)?
            }
        };
        if let Some(installed) = bundle.in_store() {
            installed.keep_signer(&catalog.signer.key);
        }
        if self.request.digest.is_none() {
            self.cache.set_last_from(origin, Some(self.channel()), digest);
            self.record_version(&catalog.signer.key, &bundle);
        }
        Ok((bundle, catalog.pin(listing, self.channel())))
    }

    /// The manifest of `listing` for `platform`, which has the digest `digest`.
    pub(super) fn listed_release(
        &self,
        catalog: &Catalog,
        listing: &Listing,
        platform: &str,
        digest: Digest,
    ) -> Result<Release> {
        let name = catalog.index.manifest_name(&listing.version, platform);
        // The index is read from its origin first, but the mirrors are there to carry the load.
        let sources = match catalog.source == catalog.origin {
            true => self.sources(&catalog.origin.sibling(&name)),
            false => self.sources_beside(&catalog.origin, &catalog.source, &name),
        };
        let release = first_that_works(&sources, self.reporter, |source| {
            self.release_at(source, Some(digest), true)
        })
        .map_err(|error| self.or_offline(&catalog.origin, error))?;
        if name != format!("{}.json", release.manifest.stem()) {
            let actual = format!("{} for {}", release.manifest.title(), release.manifest.platform);
            return Err(Error::WrongRelease { location: release.source.to_string(), actual });
        }
        Ok(release)
    }

    fn find_or_install(
        &self,
        release: &Release,
        origin: &Location,
        deltas: &[Delta],
    ) -> Result<Bundle> {
        match self.find(release.digest) {
            Ok(Some(bundle)) => return Ok(bundle),
            Ok(None) => {}
            Err(damage) => self.reporter.warn(format_args!("{}; repairing it", damage.message())),
        }
        self.install(release, origin, deltas)
    }

    /// The entry that pins `bundle`, which came from `origin` and has `key` behind it.
    fn pin(&self, bundle: &Bundle, origin: &Location, key: Option<PublicKey>) -> Pinned {
        let old = self
            .pins()
            .iter()
            .find(|pinned| pinned.name.as_deref().is_none_or(|name| name == bundle.name()));
        let (name, version) = (Some(bundle.name().to_owned()), Some(bundle.version()));
        // Colleagues on other platforms may have added their digests of this version.
        let same = old.filter(|old| old.version == version);
        let mut digests = same.map(|old| old.digests.clone()).unwrap_or_default();
        digests.insert(host_platform(), bundle.digest());
        Pinned {
            name,
            version,
            location: origin.clone(),
            channel: is_index(origin).then(|| self.channel().to_owned()),
            key: key.or_else(|| self.request.key.clone()).or_else(|| old?.key.clone()),
            signed_by: same.and_then(|old| old.signed_by.clone()),
            key_list: same.and_then(|old| old.key_list),
            digests,
        }
    }
}
