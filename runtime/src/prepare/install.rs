//! Installs a release: check the host, take the lock, stage, verify, sync, rename.

use std::time::Duration;

use super::Session;
use super::release::Release;
use crate::error::{Error, Result};
use crate::fetch::frames::Frames;
use crate::location::Location;
use crate::manifest::{Manifest, schema1};
use crate::store::{Staging, Store};
use crate::trust::TrustStore;
use crate::unpack::reuse::{Donors, reuse};
use crate::unpack::tree::Tree;
use crate::unpack::{Plan, unpack};
use crate::{Bundle, Pin, PublicKey, files, host};

/// Offline, the files are at hand, so it is quicker to unpack them than to wait for a download.
const OFFLINE_PATIENCE: Duration = Duration::from_secs(2);

impl Session<'_> {
    pub(super) fn prepare(&self) -> Result<(Bundle, Option<Pin>)> {
        self.cache.sweep();
        let Some(location) = &self.request.location else {
            return Ok((self.open()?, None));
        };
        if let (Some(digest), Some(key)) = (self.request.digest, &self.request.key) {
            self.request.reporter.note(format_args!(
                "the digest {digest:.12} decides alone, so no signature by key {} is checked",
                key.id()
            ));
        }
        let known = self.request.digest.map(|digest| self.find(digest));
        let origin = self.manifest_at(location);
        let (bundle, key, origin) = match known {
            Some(Ok(Some(bundle))) => (bundle, None, origin.unwrap_or_else(|_| location.clone())),
            known => {
                let origin = origin?;
                let (bundle, key) =
                    self.obtain(&origin).map_err(|error| match (known, &error) {
                        // With no source at hand, what the user needs is the damaged file's name.
                        (Some(Err(damage)), Error::NotFound { .. } | Error::Offline { .. }) => {
                            damage
                        }
                        (Some(Err(damage)), _)
                            if matches!(
                                error,
                                Error::Network { .. } | Error::AllSourcesFailed { .. }
                            ) =>
                        {
                            self.request.reporter.warn(damage.summary());
                            error
                        }
                        _ => error,
                    })?;
                (bundle, key, origin)
            }
        };
        let project = self
            .request
            .project
            .as_ref()
            .filter(|pin| pin.name.as_ref().is_none_or(|name| name == bundle.name()));
        let pin = Pin {
            location: origin,
            digest: bundle.digest(),
            key: key.or_else(|| self.request.key.clone()).or_else(|| project?.key.clone()),
            name: Some(bundle.name().to_owned()),
            version: Some(bundle.version()),
        };
        Ok((bundle, Some(pin)))
    }

    /// Gives the bundle at `origin`, and the key that signed it.
    fn obtain(&self, origin: &Location) -> Result<(Bundle, Option<PublicKey>)> {
        let release = match self.release(origin) {
            Err(offline @ Error::Offline { .. }) if self.request.digest.is_none() => {
                let Some((digest, key)) = self.last_signed(origin) else {
                    return Err(offline);
                };
                return Ok((self.find(digest)?.ok_or(offline)?, Some(key)));
            }
            release => release?,
        };
        let bundle = match self.find(release.digest) {
            Ok(Some(bundle)) => bundle,
            Ok(None) => self.install(&release, origin)?,
            Err(damage) => {
                self.request.reporter.warn(format_args!("{}; repairing it", damage.summary()));
                self.install(&release, origin)?
            }
        };
        if origin.is_remote() {
            self.cache.set_last_from(origin, release.digest);
        }
        if let (Some(installed), Some((signature, _))) = (bundle.in_store(), &release.signed) {
            installed.keep_signature(signature);
        }
        let key = release.signed.map(|(_, key)| key);
        if let Some(key) = &key
            && let Err(error) =
                TrustStore::new(&self.settings).record(key, &release.manifest, release.digest)
        {
            self.request.reporter.warn(format_args!(
                "this version was not recorded, so an older one would be accepted: {error}"
            ));
        }
        Ok((bundle, key))
    }

    fn install(&self, release: &Release, origin: &Location) -> Result<Bundle> {
        let (manifest, reporter) = (&release.manifest, &self.request.reporter);
        host::check(manifest)?;
        let patience = if self.settings.is_offline() { OFFLINE_PATIENCE } else { Duration::MAX };
        let _turn = self.cache.take_turn(release.digest, &manifest.title(), patience, reporter)?;
        if let Ok(Some(bundle)) = self.find(release.digest) {
            return Ok(bundle);
        }
        let archives = self.archives(release, origin);
        let staging = Staging::new(&self.cache)?;
        let is_absent = |at: &&Location| matches!(at, Location::Path(path) if !path.exists());
        let is_download =
            archives.iter().find(|at| !is_absent(at)).is_some_and(Location::is_remote);
        let blocks: u64 =
            manifest.entries.iter().map(|entry| entry.size().next_multiple_of(4096)).sum();
        let kept =
            std::fs::metadata(self.cache.partial_path(release.digest)).map_or(0, |meta| meta.len());
        let download = if is_download { manifest.archive.size.saturating_sub(kept) } else { 0 };
        files::require_space(self.cache.root(), blocks + download + release.bytes.len() as u64)?;

        let tree = staging.lay_out(manifest)?;
        match manifest.schema {
            1 => self.unpack_schema1(manifest, &archives, &staging, &tree)?,
            _ => self.unpack(release, &archives, is_download, &tree)?,
        }
        staging.publish(
            manifest,
            &release.bytes,
            release.signed.as_ref().map(|(signature, _)| &signature[..]),
        )?;
        _ = std::fs::remove_file(self.cache.partial_path(release.digest));
        if !manifest.libraries.is_empty() && host::is_noexec(self.cache.root()) {
            reporter.warn(Error::NoExec { path: self.cache.root().to_owned() });
        }
        let cache = self.cache.root().to_owned();
        self.find(release.digest)?
            .ok_or_else(|| Error::NotInstalled { wanted: manifest.title(), cache })
    }

    fn unpack(
        &self,
        release: &Release,
        archives: &[Location],
        is_download: bool,
        tree: &Tree,
    ) -> Result<()> {
        let (manifest, reporter) = (&release.manifest, &self.request.reporter);
        let plan = Plan::new(manifest);
        // From a disk, decoding is as quick as copying, and checks the whole archive as well.
        let donors = if is_download { self.donors(manifest) } else { Donors::new() };
        let wanted = reuse(&plan, &donors, tree)?;
        let partial = is_download.then(|| self.cache.partial(release.digest)).flatten();
        let frames =
            Frames::new(&manifest.archive, &wanted, archives, partial, (&self.fetcher, reporter));
        reporter.during(&manifest.title(), frames.remaining(), || unpack(&plan, frames, tree))
    }

    /// The installed files that should have the digests in `manifest`.
    fn donors(&self, manifest: &Manifest) -> Donors {
        let mut donors: Donors = manifest
            .entries
            .iter()
            .filter_map(|entry| Some((entry.digest()?, Vec::new())))
            .collect();
        for bundle in Store::all(&self.settings).flat_map(Store::bundles) {
            for entry in &bundle.manifest.entries {
                if let Some(paths) = entry
                    .digest()
                    .and_then(|digest| donors.get_mut(&digest))
                    .filter(|paths| paths.len() < 4)
                {
                    paths.push(bundle.files().join(&entry.path));
                }
            }
        }
        donors.retain(|_, paths| !paths.is_empty());
        donors
    }

    /// The places to try for the archive, starting beside the manifest that was read.
    pub(super) fn archives(&self, release: &Release, origin: &Location) -> Vec<Location> {
        let mut manifests = self.sources(origin);
        let served = release.source.sibling(&origin.file_name());
        let served = manifests
            .iter()
            .position(|source| *source == release.source || *source == served)
            .unwrap_or(0);
        manifests.rotate_left(served);
        let beside = |name: &str| {
            manifests.iter().map(|manifest| manifest.sibling(name)).collect::<Vec<_>>()
        };
        let manifest = &release.manifest;
        if manifest.schema != 1 {
            return beside(&manifest.archive.file);
        }
        // hrx-rs gives its archive one name, whatever URL it is told to record.
        let url = Location::parse(&manifest.archive.file).ok();
        let given = self
            .request
            .location
            .iter()
            .filter(|given| given.file_name().ends_with(".tar.gz"))
            .cloned();
        let names = schema1::archive_name(manifest)
            .into_iter()
            .chain(url.as_ref().map(Location::file_name));
        let mut archives: Vec<Location> = Vec::new();
        for archive in given.chain(names.flat_map(|name| beside(&name))).chain(url) {
            let is_absent = matches!(&archive, Location::Path(path) if !path.is_file());
            if !archives.contains(&archive) && !is_absent {
                archives.push(archive);
            }
        }
        if archives.is_empty() {
            beside(&schema1::archive_name(manifest).unwrap_or_default())
        } else {
            archives
        }
    }

    #[cfg(feature = "schema1")]
    fn unpack_schema1(
        &self,
        manifest: &Manifest,
        archives: &[Location],
        staging: &Staging,
        tree: &Tree,
    ) -> Result<()> {
        use crate::error::IoContext;
        // A private copy, so that the bytes that were hashed are the bytes that are unpacked.
        let copy = staging.scratch();
        let source = self.save_whole(manifest, archives, &copy)?;
        let file = std::fs::File::open(&copy).doing("read", &copy)?;
        std::fs::remove_file(&copy).doing("remove", &copy)?;
        crate::unpack::schema1::unpack(manifest, file, &source.to_string(), tree)
    }

    #[cfg(not(feature = "schema1"))]
    fn unpack_schema1(&self, _: &Manifest, _: &[Location], _: &Staging, _: &Tree) -> Result<()> {
        Err(Error::FeatureOff { what: "a schema 1 bundle".into(), feature: "schema1" })
    }
}
