//! Builds a release again, with no cached component, and compares the bytes.

use std::path::{Path, PathBuf};

use hrx::internal::terminal;
use hrx::manifest::{Archive, Manifest};
use serde::Serialize;

use crate::cache::Cache;
use crate::evidence::ARCHIVED_STORE;
use crate::inputs::Store;
use crate::recipe::{CARRIED, Project};
use crate::release::Release;
use crate::{archive, build, pack};

/// Where the recipe and its inputs come from.
pub enum Origin {
    /// The recipe inside the release's archive, with inputs from the store or the network.
    Release,
    /// A source archive, or the directory that it unpacks to.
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
    let recipe = match origin {
        Origin::Recipe(path) => path,
        Origin::Release => release.unpack(&unpacked).map(|()| &unpacked)?,
        Origin::Sources(path) => {
            terminal::note(format!("Taking every input from {}", path.display()));
            let root = match path.is_dir() {
                true => path,
                false => archive::unpack_source(path, &path.display().to_string(), &unpacked, None)
                    .map(|()| &unpacked)?,
            };
            if !root.join(CARRIED).is_dir() {
                return Err(crate::release::ReleaseError::NoSources(path.clone()).into());
            }
            cache.store = Store::new(root.join(ARCHIVED_STORE));
            root
        }
    };
    let locked = Project::open(recipe, &cache)?.locked()?;
    build::build(&locked, &cache, &stage, &build::Options { fresh: true, ..*options })?;
    let level = release.manifest.archive.compressor.level.clamp(1, 22);
    let packed = pack::pack(
        &stage,
        out,
        &pack::Options { name: None, version: None, level, jobs: Some(options.jobs) },
    )?;
    Ok(Release { path: packed.path, digest: packed.digest, manifest: packed.manifest })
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
