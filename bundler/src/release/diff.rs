//! What differs between two bundles, from the inputs that they record down to ELF sections.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use hrx_install::Digest;
use hrx_install::digest::hash_file;
use hrx_install::manifest::{Entry, HostNeeds, Kind, LibraryEntry};
use hrx_tools::terminal;
use serde::Serialize;

use super::Release;
use crate::disk::archive;
use crate::disk::cache::Cache;
use crate::evidence::provenance;
use crate::stage::audit::audit;
use crate::stage::{Description, elf};
use crate::{pack, release};

/// What a difference concerns. Causes come before their effects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Area {
    Bundle,
    Input,
    File,
    Mode,
    Section,
    Export,
    Library,
    Host,
    Archive,
}

/// One thing that is not the same on both sides. A side that lacks it has no value.
#[derive(Serialize)]
pub struct Difference {
    pub area: Area,
    pub name: String,
    pub a: Option<String>,
    pub b: Option<String>,
}

/// Values by area and name.
type Facts = BTreeMap<(Area, String), String>;

/// One of the two bundles.
pub struct Side {
    /// Its files, unless it is a manifest with no archive beside it.
    root: Option<PathBuf>,
    entries: Vec<Entry>,
    facts: Facts,
    _unpacked: Option<tempfile::TempDir>,
}

impl Side {
    /// Opens a release, or a directory of files such as a stage or an installed bundle.
    pub fn open(path: &Path, cache: &Cache) -> crate::Result<Self> {
        if !path.is_dir() || !release::manifests_in(path).is_empty() {
            return Self::release(&Release::open(path)?, cache);
        }
        let mut entries = pack::scan(path, &[])?;
        for entry in &mut entries {
            if let Kind::File { sha256, .. } = &mut entry.kind {
                *sha256 = hash_file(&path.join(&entry.path))?;
            }
        }
        let mut side = Self::new(Some(path.to_owned()), entries, None);
        let description = Description::read(path).map_err(pack::PackError::from)?;
        if let Some(built) = &description {
            side.identity(&built.name, &built.version, &built.targets);
        }
        match audit(path, &side.entries, description.as_ref(), &[]) {
            Ok(audited) => side.needs(&audited.libraries, &audited.host),
            Err(error) => terminal::warn(format!("host needs are not compared: {error}")),
        }
        Ok(side)
    }

    /// A release, with its files if its archive is at hand.
    pub fn release(release: &Release, cache: &Cache) -> crate::Result<Self> {
        let (manifest, archive) = (&release.manifest, &release.manifest.archive);
        let scratch = cache.scratch()?;
        let root = release.archive().exists().then(|| scratch.path().to_owned());
        match &root {
            Some(root) => release.unpack(root)?,
            None => terminal::warn(format!(
                "{} is missing, so inputs, sections and exports are not compared",
                release.archive().display()
            )),
        }
        let mut side = Self::new(root, manifest.entries.clone(), Some(scratch));
        side.identity(&manifest.name, &manifest.version, &manifest.targets);
        side.needs(&manifest.libraries, &manifest.host);
        let compressor = &archive.compressor;
        side.add(
            Area::Archive,
            "compressor",
            format!("{} {}, level {}", compressor.name, compressor.version, compressor.level),
        );
        side.add(Area::Archive, "platform", &manifest.platform);
        side.add(Area::Archive, "tar", archive.tar_sha256);
        side.add(Area::Archive, "manifest", release.digest);
        Ok(side)
    }

    fn new(
        root: Option<PathBuf>,
        entries: Vec<Entry>,
        unpacked: Option<tempfile::TempDir>,
    ) -> Self {
        let inputs = root.iter().flat_map(|root| provenance::inputs(root));
        let mut facts: Facts = inputs.map(|(name, digest)| ((Area::Input, name), digest)).collect();
        facts.extend(entries.iter().map(|entry| {
            let content = match &entry.kind {
                Kind::Directory => "a directory".to_owned(),
                Kind::Link { target } => format!("a link to {target}"),
                Kind::File { sha256, .. } => sha256.to_string(),
            };
            ((Area::File, entry.path.clone()), content)
        }));
        Self { root, entries, facts, _unpacked: unpacked }
    }

    fn add(&mut self, area: Area, name: &str, value: impl ToString) {
        self.facts.insert((area, name.to_owned()), value.to_string());
    }

    fn identity(&mut self, name: &str, version: &semver::Version, targets: &[String]) {
        self.add(Area::Bundle, "name", name);
        self.add(Area::Bundle, "version", version);
        for target in targets {
            self.add(Area::Bundle, &format!("target {target}"), "");
        }
    }

