//! Starts a publisher's files from a project's source.

mod guess;
mod system;

use std::fs;
use std::path::{Path, PathBuf};

use hrx_install::error::IoContext;
use hrx_tools::terminal;
use semver::Version;

use self::system::System;
use crate::disk::cache::Cache;
use crate::disk::{archive, files};
use crate::inputs::{self, Fetcher};
use crate::recipe::format::{Address, Image};
use crate::recipe::lock::ImageLock;
use crate::recipe::text::{FormError, License, Name};
use crate::recipe::{Project, builtin};

/// The directory that gets everything but the workflow. The templates name it too.
const HOME: &str = "bundle";
const WORKFLOW: &str = ".github/workflows/bundle.yml";

#[derive(Debug, thiserror::Error)]
pub enum InitError {
    #[error("{} exists already, and init overwrites nothing\nhint: edit it, or move it away and run this again", .0.display())]
    Exists(PathBuf),
    #[error("{} is not a directory\nhint: name the project's directory, or its source archive with --source", .0.display())]
    NoProject(PathBuf),
    #[error(
        "{0} has no CMakeLists.txt, meson.build, configure or Makefile at its top\nhint: name the build system with --system, then fit the recipe's steps to the project"
    )]
    NoSystem(String),
    #[error("cannot make a bundle's name of {0:?}\nhint: give one with --name")]
    NoName(String),
}

impl crate::error::UserError for InitError {}

/// What the user may state.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The project's licence, as an SPDX expression
    #[arg(long, value_name = "SPDX", value_parser = checked::<License>)]
    license: License,
    /// The URL of a source archive, or its pool/ path in Debian's archive [default: DIR itself]
    #[arg(long, value_name = "ARCHIVE", value_parser = address)]
    source: Option<Address>,
    /// The build system [default: the first of these that the source has]
    #[arg(long, ignore_case = true)]
    system: Option<System>,
    /// The bundle's name [default: the archive's or the directory's]
    #[arg(long, value_parser = checked::<Name>)]
    name: Option<Name>,
    /// The bundle's version (SemVer) [default: the archive's or the project's, or else 0.1.0]
    #[arg(long)]
    version: Option<Version>,
}

fn checked<T: TryFrom<String, Error = FormError>>(text: &str) -> Result<T, FormError> {
    text.to_owned().try_into()
}

fn address(text: &str) -> Result<Address, FormError> {
    match text.trim().starts_with("pool/") {
        true => checked(text).map(Address::Pool),
        false => checked(text).map(Address::Url),
    }
}

/// Writes the files into `directory`, and returns the recipe's path.
pub fn init(directory: &Path, options: Options, cache: &Cache) -> crate::Result<PathBuf> {
    let (home, workflow) = (directory.join(HOME), directory.join(WORKFLOW));
    if let Some(taken) = [&home, &workflow].into_iter().find(|path| path.symlink_metadata().is_ok())
    {
        return Err(InitError::Exists(taken.clone()).into());
    }
    let scratch = cache.scratch()?;
    let source = match &options.source {
        Some(address) => Source::download(address, cache, scratch.path().join("source"))?,
        None => Source::local(directory)?,
    };
    let system = (options.system.or_else(|| System::of(&source.root)))
        .ok_or_else(|| InitError::NoSystem(source.label.clone()))?;
    let (guessed_name, guessed_version) = guess::from_label(&source.label);
    let upstream: Option<Name> = checked(&guessed_name).ok();
    let name = options.name.or(upstream.clone()).ok_or(InitError::NoName(source.label))?;
    let upstream_version = guessed_version.or_else(|| guess::from_project(&source.root));
    let version = (options.version.clone())
        .or_else(|| guess::semver(upstream_version.as_deref()?))
        .unwrap_or(Version::new(0, 1, 0));
    // A publisher's own project has the bundle's version, unless it states one.
    let own_version = options.source.is_none().then(|| version.to_string());
    let version_key = upstream_version.or(own_version).map(|it| format!("version = \"{it}\"\n"));

    // The source's keys go in last, so that nothing in an address is taken for a blank.
    let recipe = include_str!("recipe.toml.in")
        .replace("@NAME@", &name)
        .replace("@VERSION@", &version.to_string())
        .replace("@UPSTREAM@", upstream.as_ref().unwrap_or(&name))
        .replace("@UPSTREAM_VERSION@", &version_key.unwrap_or_default())
        .replace("@SEARCH_PATH@", system.search_path())
        .replace("@LICENSE@", &options.license)
        .replace("@STEPS@", system.steps())
        .replace("@SOURCE@", &source.keys);
    let image = |extension| builtin::file(&format!("container/{}.{extension}", system.image()));
    let texts = [
        ("recipe.toml", recipe.into_bytes()),
        ("image.toml", [b"#:schema schemas/image.json\n", image("toml")].concat()),
        ("image.lock", image("lock").into()),
        ("patches/series.toml", include_bytes!("series.toml.in").into()),
    ];

    let swap = files::temporary_dir(directory, ".partial-")?;
    let new = swap.path().join(HOME);
    texts.iter().try_for_each(|(path, text)| files::write(&new.join(path), text))?;
    for schema in ["recipe", "image", "series"].map(|name| format!("schemas/{name}.json")) {
        files::write(&new.join(&schema), builtin::file(&format!("manifests/{schema}")))?;
    }
    if options.source.is_some() {
        inputs::pin(&Project::open(&new.join("recipe.toml"))?, cache, false)?;
    }
    files::write(&workflow, include_str!("workflow.yml.in").replace("@NAME@", &name).as_bytes())?;
    fs::rename(&new, &home).doing("create", &home)?;
    terminal::note(format_args!("Started {name} {version}, built with {system:?}"));
    Ok(home.join("recipe.toml"))
}

/// A project's source, at hand to be looked at.
struct Source {
    /// The name of its archive or its directory.
    label: String,
    /// Its top directory.
    root: PathBuf,
    /// The keys of its `[[source]]` that say where it is.
    keys: String,
}

impl Source {
    fn local(directory: &Path) -> crate::Result<Self> {
        let root = directory.canonicalize().ok().filter(|root| root.is_dir());
        let root = root.ok_or_else(|| InitError::NoProject(directory.to_owned()))?;
        let label = root.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { label, root, keys: include_str!("local.toml.in").trim_end().to_owned() })
    }

    fn download(address: &Address, cache: &Cache, root: PathBuf) -> crate::Result<Self> {
        let written = address.to_string();
        let label = guess::label_of(&written);
        inputs::require_network(format!("pinning {label}"))?;
        // Both images come from the same archive, so either says where a pool path is sought.
        let read =
            |extension| builtin::file(&format!("container/{}.{extension}", System::Make.image()));
        let image: Image = toml::from_slice(read("toml")).expect("a carried image is valid");
        let lock: ImageLock = toml::from_slice(read("lock")).expect("a carried lock is valid");
        let sha256 =
            Fetcher::new(&cache.store, &image, &lock.snapshot).fetch_unpinned(&label, address)?;
        terminal::note(format_args!("Pinned {label} at sha256 {sha256}"));
        let file = cache.store.path(sha256);
        archive::unpack_source(&file, &label, &root, None)?;
        let origin = toml::to_string(address).expect("an address is one string");
        Ok(Self { label, root, keys: format!("{origin}sha256 = \"{sha256}\"") })
    }
}
