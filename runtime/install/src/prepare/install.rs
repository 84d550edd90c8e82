//! Installs a release: check the host, take the lock, stage, verify, sync, rename.

use std::time::Duration;

use super::Session;
use super::release::Release;
use crate::error::{Error, Result};
use crate::fetch::first_that_works;
use crate::fetch::frames::Frames;
use crate::index::Delta;
use crate::location::Location;
use crate::manifest::{Manifest, schema1};
use crate::store::{Staging, Store};
use crate::text::Size;
use crate::unpack::plan::Plan;
use crate::unpack::reuse::{Donors, Supply, reuse};
use crate::unpack::tree::Tree;
use crate::unpack::{delta, unpack};
use crate::{Bundle, files, host, loader, trust};

/// Files that are at hand are unpacked sooner than another process's download would end.
const LOCAL_WAIT: Duration = Duration::from_secs(2);

impl Session<'_> {
    pub(super) fn install(
        &self,
        release: &Release,
        origin: &Location,
        deltas: &[Delta],
    ) -> Result<Bundle> {
        let (manifest, reporter) = (&release.manifest, self.reporter);
        host::check_before_install(manifest)?;
        let archives = self.archives(release, origin);
        let is_absent = |at: &&Location| matches!(at, Location::Path(path) if !path.exists());
        let is_download =
            archives.iter().find(|at| !is_absent(at)).is_some_and(Location::is_remote);
        let wait = if is_download { Duration::MAX } else { LOCAL_WAIT };
        let _turn = self.cache.take_turn(release.digest, &manifest.title(), wait, reporter)?;
        if let Ok(Some(bundle)) = self.find(release.digest) {
            return Ok(bundle);
        }
        let blocks: u64 =
            manifest.entries.iter().map(|entry| entry.size().next_multiple_of(4096)).sum();
        let partial = self.cache.partial_path(release.digest);
        let kept = std::fs::metadata(&partial).map_or(0, |meta| meta.len());
        let download = if is_download { manifest.archive.size.saturating_sub(kept) } else { 0 };
        files::require_space(self.cache.root(), blocks + download + release.bytes.len() as u64)?;

        let by_delta =
            if is_download { self.stage_by_delta(release, origin, deltas) } else { None };
        let staging = match by_delta {
            Some(staging) => staging,
            None => {
                let staging = Staging::new(&self.cache)?;
                let tree = staging.lay_out(manifest)?;
                match manifest.schema {
                    1 => self.unpack_schema1(manifest, &archives, &staging, &tree)?,
                    _ => self.unpack(release, &archives, is_download, &tree)?,
                }
                staging
            }
        };
        let signature = release.signed.as_ref().map(|(signature, _)| &signature[..]);
        let _lease = staging.publish(manifest, &release.bytes, signature)?;
        files::discard(&partial);
        let cache = self.cache.root().to_owned();
        if !manifest.libraries.is_empty() && host::is_noexec(&cache) {
            reporter.warn(Error::NoExec { path: cache.clone() });
        } else if !manifest.libraries.is_empty() && loader::would_expand(&cache) {
            reporter.warn(Error::Load { path: cache.clone(), reason: loader::EXPANDS.into() });
        }
        self.find(release.digest)?
            .ok_or_else(|| Error::NotInstalled { wanted: manifest.title(), cache })
    }

    /// Makes the release out of an installed one, if a delta leads from there and works.
    fn stage_by_delta(
        &self,
        release: &Release,
        origin: &Location,
        deltas: &[Delta],
    ) -> Option<Staging> {
        let manifest = &release.manifest;
        let usable =
            deltas.iter().filter(|delta| delta.size < manifest.archive.size).filter_map(|delta| {
                let old =
                    Store::all(&self.settings).find_map(|store| store.get(delta.from).ok()?)?;
                delta::fits(&old.manifest, manifest).then_some((delta, old))
            });
        let (delta, old) = usable.min_by_key(|(delta, _)| delta.size)?;
        let fetch = |source: &Location| {
            let bytes = self.fetcher.read(source, "this delta", delta.size, Some(delta.sha256))?;
            trust::check_digest(&bytes, delta.sha256, source).map(|()| bytes)
        };
        let stage = || {
            let sources = self.sources_beside(origin, &release.source, &delta.file);
            let bytes = self.reporter.during(&manifest.title(), 0, || {
                first_that_works(&sources, self.reporter, fetch)
            })?;
            let staging = Staging::new(&self.cache)?;
            delta::apply(
                manifest,
                (&old.manifest, &old.files()),
                &bytes,
                &staging.files(),
                self.cache.dir_mode(),
            )?;
            self.reporter.note(format_args!(
                "made {} out of {} and a delta of {}",
                manifest.title(),
                old.manifest.version,
                Size(delta.size)
            ));
            Ok(staging)
        };
        stage()
            .inspect_err(|error: &Error| {
                self.reporter.warn(format_args!(
                    "{}\n  using the archive in place of the delta",
                    error.message()
                ))
            })
            .ok()
    }

    fn unpack(
        &self,
        release: &Release,
        archives: &[Location],
        is_download: bool,
        tree: &Tree,
    ) -> Result<()> {
        let manifest = &release.manifest;
        let plan = Plan::new(manifest);
        let installed = Store::all(&self.settings).flat_map(Store::bundles);
        let installed = installed.map(|bundle| (bundle.files(), bundle.manifest));
        // From a disk, decoding is as quick as copying, and checks the whole archive as well.
        let donors =
            if is_download { Donors::find(manifest, installed) } else { Donors::default() };
        let supplies = reuse(&plan, &donors, tree)?;
        let wanted: Vec<bool> =
            supplies.iter().map(|supply| matches!(supply, Supply::Archive)).collect();
        let partial = is_download.then(|| self.cache.partial(release.digest)).flatten();
        let frames = Frames::new(&manifest.archive, &wanted, archives, partial, &self.fetcher);
        let bytes = frames.remaining();
        log::debug!("reading {} of the archive's {}", Size(bytes), Size(manifest.archive.size));
        self.reporter.during(&manifest.title(), bytes, || unpack(&plan, &supplies, frames, tree))
    }

    /// The places to try for the archive, starting beside the manifest that was read.
    pub(super) fn archives(&self, release: &Release, origin: &Location) -> Vec<Location> {
        let beside = |name: &str| self.sources_beside(origin, &release.source, name);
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
