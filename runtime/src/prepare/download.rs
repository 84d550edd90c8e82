//! Copies a release into a directory, checked, for a machine with no network.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Session;
use crate::digest::{Hasher, hash_file};
use crate::error::{Error, IoContext, Result};
use crate::fetch::first_that_works;
use crate::fetch::frames::{Frames, Partial};
use crate::location::Location;
use crate::lock::{self, LockFile};
use crate::manifest::{Manifest, check_name, schema1};
use crate::trust::TrustStore;
use crate::{files, limits};

impl Session<'_> {
    pub(super) fn download(&self, dir: &Path) -> Result<PathBuf> {
        let reporter = &self.request.reporter;
        let location = self
            .request
            .location
            .as_ref()
            .ok_or(Error::InvalidLocation { reason: "none was given" })?;
        let origin = self.manifest_at(location)?;
        let release = self.release(&origin)?;
        let manifest = &release.manifest;
        let (name, archive) = match manifest.schema {
            1 => (
                schema1::FILE_NAME.to_owned(),
                schema1::archive_name(manifest).unwrap_or_else(|| "bundle.tar.gz".into()),
            ),
            _ => (format!("{}.json", manifest.stem()), manifest.archive.file.clone()),
        };
        fs::create_dir_all(dir).doing("create", dir)?;

        let (path, part) = (dir.join(&archive), dir.join(format!("{archive}.part")));
        // Without it, one process would rename the file that another is still writing.
        let lock = dir.join(format!(".{archive}.lock"));
        let _turn = LockFile::acquire(
            &lock,
            None,
            lock::patiently(
                reporter,
                &lock,
                format!("downloading {}", manifest.title()),
                Duration::MAX,
            ),
        )
        .doing("create", &lock)?;
        if !path.is_file() || hash_file(&path).ok() != Some(manifest.archive.sha256) {
            let kept = fs::metadata(&part).map_or(0, |meta| meta.len());
            files::require_space(dir, manifest.archive.size.saturating_sub(kept))?;
            let archives = self.archives(&release, &origin);
            match manifest.schema {
                1 => self.save_whole(manifest, &archives, &part).map(drop),
                _ => self.save_frames(manifest, &archives, &part),
            }
            .inspect_err(|error| {
                if !error.is_transient() {
                    _ = fs::remove_file(&part);
                }
            })?;
            files::sync(&part)?;
            fs::rename(&part, &path).doing("create", &path)?;
        }

        // Where a digest vouched, the signature is still carried: the other side may go by the key.
        let signature = match &release.signed {
            Some((signature, key)) => {
                if let Err(error) =
                    TrustStore::new(&self.settings).record(key, manifest, release.digest)
                {
                    reporter.warn(format_args!("this version was not recorded: {error}"));
                }
                Some(signature.clone())
            }
            None => self
                .signature(&release.source)
                .inspect_err(|error| {
                    reporter.note(format_args!(
                        "no signature was saved, so prepare this copy by its digest ({})",
                        error.summary()
                    ));
                })
                .ok(),
        };
        // The manifest comes last, so that whoever sees it finds the rest. A pin that names an
        // alias such as `latest.json` looks for that name in a mirror, so it is written too.
        let alias = Some(origin.file_name()).filter(|alias| {
            *alias != name
                && *alias != archive
                && origin.is_remote()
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

    /// Fills `part` frame by frame. Frames that an earlier run left there are not fetched again.
    fn save_frames(&self, manifest: &Manifest, archives: &[Location], part: &Path) -> Result<()> {
        let (archive, reporter) = (&manifest.archive, &self.request.reporter);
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
        let mut frames =
            Frames::new(archive, &all, archives, Some(partial), (&self.fetcher, reporter));
        let (mut hasher, mut buffer, mut offset) = (Hasher::default(), Vec::new(), 0);
        reporter.during(&manifest.title(), archive.size, || {
            while frames.peek().is_some() {
                frames.read(&mut buffer)?;
                file.write_all_at(&buffer, offset).doing("write", part)?;
                hasher.update(&buffer);
                offset += buffer.len() as u64;
            }
            Ok::<_, Error>(())
        })?;
        file.set_len(offset).doing("write", part)?;
        match hasher.finish() {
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
        let (expected, reporter) = (manifest.archive.sha256, &self.request.reporter);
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
