//! Copies releases into a directory, checked, for a machine with no network.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Session;
use super::catalog::Catalog;
use super::locate::is_index;
use super::release::Release;
use crate::digest::{Hasher, hash_file};
use crate::error::{Error, IndexFault, IoContext, Result};
use crate::fetch::first_that_works;
use crate::fetch::frames::{Frames, Partial};
use crate::index::{Delta, Index, KeyList, Listing, Signed};
use crate::location::Location;
use crate::lock::LockFile;
use crate::manifest::{Manifest, check_name, schema1};
use crate::{Digest, files, limits, trust};

fn holds(path: &Path, digest: Digest) -> bool {
    path.is_file() && hash_file(path).is_ok_and(|found| found == digest)
}

impl Session<'_> {
    pub(super) fn download(&self, dir: &Path) -> Result<PathBuf> {
        let origin = self.locate(self.location()?)?;
        if is_index(&origin) {
            // Mirroring changes nothing about what this machine would install.
            return self.mirror(&self.catalog(&origin, false)?, dir);
        }
        self.request.check_pinned()?;
        self.save_release(&self.release(&origin)?, &origin, dir)
    }

    /// Copies an index with the release that was asked for, or else with all that it names.
    fn mirror(&self, catalog: &Catalog, dir: &Path) -> Result<PathBuf> {
        let (index, request) = (&catalog.index, self.request);
        let file = Index::file_name(&index.name);
        fs::create_dir_all(dir).doing("create", dir)?;
        let _turn = LockFile::acquire(
            &dir.join(format!(".{file}.lock")),
            &format!("writing {file}"),
            self.reporter,
        )?;
        self.refuse_going_back(catalog, dir)?;
        if let Err(fault) = index.check_fresh() {
            self.reporter.warn(format_args!("{} will serve only pins: {fault}", catalog.source));
        }
        let pinned = request
            .chosen
            .iter()
            .flat_map(|pinned| pinned.digests.values())
            .chain(&request.digest)
            .next();
        let listings: Vec<&Listing> = match pinned {
            Some(digest) => {
                let absent = || Error::NotFound {
                    location: format!("the manifest {digest} in {}", catalog.source),
                };
                vec![index.find(*digest).ok_or_else(absent)?.0]
            }
            None if request.channel.is_some() || request.version.is_some() => {
                vec![self.select(catalog)?]
            }
            None => index.releases.iter().collect(),
        };
        for listing in listings {
            for (platform, build) in &listing.platforms {
                let own = Location::Path(dir.join(index.manifest_name(&listing.version, platform)));
                let saved = match self.release_at(&own, Some(build.sha256), true) {
                    Ok(release) => self.save_archive(
                        &release,
                        &catalog.origin,
                        dir,
                        &release.manifest.archive.file,
                    ),
                    Err(_) => {
                        self.listed_release(catalog, listing, platform, build.sha256).and_then(
                            |release| self.save_release(&release, &catalog.origin, dir).map(drop),
                        )
                    }
                };
                match saved {
                    // A publisher may delete what it has withdrawn.
                    Err(error @ Error::NotFound { .. })
                        if listing.withdrawn.is_some() && pinned.is_none() =>
                    {
                        self.reporter.warn(format_args!(
                            "leaving out a withdrawn release: {}",
                            error.message()
                        ));
                    }
                    saved => saved?,
                }
                for error in build
                    .deltas
                    .iter()
                    .filter_map(|delta| self.save_delta(catalog, delta, dir).err())
                {
                    self.reporter.warn(format_args!("leaving out a delta: {}", error.message()));
                }
            }
        }
        // The index comes last, so that whoever sees it finds the rest.
        for (signed, file) in [
            (catalog.key_list.as_ref(), &KeyList::file_name(&index.name)),
            (Some(&catalog.signed), &file),
        ] {
            if let Some(signed) = signed
                && Signed::read_in(dir, file).ok().flatten().as_ref() != Some(signed)
            {
                signed.write_in(dir, file)?;
            }
        }
        Ok(dir.join(file))
    }

    /// Fails if the mirror in `dir` has a newer index or key list from the same publisher.
    fn refuse_going_back(&self, catalog: &Catalog, dir: &Path) -> Result<()> {
        let name = &catalog.index.name;
        let own = |file: String| {
            let signed = Signed::read_in(dir, &file).ok()??;
            signed.signer(&catalog.seen.signers(), &file).ok().map(|_| signed.bytes)
        };
        let index = own(Index::file_name(name)).and_then(|bytes| Index::parse(&bytes, name).ok());
        let [old_keys, new_keys] =
            [own(KeyList::file_name(name)), catalog.key_list.clone().map(|signed| signed.bytes)]
                .map(|bytes| Some(KeyList::parse(&bytes?, name).ok()?.sequence));
        let pairs =
            [index.map(|old| (old.sequence, catalog.index.sequence)), old_keys.zip(new_keys)];
        match pairs.into_iter().flatten().find(|(seen, offered)| offered < seen) {
            Some((seen, offered)) => Err(catalog.fault(IndexFault::Stale { offered, seen })),
            None => Ok(()),
        }
    }

    fn save_delta(&self, catalog: &Catalog, delta: &Delta, dir: &Path) -> Result<()> {
        let path = dir.join(&delta.file);
        if holds(&path, delta.sha256) {
            return Ok(());
        }
        first_that_works(
            &self.sources_beside(&catalog.origin, &catalog.source, &delta.file),
            self.reporter,
            |source| {
                let bytes = self.fetcher.read(
                    source,
                    "this delta",
                    delta.size.min(limits::DELTA),
                    Some(delta.sha256),
                )?;
                trust::check_digest(&bytes, delta.sha256, source)?;
                files::replace(&path, &bytes)
            },
        )
    }

    /// Writes a release's three files into `dir`, and gives the manifest's path.
    fn save_release(&self, release: &Release, origin: &Location, dir: &Path) -> Result<PathBuf> {
        let manifest = &release.manifest;
        let (name, archive) = match manifest.schema {
            1 => (
                schema1::FILE_NAME.to_owned(),
                schema1::archive_name(manifest).unwrap_or_else(|| "bundle.tar.gz".into()),
            ),
            _ => (format!("{}.json", manifest.stem()), manifest.archive.file.clone()),
        };
        fs::create_dir_all(dir).doing("create", dir)?;
        self.save_archive(release, origin, dir, &archive)?;

        // Where a digest vouched, the signature is still carried: the other side may go by the key.
        let signature = match &release.signed {
            Some((signature, _)) => Ok(signature.clone()),
            None => self.signature(&release.source),
        };
        let signature = signature.inspect_err(|error| {
            self.reporter.note(format_args!(
                "no signature was saved, so prepare this copy by its digest ({})",
                error.message()
            ));
        });
        let signature = signature.ok();
        // The manifest comes last, so that whoever sees it finds the rest. A pin that names an
        // alias such as `latest.json` looks for that name in a mirror, so it is written too.
        let alias = Some(origin.file_name()).filter(|alias| {
            *alias != name
                && *alias != archive
                && origin.is_remote()
                && !is_index(origin)
                && check_name("", alias).is_ok()
        });
        for name in alias.iter().chain([&name]) {
            if let Some(signature) = &signature {
                files::replace(&dir.join(format!("{name}.minisig")), signature)?;
            }
            files::replace(&dir.join(name), &release.bytes)?;
        }
        Ok(dir.join(name))
    }

    /// Saves a release's archive as `name` in `dir`, unless it is there already.
    fn save_archive(
        &self,
        release: &Release,
        origin: &Location,
        dir: &Path,
        name: &str,
    ) -> Result<()> {
        let (manifest, path, part) =
            (&release.manifest, dir.join(name), dir.join(format!("{name}.part")));
        // Without it, one process would rename the file that another is still writing.
        let doing = format!("downloading {}", manifest.title());
        let _turn = LockFile::acquire(&dir.join(format!(".{name}.lock")), &doing, self.reporter)?;
        if holds(&path, manifest.archive.sha256) {
            log::debug!("{} is there already", path.display());
            return Ok(());
        }
        let kept = fs::metadata(&part).map_or(0, |meta| meta.len());
        files::require_space(dir, manifest.archive.size.saturating_sub(kept))?;
        let archives = self.archives(release, origin);
        match manifest.schema {
            1 => self.save_whole(manifest, &archives, &part).map(drop),
            _ => self.save_frames(manifest, &archives, &part),
        }
        .inspect_err(|error| {
            if !error.is_transient() {
                files::discard(&part);
            }
        })?;
        files::sync(&part)?;
        fs::rename(&part, &path).doing("create", &path)
    }

    /// Fills `part` frame by frame. Frames that an earlier run left there are not fetched again.
    fn save_frames(&self, manifest: &Manifest, archives: &[Location], part: &Path) -> Result<()> {
        let (archive, reporter) = (&manifest.archive, self.reporter);
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(part)
            .doing("create", part)?;
        let partial =
            Partial { path: part.to_owned(), file: file.try_clone().doing("create", part)? };
        let all = vec![true; archive.frames.len()];
        let mut frames = Frames::new(archive, &all, archives, Some(partial), &self.fetcher);
        let (mut buffer, mut offset) = (Vec::new(), 0);
        reporter.during(&manifest.title(), archive.size, || {
            for _ in &archive.frames {
                frames.read(&mut buffer)?;
                file.write_all_at(&buffer, offset).doing("write", part)?;
                offset += buffer.len() as u64;
            }
            Ok::<_, Error>(())
        })?;
        drop(frames);
        file.set_len(offset).doing("write", part)?;
        match hash_file(part)? {
            actual if actual == archive.sha256 => Ok(()),
            actual => Err(Error::DigestMismatch {
                location: archive.file.clone(),
                expected: archive.sha256,
                actual,
            }),
        }
    }

    /// Saves an archive that has no frames as `path`, and says which source had it.
    pub(super) fn save_whole(
        &self,
        manifest: &Manifest,
        archives: &[Location],
        path: &Path,
    ) -> Result<Location> {
        let (expected, reporter) = (manifest.archive.sha256, self.reporter);
        let save = |source: &Location| {
            let (mut file, mut hasher, mut first) =
                (File::create(path).doing("create", path)?, Hasher::default(), None);
            self.fetcher.stream(source, "a schema 1 archive", limits::SCHEMA1, |piece| {
                first = first.or(piece.trim_ascii_start().first().copied());
                hasher.update(piece);
                reporter.advance(piece.len() as u64);
                file.write_all(piece).doing("write", path)
            })?;
            match (hasher.finish(), source.to_string()) {
                (actual, _) if actual == expected => Ok(source.clone()),
                (actual, location) if first == Some(b'<') => {
                    Err(Error::WebPage { location, expected: Some(expected), actual })
                }
                (actual, location) => Err(Error::DigestMismatch { location, expected, actual }),
            }
        };
        reporter.during(&manifest.title(), 0, || first_that_works(archives, reporter, save))
    }
}
