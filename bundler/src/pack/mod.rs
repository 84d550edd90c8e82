//! Turns a directory into a manifest and an archive whose bytes depend on nothing but its files.

mod archive;
mod frames;
mod scan;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use hrx_install::error::IoContext;
use hrx_install::files::replace;
use hrx_install::limits;
use hrx_install::manifest::{self, Manifest, Version};
use hrx_install::{Digest, ManifestFault};
use hrx_tools::terminal;
pub use scan::scan;

use crate::recipe::text::Pattern;
use crate::stage::audit::audit;
use crate::stage::problem::AuditError;
use crate::stage::{Description, StageError};

pub const DEFAULT_LEVEL: i32 = 9;

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error(transparent)]
    Runtime(#[from] hrx_install::Error),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Stage(#[from] StageError),
    #[error("cannot pack {}: {fault}\nhint: mend that, or leave it out of the directory", stage.display())]
    Invalid { stage: PathBuf, fault: ManifestFault },
    #[error("cannot pack {}: {problem}\nhint: mend that, or leave it out of the directory", path.display())]
    Unpackable { path: PathBuf, problem: &'static str },
    #[error("{} is empty\nhint: give the directory that holds the files to release", .0.display())]
    Empty(PathBuf),
    #[error("{} changed while it was being packed\nhint: pack again when nothing is writing to it", .0.display())]
    Changed(PathBuf),
    #[error("{} was not made by `hrx-bundle build`, so the bundle's name and version are unknown\nhint: pass `--name` and `--version`", .0.display())]
    Unnamed(PathBuf),
    #[error("{} was built as {built}, and the recipe inside it says so\nhint: leave out `--name` and `--version`, or change the recipe and build again", stage.display())]
    Renamed { stage: PathBuf, built: String },
    #[error("{0}\nhint: choose a simpler name or version")]
    Name(ManifestFault),
    #[error("{} is inside the directory that is being packed\nhint: give `--out` a directory outside it", .0.display())]
    OutInsideStage(PathBuf),
}

impl crate::error::UserError for PackError {}

#[derive(Default)]
pub struct Options {
    pub name: Option<String>,
    pub version: Option<Version>,
    pub level: i32,
    pub jobs: Option<NonZeroUsize>,
    pub exclude: Vec<Pattern>,
    pub plugins: Vec<Pattern>,
}

pub struct Packed {
    /// The manifest's path.
    pub path: PathBuf,
    pub digest: Digest,
    pub manifest: Manifest,
}

pub fn pack(stage: &Path, out: &Path, options: &Options) -> Result<Packed, PackError> {
    let root = fs::canonicalize(stage).doing("read", stage)?;
    let wanted = std::path::absolute(out).doing("create", out)?;
    if wanted
        .ancestors()
        .find_map(|dir| fs::canonicalize(dir).ok())
        .is_some_and(|dir| dir.starts_with(&root))
    {
        return Err(PackError::OutInsideStage(out.to_owned()));
    }
    let mut manifest = describe(stage, options)?;
    let file = format!("{}.tar.zst", manifest.stem());
    manifest::check_name("the name", &manifest.name)
        .and(manifest::check_name("the archive's name", &file))
        .map_err(PackError::Name)?;

    let (path, archive) = (out.join(format!("{}.json", manifest.stem())), out.join(&file));
    let scratch = crate::disk::files::temporary_file(out)?;
    manifest.archive =
        archive::write(stage, &mut manifest.entries, (scratch.as_file(), &archive), options)?;
    manifest.archive.file = file;
    let bytes = manifest.to_bytes();
    if bytes.len() as u64 > limits::MANIFEST {
        return Err(PackError::Unpackable {
            path: stage.to_owned(),
            problem: "its manifest would pass the limit of 32 MiB",
        });
    }
    // What is released must be what installers accept.
    Manifest::parse(&bytes, &path.display().to_string())?;

    let signature = path.with_extension("json.minisig");
    if signature.exists() && fs::read(&path).is_ok_and(|old| old != bytes) {
        terminal::warn(format_args!(
            "{} is for the manifest that this one replaces; sign again",
            signature.display()
        ));
    }
    scratch.as_file().sync_all().doing("write", &archive)?;
    let _whole = crate::disk::interrupt::hold();
    scratch.persist(&archive).doing("create", &archive)?;
    replace(&path, &bytes)?;
    Ok(Packed { path, digest: Digest::of(&bytes), manifest })
}

/// The manifest of `stage`, without its files' digests and its archive.
fn describe(stage: &Path, options: &Options) -> Result<Manifest, PackError> {
    let entries = scan(stage, &options.exclude)?;
    let description = Description::read(stage)?;
    let built = description.as_ref().map(|built| (built.name.clone(), built.version.clone()));
    let name = options.name.clone().or_else(|| Some(built.as_ref()?.0.clone()));
    let version = options.version.clone().or_else(|| Some(built.as_ref()?.1.clone()));
    let named = name.zip(version).ok_or_else(|| PackError::Unnamed(stage.to_owned()))?;
    if let Some((name, version)) = built.filter(|built| *built != named) {
        return Err(PackError::Renamed {
            stage: stage.to_owned(),
            built: format!("{name} {version}"),
        });
    }
    let audit = audit(stage, &entries, description.as_ref(), &options.plugins)?;
    if description.is_some() && !(options.exclude.is_empty() && options.plugins.is_empty()) {
        terminal::warn(
            "`rebuild` will not match this release, since its recipe knows nothing of --exclude and --plugin",
        );
    } else if description.is_none() && !audit.warnings.0.is_empty() {
        // For a stage, `build` has said these.
        terminal::warn(&audit.warnings);
    }
    for entry in entries.iter().filter(|entry| description.is_none() && entry.digest().is_some()) {
        let path = stage.join(&entry.path);
        crate::stage::pkgconfig::check(&entry.path, || std::fs::read(&path).doing("read", &path))?;
    }
    Ok(Manifest {
        schema: manifest::SCHEMA,
        name: named.0,
        version: named.1,
        platform: audit.platform.map_or_else(manifest::host_platform, str::to_owned),
        targets: description.map(|built| built.targets).unwrap_or_default(),
        libraries: audit.libraries,
        host: audit.host,
        entries,
        archive: manifest::Archive::default(),
    })
}
