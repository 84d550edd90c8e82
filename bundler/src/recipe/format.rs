//! The three files that people write: a recipe, an image and a patch series.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use hrx_install::Digest;
use serde::{Deserialize, Serialize};

use super::text::{
    Cpe, Crate, Dotted, ImageName, InnerPath, License, Line, Name, Pattern, Purl, Url, Variable,
};

/// What a bundle is made of, and how.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Recipe {
    /// The format's version, which was checked before the rest was read.
    #[serde(rename = "schema")]
    _schema: u32,
    /// The bundle's name.
    pub name: Name,
    /// The bundle's version.
    #[serde(deserialize_with = "super::text::version")]
    pub version: semver::Version,
    /// What the bundle is for.
    pub description: Option<Line>,
    /// The devices that it serves.
    #[serde(default)]
    pub targets: Vec<Name>,
    /// The image's definition.
    pub image: PathBuf,
    /// The time that the build sees as its sources' own.
    #[serde(default = "default_epoch")]
    pub source_date_epoch: u32,
    /// The licence of the recipe, its patches and those local sources that state none.
    pub license: Option<License>,
    /// The texts of that licence.
    #[serde(default)]
    pub license_files: Vec<PathBuf>,
    /// Libraries that take symbols from whoever opens them, and so are not loaded with the bundle.
    #[serde(default)]
    pub plugins: Vec<Pattern>,
    /// Sonames that the process may have its own use for. The bundle's libraries get others.
    #[serde(default)]
    pub private_sonames: Vec<Name>,
    /// What the libraries may need from the machine that runs them.
    #[serde(default)]
    pub host: Host,
    /// Everything that the build reads, apart from the image.
    #[serde(default, rename = "source")]
    pub sources: Vec<Source>,
    /// What is built, in order.
    #[serde(default, rename = "component")]
    pub components: Vec<Component>,
    /// What the runtime may load.
    #[serde(default, rename = "library")]
    pub libraries: Vec<Library>,
}

/// The start of 1980, the earliest time that a zip file can hold.
fn default_epoch() -> u32 {
    315_532_800
}

/// What the libraries may need from the machine that runs them.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Host {
    /// Sonames.
    #[serde(default)]
    pub libraries: Vec<Name>,
    /// The newest `GLIBC_` symbol version.
    pub max_glibc: Option<Dotted>,
    /// The newest `GLIBCXX_` symbol version.
    pub max_libstdcxx: Option<Dotted>,
}

/// One input. It has exactly one of `url`, `pool`, `crate` and `path`.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Source {
    /// What components and series call it.
    pub name: Name,
    /// Its version, in upstream's own form.
    pub version: Option<Line>,
    /// The package URL that scanners know it by. By default a generic one, or a crate's own.
    pub purl: Option<Purl>,
    /// Its name in the CPE dictionary, by which vulnerability databases know it.
    pub cpe: Option<Cpe>,
    /// Its project's page.
    pub homepage: Option<Url>,
    /// Its HTTP or HTTPS address.
    url: Option<Url>,
    /// Its path in the archive of the image's distribution.
    pool: Option<InnerPath>,
    /// A package of cargo's registry, as `name@version`.
    #[serde(rename = "crate")]
    krate: Option<Crate>,
    /// A local file or directory.
    pub path: Option<PathBuf>,
    /// The digest that a download must have.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub sha256: Option<Digest>,
    /// Whether a component gets its contents or the file itself. By default, an archive's contents.
    pub unpack: Option<bool>,
    /// Its licence.
    pub license: Option<License>,
    /// The texts of that licence, inside it. By default, those at its top.
    pub license_files: Option<Vec<InnerPath>>,
    /// Where the bundle gets a copy of it.
    pub install: Option<InnerPath>,
    /// What to leave out of a local directory.
    #[serde(default)]
    pub exclude: Vec<Pattern>,
    /// Whether the bundle carries a local source, for `rebuild`. By default it does.
    pub embed: Option<bool>,
}

/// Where a source is downloaded from.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Address {
    /// A server.
    Url(Url),
    /// A path in the archive of the image's distribution.
    Pool(InnerPath),
    /// Cargo's registry.
    Crate(Crate),
}

impl Source {
    /// Every address that it states; a valid source has at most one.
    pub(super) fn addresses(&self) -> impl Iterator<Item = Address> {
        let (url, pool, krate) = (self.url.clone(), self.pool.clone(), self.krate.clone());
        [url.map(Address::Url), pool.map(Address::Pool), krate.map(Address::Crate)]
            .into_iter()
            .flatten()
    }

    /// Where it is downloaded from, unless it is local.
    pub fn address(&self) -> Option<Address> {
        self.addresses().next()
    }

