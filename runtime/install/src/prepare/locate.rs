//! Where a manifest or an index may be: the location given, and the mirrors.

use std::path::Path;

use super::Session;
use crate::error::{Error, IoContext, Result};
use crate::location::Location;
use crate::manifest::{self, host_platform, schema1};
use crate::pin::Pinned;
use crate::text::shell_word;
use crate::{Digest, files, limits};

/// Whether `location` is an index, or a registry's repository, which stands for its index.
pub(super) fn is_index(location: &Location) -> bool {
    location.file_name().ends_with(".index")
        || matches!(location, Location::Oci(oci) if oci.file.is_empty() && oci.reference.is_none())
}

impl Session<'_> {
    /// The manifest or index that `location` means: itself, the one beside an archive or a
    /// signature, or the one in a directory or a registry.
    pub(super) fn locate(&self, location: &Location) -> Result<Location> {
        let name = location.file_name();
        match location {
            Location::Path(dir) if dir.is_dir() => {
                self.name_in(dir).map(|name| location.join(&name))
            }
            Location::Oci(_) if name.is_empty() => {
                self.name_at(location).map(|name| location.join(&name))
            }
            Location::Url(_) if name.is_empty() => {
                Err(Error::InvalidLocation { reason: "a URL cannot name a directory" })
            }
            _ if name.ends_with(".tar.gz") => Ok(location.sibling(schema1::FILE_NAME)),
            _ => Ok(match (name.strip_suffix(".tar.zst"), name.strip_suffix(".minisig")) {
                (Some(stem), _) => location.sibling(&format!("{stem}.json")),
                (_, Some(manifest)) => location.sibling(manifest),
                _ => location.clone(),
            }),
        }
    }

    /// The name of the index or manifest in a registry, which a mirror may know as well.
    fn name_at(&self, registry: &Location) -> Result<String> {
        let ending = if is_index(registry) { ".index" } else { ".json" };
        if let Some(name) = self
            .request
            .chosen
            .as_ref()
            .and_then(Pinned::release_name)
            .filter(|_| ending == ".json")
        {
            return Ok(name);
        }
        let mut failure = None;
        for place in [registry].into_iter().chain(&self.settings.mirrors) {
            let names = match place {
                Location::Oci(oci) => self.fetcher.list(oci),
                Location::Path(dir) if ending == ".index" => {
                    self.name_in(dir).map(|name| vec![name])
                }
                _ => continue,
            };
            match names.map(|names| names.into_iter().find(|name| name.ends_with(ending))) {
                Ok(Some(name)) if manifest::check_name("the file", &name).is_ok() => {
                    return Ok(name);
                }
                Ok(_) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let failure = failure.unwrap_or_else(|| Error::NotFound {
            location: registry.join(&format!("*{ending}")).to_string(),
        });
        Err(self.or_offline(registry, failure))
    }

    /// The pinned manifest in `dir`, or else the only index there, or else the newest version of
    /// the only bundle there.
    fn name_in(&self, dir: &Path) -> Result<String> {
        std::fs::read_dir(dir).doing("list", dir)?;
        let children = files::children(dir);
        let names = children
            .iter()
            .filter(|path| path.is_file())
            .filter_map(|path| path.file_name()?.to_str());
        // macOS leaves a `._` twin of each file on the drives that cross an air gap.
        let (indexes, names): (Vec<&str>, Vec<&str>) = names
            .filter(|name| {
                (name.ends_with(".json") || name.ends_with(".index")) && !name.starts_with('.')
            })
            .partition(|name| name.ends_with(".index"));
        let has_digest = |name: &str, digest| {
            files::read_limited(&dir.join(name), "a manifest", limits::MANIFEST)
                .is_ok_and(|bytes| Digest::of(bytes) == digest)
        };
        if let Some(name) = self
            .request
            .digest
            .and_then(|digest| names.iter().find(|name| has_digest(name, digest)))
        {
            return Ok((*name).to_owned());
        }
        let platform = host_platform();
        let mut releases: Vec<_> = names
            .iter()
            .filter_map(|file| Some((manifest::parse_file_name(file)?, *file)))
            .filter(|((.., own), _)| *own == platform)
            // A pre-release is taken only from a directory that holds nothing else.
            .map(|((name, version, _), file)| (name, version.pre.is_empty(), version, file))
            .collect();
        releases.sort();
        let ambiguous = |found| Err(Error::Ambiguous { directory: dir.to_owned(), found });
        match (&indexes[..], releases.first().zip(releases.last())) {
            ([index], _) => Ok((*index).to_owned()),
            ([_, ..], _) => ambiguous(indexes.iter().map(ToString::to_string).collect()),
            ([], None) if names.contains(&schema1::FILE_NAME) => Ok(schema1::FILE_NAME.to_owned()),
            ([], Some((first, last))) if first.0 == last.0 => Ok(last.3.to_owned()),
            ([], _) => ambiguous(releases.iter().map(|(.., file)| file.to_string()).collect()),
        }
    }

    /// The places to try for `file`, in order. Mirrors come before a URL and after a path.
    pub(super) fn sources(&self, file: &Location) -> Vec<Location> {
        let name = file.file_name();
        let mut sources: Vec<Location> = self
            .settings
            .mirrors
            .iter()
            .map(|base| base.join(&name))
            .filter(|mirror| mirror != file)
            .collect();
        sources.insert(if file.is_remote() { sources.len() } else { 0 }, file.clone());
        sources.retain(|source| !(source.is_remote() && self.settings.is_offline()));
        sources
    }

    /// The places to try for the file `name` of a release, starting beside the file that `served`.
    pub(super) fn sources_beside(
        &self,
        origin: &Location,
        served: &Location,
        name: &str,
    ) -> Vec<Location> {
        let mut sources = self.sources(&origin.sibling(name));
        let first = sources.iter().position(|source| *source == served.sibling(name));
        sources.rotate_left(first.unwrap_or(0));
        sources
    }

    /// The way across the air gap, if that is why no source had the file at `origin`.
    pub(super) fn or_offline(&self, origin: &Location, failure: Error) -> Error {
        let is_absent = |error: &Error| {
            matches!(error, Error::NotFound { .. } | Error::NetworkForbidden { .. })
        };
        let all_absent = match &failure {
            Error::AllSourcesFailed { attempts } => attempts.iter().all(is_absent),
            only => is_absent(only),
        };
        if !(all_absent && origin.is_remote() && self.settings.is_offline()) {
            return failure;
        }
        let location = origin.address();
        let voucher = match (self.request.digest, self.keys().unwrap_or_default().as_slice()) {
            (Some(digest), _) if !is_index(origin) => format!("--sha256 {digest}"),
            (_, [only]) => format!("--key {}", shell_word(&only.key)),
            _ => "--key KEY".into(),
        };
        // An alias such as `latest.json` says nothing of its release, so it is asked for by its URL,
        // and the cache remembers what it gave.
        let is_release = manifest::parse_file_name(&origin.file_name()).is_some();
        let prepare = if self.request.chosen.is_some() && is_index(origin) {
            "HRX_MIRROR=hrx-mirror hrx prepare".into()
        } else if voucher.starts_with("--sha256") || is_release || is_index(origin) {
            "hrx prepare hrx-mirror".into()
        } else {
            format!("HRX_MIRROR=hrx-mirror hrx prepare {}", shell_word(&location))
        };
        Error::Offline { prepare, location, voucher }
    }
}
