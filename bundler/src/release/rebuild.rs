//! Builds a release again, with no cached component, and compares the bytes.

use std::path::{Path, PathBuf};

use hrx_install::manifest::{Archive, Manifest};
use hrx_tools::terminal;
use serde::Serialize;

use super::{Release, ReleaseError};
use crate::disk::archive;
use crate::disk::cache::Cache;
use crate::disk::store::Store;
use crate::evidence::ARCHIVED_STORE;
use crate::inputs::{open_recipe, without_login};
use crate::recipe::{CARRIED, Locked, Project};
use crate::{build, pack, release};

/// Where the recipe and its inputs come from.
pub enum Origin {
    /// The recipe inside the release's archive, with inputs from the store or the network.
    Release,
    /// A source archive, its address, or the directory that it unpacks to.
    Sources(PathBuf),
    /// Any recipe.
    Recipe(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The manifests have one digest, and so do the archives.
    Identical,
    /// Only the compressed bytes differ, and the compressor's version explains that.
    SameTar,
    Different,
}

/// Whether `release` has a recipe inside it.
pub fn carries_recipe(release: &Release) -> bool {
    release.manifest.file(&format!("{CARRIED}/recipe.toml")).is_some()
}

/// Builds `release` again and packs the result into `out`, at the release's own level.
pub fn rebuild(
    release: &Release,
    origin: &Origin,
    cache: &Cache,
    options: &build::Options,
    out: &Path,
) -> crate::Result<Release> {
    let scratch = cache.scratch()?;
    let (unpacked, stage) = (scratch.path().join("recipe"), scratch.path().join("stage"));
    let mut cache = cache.clone();
    // The verdict compares manifests, so the archive must be what its manifest says.
    match release.archive().exists() {
        true => release.check_archive()?,
        false => terminal::warn(format!(
            "{} is missing, so only the manifest is checked",
            release.archive().display()
        )),
    }
    let locked = match origin {
        Origin::Recipe(path) => open_recipe(path, &cache)?.locked()?,
        Origin::Release => {
            release.unpack(&unpacked)?;
            Project::open(&unpacked)?.locked()?
        }
        Origin::Sources(given) => open_sources(given, &unpacked, &mut cache)?,
    };
    build::build(&locked, &cache, &stage, &build::Options { fresh: true, ..*options })?;
    let level = release.manifest.archive.compressor.level.clamp(1, 22);
    let packed = pack::pack(
        &stage,
        out,
        &pack::Options { level, jobs: Some(options.jobs), ..pack::Options::default() },
    )?;
    Release::open(&packed.path)
}

/// The recipe in a source archive, which is unpacked as `unpacked` and becomes the cache's store.
fn open_sources(given: &Path, unpacked: &Path, cache: &mut Cache) -> crate::Result<Locked> {
    let name = without_login(&given.to_string_lossy());
    terminal::note(format!("Taking every input from {name}"));
    let mut file = given.to_owned();
    if let Some(url) = release::address(given) {
        file = unpacked.with_added_extension("tar");
        release::download(url, archive::MAX_UNPACKED, &file)?;
    }
    let root = match given.is_dir() {
        true => given,
        false => archive::unpack_source(&file, &name, unpacked, None).map(|()| unpacked)?,
    };
    if !root.join(CARRIED).is_dir() {
        return Err(ReleaseError::NoSources(name.into()).into());
    }
    cache.store = Store::new(root.join(ARCHIVED_STORE));
    let locked = Project::open(root)?.locked()?;
    match locked.inputs().into_iter().find(|input| !cache.store.has(input.sha256)) {
        Some(input) => {
            Err(ReleaseError::Incomplete { path: name.into(), input: input.name }.into())
        }
        None => Ok(locked),
    }
}

pub fn verdict(release: &Release, rebuilt: &Release) -> Verdict {
    let uncompressed = |Release { manifest, .. }: &Release| {
        let Archive { tar_size, tar_sha256, .. } = manifest.archive;
        Manifest {
            archive: Archive { tar_size, tar_sha256, ..Archive::default() },
            ..manifest.clone()
        }
    };
    let compressor = |release: &Release| release.manifest.archive.compressor.version.clone();
    if release.digest == rebuilt.digest {
        Verdict::Identical
    } else if compressor(release) != compressor(rebuilt)
        && uncompressed(release) == uncompressed(rebuilt)
    {
        Verdict::SameTar
    } else {
        Verdict::Different
    }
}