    /// The name that it has when it is placed as one file.
    pub fn file_name(&self) -> String {
        let last = |text: &str| {
            text.split(['?', '#'])
                .next()
                .and_then(|path| path.rsplit('/').next())
                .map(str::to_owned)
        };
        let name = match self.address() {
            Some(Address::Crate(name)) => Some(name.file_name()),
            Some(address) => last(&address.to_string()),
            None => {
                self.path.as_ref().and_then(|path| path.file_name()?.to_str().map(str::to_owned))
            }
        };
        name.and_then(|name| Name::try_from(name).ok()).as_ref().unwrap_or(&self.name).to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => url.fmt(f),
            Self::Pool(path) => path.fmt(f),
            Self::Crate(name) => write!(f, "crate {name}"),
        }
    }
}

/// One build, cached by its inputs.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Component {
    /// Its name.
    pub name: Name,
    /// The source that is unpacked as the working directory.
    pub source: Name,
    /// The directory of its patch series.
    pub patches: Option<PathBuf>,
    /// Sources that are placed, as they are, where the steps can read them.
    #[serde(default)]
    pub seeds: Vec<Name>,
    /// Files of the source in which each seed's URL is replaced by its place in the sandbox.
    #[serde(default)]
    pub rewrite_urls: Vec<InnerPath>,
    /// Earlier components whose installed files the steps can read.
    #[serde(default)]
    pub needs: Vec<Name>,
    /// Variables for the steps.
    #[serde(default)]
    pub env: BTreeMap<Variable, String>,
    /// Shell commands.
    pub steps: Vec<String>,
    /// What the bundle gets, out of all that the steps install.
    pub outputs: Vec<Pattern>,
}

/// A library that the runtime may load.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Library {
    /// Its path in the bundle.
    pub path: InnerPath,
    /// What programs ask for it by.
    pub role: Name,
    /// The interface that it offers.
    pub abi: Option<Name>,
    /// Symbols that it must export.
    #[serde(default)]
    pub exports: Vec<Line>,
    /// Patterns, one of which every exported symbol must match.
    #[serde(default)]
    pub only_exports: Vec<Pattern>,
}

/// A toolchain: an optional base image, with packages on top.
#[derive(Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Image {
    /// The format's version, which was checked before the rest was read.
    schema: u32,
    /// The OCI image to start from.
    pub base: Option<ImageName>,
    /// Whose archive the packages come from, as its `Origin` in lower case.
    pub distribution: Name,
    /// The archive's suites.
    pub suites: Vec<Name>,
    /// The archive's components.
    #[serde(default = "default_components")]
    pub components: Vec<Name>,
    /// Debian's name for the processor.
    #[serde(default)]
    pub architecture: Architecture,
    /// The distribution's public archive, for machines whose apt knows none.
    pub mirror: Option<Url>,
    /// The service that keeps the archive's past states.
    pub snapshot: Option<Url>,
    /// The keys that sign the archive, if not the distribution's own.
    pub keyring: Option<PathBuf>,
    /// What to install, with all that it depends on.
    #[serde(default)]
    pub packages: Vec<Name>,
    /// Symbolic links to add, and their targets.
    #[serde(default)]
    pub links: BTreeMap<InnerPath, Line>,
}

fn default_components() -> Vec<Name> {
    Name::try_from("main".to_owned()).into_iter().collect()
}

/// A processor, by the name that Debian and OCI share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Architecture {
    /// x86-64.
    #[default]
    Amd64,
    /// AArch64.
    Arm64,
}

impl Architecture {
    /// The name in package lists and image indexes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The soname of glibc's dynamic loader.
    pub fn loader(self) -> &'static str {
        match self {
            Self::Amd64 => "ld-linux-x86-64.so.2",
            Self::Arm64 => "ld-linux-aarch64.so.1",
        }
    }

    /// The name in Rust's targets and in library directories.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

/// The patches of one component, in order.
#[derive(Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Series {
    /// The format's version, which was checked before the rest was read.
    pub(super) schema: u32,
    /// The patches.
    #[serde(default, rename = "patch")]
    pub patches: Vec<Patch>,
}

/// One entry of a series.
#[derive(Clone, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Patch {
    /// Its path beside the series, or inside the source that `from` names.
    pub file: InnerPath,
    /// The source archive that holds it.
    pub from: Option<Name>,
    /// Its digest, which a patch from an archive must state.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub sha256: Option<Digest>,
    /// Whose work it is, which a patch from an archive must state.
    pub credit: Option<Line>,
    /// Why it is carried.
    pub purpose: Line,
    /// Whether the bundle can do without it.
    pub need: Need,
    /// What fails without a required patch: `build`, `probe:FEATURE/TARGET`, or a corpus case.
    pub case: Option<Line>,
    /// Where it stands with the upstream project.
    pub upstream: Upstream,
    /// The upstream issue, pull request or commit.
    pub link: Option<Url>,
}

/// Whether a bundle can do without a patch.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    /// It is there for correctness or for a feature.
    Required,
    /// It is there for speed.
    Optional,
}

/// Where a patch stands with the upstream project.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Upstream {
    /// It has not been offered.
    NotSubmitted,
    /// It has been offered.
    Submitted,
    /// A later upstream version has it.
    Merged,
    /// Upstream declined it.
    Rejected,
    /// It suits only this build.
    Inappropriate,
    /// Its author does not say.
    Unknown,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