    fn needs(&mut self, libraries: &[LibraryEntry], host: &HostNeeds) {
        for library in libraries {
            let needs = (!library.needs.is_empty()).then(|| library.needs.join(", "));
            for (key, value) in [
                ("soname", &library.soname),
                ("role", &library.role),
                ("abi", &library.abi),
                ("needs", &needs),
            ] {
                value.iter().for_each(|value| {
                    self.add(Area::Library, &format!("{}: {key}", library.path), value)
                });
            }
        }
        for (name, floor) in [("glibc", &host.glibc), ("libstdc++", &host.glibcxx)] {
            floor.iter().for_each(|version| self.add(Area::Host, name, version));
        }
        for soname in &host.sonames {
            self.add(Area::Host, soname, "");
        }
    }

    /// The sections and the exports of the file at `path`, if it is an ELF file.
    fn inside(&self, path: &str) -> Option<Facts> {
        let bytes = fs::read(archive::resolve(self.root.as_ref()?, Path::new(path)).ok()?).ok()?;
        let mut facts = Facts::new();
        for (name, data) in elf::sections(&bytes).ok()? {
            let value = format!("{:.12} ({} bytes)", Digest::of(data), data.len());
            // Names may repeat.
            facts.entry((Area::Section, format!("{path}: {name}"))).or_default().push_str(&value);
        }
        facts.extend(
            elf::exports(&bytes)
                .ok()?
                .iter()
                .map(|name| ((Area::Export, format!("{path}: {name}")), String::new())),
        );
        Some(facts)
    }
}

/// Every difference, sorted by area and name.
pub fn compare(a: &Side, b: &Side) -> Vec<Difference> {
    let (mut left, mut right) = (a.facts.clone(), b.facts.clone());
    // What only one side can tell, such as the compressor of a release, is no difference.
    let told = |side: &Side, area| side.facts.keys().any(|(known, _)| *known == area);
    for area in [Area::Bundle, Area::Archive, Area::Input] {
        if !(told(a, area) && told(b, area)) {
            [&mut left, &mut right]
                .into_iter()
                .for_each(|facts| facts.retain(|(known, _), _| *known != area));
        }
    }
    for entry in &a.entries {
        let other = hrx_install::manifest::find(&b.entries, &entry.path);
        let (
            Kind::File { executable, sha256, .. },
            Some(Kind::File { executable: other_executable, sha256: other_sha256, .. }),
        ) = (&entry.kind, other.map(|other| &other.kind))
        else {
            continue;
        };
        for (facts, executable) in [(&mut left, executable), (&mut right, other_executable)] {
            facts.insert(
                (Area::Mode, entry.path.clone()),
                if *executable { "755" } else { "644" }.to_owned(),
            );
        }
        if sha256 != other_sha256
            && let (Some(ours), Some(theirs)) = (a.inside(&entry.path), b.inside(&entry.path))
        {
            left.extend(ours);
            right.extend(theirs);
        }
    }
    let keys: BTreeSet<_> = left.keys().chain(right.keys()).collect();
    let differing = keys.into_iter().filter(|key| left.get(key) != right.get(key));
    differing
        .map(|key| Difference {
            area: key.0,
            name: key.1.clone(),
            a: left.get(key).cloned(),
            b: right.get(key).cloned(),
        })
        .collect()
}

/// The differences as people read them, with `-` for what only A has and `+` for what only B has.
pub fn render(differences: &[Difference]) -> Vec<String> {
    let short = |value: &str| {
        value.parse::<Digest>().map_or_else(|_| value.to_owned(), |digest| format!("{digest:.12}"))
    };
    let mut lines = Vec::new();
    for group in differences.chunk_by(|one, next| one.area == next.area) {
        lines.push(group[0].area.heading().to_owned());
        for Difference { name, a, b, .. } in group {
            let line = match (a.as_deref().map(short), b.as_deref().map(short)) {
                (Some(a), Some(b)) => format!("  ~ {name}  {a} -> {b}"),
                (Some(a), None) => format!("  - {name}  {a}"),
                (None, b) => format!("  + {name}  {}", b.unwrap_or_default()),
            };
            lines.push(line.trim_end().to_owned());
        }
    }
    lines
}

impl Area {
    fn heading(self) -> &'static str {
        match self {
            Self::Bundle => "Bundle",
            Self::Input => "Inputs",
            Self::File => "Files",
            Self::Mode => "Modes",
            Self::Section => "ELF sections",
            Self::Export => "Exported symbols",
            Self::Library => "Libraries",
            Self::Host => "Host needs",
            Self::Archive => "Packing",
        }
    }
}
