//! Where a release's manifest may be: the location given, and the mirrors.

use std::path::Path;

use super::Session;
use crate::error::{Error, IoContext, Result};
use crate::location::Location;
use crate::manifest::{Version, host_platform, schema1};
use crate::{Digest, files, limits};

impl Session<'_> {
    /// The manifest that `location` means: itself, the one beside an archive or a signature, or
    /// the one in a directory.
    pub(super) fn manifest_at(&self, location: &Location) -> Result<Location> {
        let name = location.file_name();
        match location {
            Location::Path(dir) if dir.is_dir() => {
                self.manifest_in(dir).map(|name| location.join(&name))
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

    /// The pinned manifest in `dir`, or else the newest version of the only bundle there.
    fn manifest_in(&self, dir: &Path) -> Result<String> {
        std::fs::read_dir(dir).doing("list", dir)?;
        let children = files::children(dir);
        let names = children
            .iter()
            .filter(|path| path.is_file())
            .filter_map(|path| path.file_name()?.to_str());
        // macOS leaves a `._` twin of each file on the drives that cross an air gap.
        let names: Vec<&str> =
            names.filter(|name| name.ends_with(".json") && !name.starts_with('.')).collect();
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
        let suffix = format!("-{}.json", host_platform());
        let release = |file: &'_ str| {
            let stem = file.strip_suffix(&suffix)?;
            stem.match_indices('-').find_map(|(dash, _)| {
                Some((
                    stem[..dash].to_owned(),
                    Version::parse(&stem[dash + 1..]).ok()?,
                    file.to_owned(),
                ))
            })
        };
        let mut releases: Vec<_> = names.iter().filter_map(|name| release(name)).collect();
        releases.sort();
        match &releases[..] {
            [] if names.contains(&schema1::FILE_NAME) => Ok(schema1::FILE_NAME.to_owned()),
            [(first, ..), ..]
                if let Some((last, _, file)) = releases.last()
                    && first == last =>
            {
                Ok(file.clone())
            }
            _ => Err(Error::Ambiguous {
                directory: dir.to_owned(),
                found: releases.into_iter().map(|(.., file)| file).collect(),
            }),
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
}
