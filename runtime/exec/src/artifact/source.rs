//! A kernel's text, with every file that it can include.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::error::{Error, Result};
use crate::types::diagnostic::Diagnostic;

const MAX_BYTES: usize = 16 << 20;
const MAX_FILES: usize = 1024;

/// A kernel's source and the files that it includes, all in memory.
///
/// The compiler sees these and never the disk, so the cache key covers exactly what was compiled.
/// Together they may be 16 MiB, in 1024 files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    name: String,
    /// By their names relative to the main file's directory, the main file included.
    files: BTreeMap<String, String>,
    /// For each file that was read from disk, the names of the files that its headers led to.
    links: BTreeMap<String, BTreeMap<String, String>>,
    /// Where files were read from. Only messages use it, so a cache serves a moved checkout.
    origins: BTreeMap<String, PathBuf>,
}

impl Source {
    /// Source text, under the name that messages give it.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        let name = name.into();
        let (files, links, origins) = Default::default();
        Self { name: name.clone(), files, links, origins }.with_file(name, text)
    }

    /// Adds a file that the source can include by this name.
    #[must_use]
    pub fn with_file(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        let text = text.into();
        let text = text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text);
        self.files.insert(name.into(), text);
        self
    }

    /// Reads a file and what it includes, directly or not.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_with_includes(path, &[])
    }

    /// Like [`Self::read`]. An include is looked for beside the file that names it, then beside the
    /// main file, then in each of `directories`.
    pub fn read_with_includes(path: impl AsRef<Path>, directories: &[PathBuf]) -> Result<Self> {
        let path = path.as_ref();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut source = Self::new(&name, read_text(path)?);
        source.origins.insert(name.clone(), path.to_owned());
        let roots = || path.parent().into_iter().chain(directories.iter().map(PathBuf::as_path));
        let mut names = BTreeMap::from([(identity(path), name.clone())]);
        let mut unscanned = vec![name];
        while let Some(includer) = unscanned.pop() {
            let headers: BTreeSet<_> =
                includes(&source.files[&includer]).map(str::to_owned).collect();
            for header in headers {
                let ([near, far], relative) =
                    (candidates(&includer, &header), header.replace('\\', "/"));
                let beside = (&near, source.origins[&includer].with_file_name(&relative));
                let mut places =
                    [beside].into_iter().chain(roots().map(|root| (&far, root.join(&relative))));
                // One that is missing may lie in a branch that the preprocessor skips.
                let Some((name, path)) = places.find(|(_, path)| path.is_file()) else { continue };
                let name =
                    names.entry(identity(&path)).or_insert_with(|| source.unused(name)).clone();
                if !source.files.contains_key(&name) {
                    source = source.with_file(&name, read_text(&path)?);
                    source.origins.insert(name.clone(), path);
                    source.check_size()?;
                    unscanned.push(name.clone());
                }
                source.links.entry(includer.clone()).or_default().insert(header, name);
            }
        }
        Ok(source)
    }

    /// `name`, or something like it if a file from another directory has it already.
    fn unused(&self, name: &str) -> String {
        let mut name = name.to_owned();
        while self.files.contains_key(&name) {
            name.push('+');
        }
        name
    }

    /// What the cache key is made from.
    pub(crate) fn content(&self) -> impl Serialize {
        let Self { name, files, links, origins: _ } = self;
        (name, files, links)
    }

    /// The main file's name.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The main file's text.
    pub(crate) fn text(&self) -> &str {
        &self.files[&self.name]
    }

    /// The name and text of every file, the main one included.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files.iter().map(|(name, text)| (name.as_str(), text.as_str()))
    }

    /// The name and text of the file that `includer` means by `header`.
    pub(crate) fn include(&self, includer: &str, header: &str) -> Option<(&str, &str)> {
        // A compiler may have a name of its own for the main file.
        let includer = if self.files.contains_key(includer) { includer } else { &self.name };
        let linked = self.links.get(includer).and_then(|links| links.get(header)).cloned();
        let mut names = linked.into_iter().chain(candidates(includer, header));
        let found = names.find_map(|name| self.files.get_key_value(&name));
        found.map(|(name, text)| (name.as_str(), text.as_str()))
    }

    /// The path that a file was read from, or else its name.
    pub(crate) fn origin(&self, name: &str) -> String {
        self.origins.get(name).map_or_else(|| name.to_owned(), |path| path.display().to_string())
    }

    /// Gives diagnostics the paths that their files were read from.
    pub(crate) fn locate(&self, diagnostics: &mut [Diagnostic]) {
        for file in diagnostics.iter_mut().filter_map(|diagnostic| diagnostic.file.as_mut()) {
            *file = self.origin(file);
        }
    }

    /// Refuses what no compiler should be handed.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_size()?;
        match self.files().find(|(name, text)| name.contains('\0') || text.contains('\0')) {
            Some((name, _)) => Err(invalid(self.origin(name), "it holds a NUL byte")),
            None => Ok(()),
        }
    }

    fn check_size(&self) -> Result<()> {
        if self.files.len() > MAX_FILES
            || self.files.values().map(String::len).sum::<usize>() > MAX_BYTES
        {
            return Err(invalid(
                self.origin(&self.name),
                "with its includes it is over 16 MiB or 1024 files",
            ));
        }
        Ok(())
    }
}

fn invalid(path: impl Into<PathBuf>, reason: &str) -> Error {
    Error::InvalidSource { path: path.into(), reason: reason.into() }
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|source| Error::Read { path: path.into(), source })?;
    if bytes.len() > MAX_BYTES {
        return Err(invalid(path, "it is over 16 MiB"));
    }
    // Only comments can hold anything but ASCII, so a legacy encoding loses nothing.
    let text = hrx_install::text::decode(&bytes)
        .unwrap_or_else(|| String::from_utf8_lossy(&bytes).into_owned());
    if text.contains('\0') {
        return Err(invalid(path, "it is binary, or UTF-16 with no byte order mark"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The headers that `#include` lines name, whether or not the preprocessor will reach them.
fn includes(text: &str) -> impl Iterator<Item = &str> {
    let is_comment = |line: &str| line.trim_start().starts_with("//") && !line.contains("*/");
    text.lines().filter(move |line| !is_comment(line)).filter_map(|line| {
        let rest =
            line.split('#').skip(1).find_map(|it| it.trim_start().strip_prefix("include"))?;
        let (_, quoted) = rest.split_once(['"', '<'])?;
        Some(quoted.split_once(['"', '>'])?.0)
    })
}

/// The names that `header` may mean: beside its includer, then as it stands.
fn candidates(includer: &str, header: &str) -> [String; 2] {
    let beside = Path::new(includer).with_file_name(header);
    [normalise(&beside.to_string_lossy()), normalise(header)]
}

/// The same for every path that leads to one entry of one directory.
fn identity(path: &Path) -> PathBuf {
    let directory = fs::canonicalize(path.with_file_name("."));
    directory.map_or_else(|_| path.into(), |real| real.join(path.file_name().unwrap_or_default()))
}

/// Resolves `.` and `..` by name, so that a file has one name however it is reached.
fn normalise(name: &str) -> String {
    let mut parts = Vec::new();
    for part in name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")) {
        match parts.last() {
            Some(&last) if part == ".." && last != ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("{}{}", if name.starts_with('/') { "/" } else { "" }, parts.join("/"))
}
