//! Finds the libraries and programs in a directory, and tells them from data.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use hrx_install::digest::hash_file;
use hrx_install::error::IoContext;
use hrx_install::manifest::{self, Entry, Kind, dotted, host_platform};

use super::elf::{Elf, NotLoadable};
use super::problem::{Faults, Problem};

/// A library or a program.
pub struct Object {
    /// The path of its file.
    pub path: String,
    /// The paths of its identical copies.
    pub copies: Vec<String>,
    pub elf: Elf,
    /// False for a program, and for a build under `glibc-hwcaps`, which only stands in for another.
    pub is_library: bool,
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn directory(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(directory, _)| directory)
}

/// The file at `path`, or that the link at `path` leads to.
pub fn file_at<'a>(entries: &'a [Entry], path: &str) -> Option<&'a Entry> {
    manifest::find(entries, &manifest::resolve(entries, path).ok()?)
        .filter(|entry| entry.digest().is_some())
}

/// Where `dir`, in the search path of the file at `path`, lies in the bundle, and how many levels
/// above the bundle it went on its way. Anything that does not start at `$ORIGIN` is absolute, or
/// depends on the program's working directory.
pub fn expand(path: &str, dir: &str) -> Option<(String, usize)> {
    let mut parts = dir.split('/');
    parts.next().filter(|first| ["$ORIGIN", "${ORIGIN}"].contains(first))?;
    let (mut reached, mut above) =
        (Vec::from_iter(directory(path).split('/').filter(|part| !part.is_empty())), 0);
    for part in parts {
        match part {
            "" | "." => {}
            ".." => above += usize::from(reached.pop().is_none()),
            _ => reached.push(part),
        }
    }
    Some((reached.join("/"), above))
}

/// The objects among `entries`, all for one platform, sorted by path.
///
/// A file named `*.so` or `*.so.1.2` must be a library or one of the kinds of data that have such
/// names. One named `*.so.ANYTHING` may be a library, and an executable one a program.
pub fn objects(
    stage: &Path,
    entries: &[Entry],
    has_role: impl Fn(&str) -> bool,
    faults: &mut Faults,
) -> hrx_install::Result<Vec<Object>> {
    // For each file, whether it must be a library, and whether it may be one.
    let mut candidates: BTreeMap<&str, (bool, bool)> = BTreeMap::new();
    for entry in entries {
        let version = file_name(&entry.path).split_once(".so.").map(|(_, version)| version);
        let must = entry.path.ends_with(".so")
            || version.and_then(dotted).is_some()
            || has_role(&entry.path);
        if (must || version.is_some() || matches!(entry.kind, Kind::File { executable: true, .. }))
            && let Some(file) = file_at(entries, &entry.path)
        {
            let known = candidates.entry(&file.path).or_default();
            *known = (known.0 || must, known.1 || must || version.is_some());
        }
    }
    let mut objects = Vec::new();
    for (path, (must, may)) in candidates {
        let file = stage.join(path);
        let elf = Elf::read(File::open(&file).doing("read", &file)?);
        match elf.and_then(|elf| {
            if must && elf.is_program { Err(NotLoadable::NotShared) } else { Ok(elf) }
        }) {
            Ok(elf) => {
                let is_library = !elf.is_program
                    && (may || elf.soname.is_some())
                    && !path.contains("glibc-hwcaps/");
                objects.push(Object { path: path.to_owned(), copies: Vec::new(), elf, is_library });
            }
            Err(reason) if must && (has_role(path) || !is_data(&file, &reason)?) => {
                faults.add(path, Problem::NotLoadable(reason))
            }
            Err(reason) => log::debug!("{path} is data: {reason}"),
        }
    }

    // The bundle is for the platform that most of its libraries are for.
    let mut counts: BTreeMap<&'static str, (usize, usize)> = BTreeMap::new();
    for object in &objects {
        let count = counts.entry(object.elf.platform).or_default();
        *count = (count.0 + usize::from(object.is_library), count.1 + 1);
    }
    let platform =
        counts.into_iter().max_by_key(|(platform, count)| (*count, *platform == host_platform()));
    let platform = platform.map_or("", |(platform, _)| platform);
    for other in objects
        .extract_if(.., |object| object.elf.platform != platform)
        .filter(|object| object.is_library)
    {
        faults.add(other.path, Problem::Platform(other.elf.platform, platform));
    }
    merge_copies(stage, entries, objects, has_role)
}

fn is_data(file: &Path, reason: &NotLoadable) -> hrx_install::Result<bool> {
    let mut start = Vec::new();
    File::open(file)
        .and_then(|file| file.take(4096).read_to_end(&mut start))
        .doing("read", file)?;
    let text = String::from_utf8_lossy(&start).replace(' ', "");
    let is_linker_script =
        ["INPUT(", "GROUP(", "OUTPUT_FORMAT("].iter().any(|command| text.contains(command));
    Ok(matches!(reason, NotLoadable::DebugInfo | NotLoadable::DeviceCode)
        || matches!(reason, NotLoadable::NotElf) && is_linker_script)
}

/// Makes one library of identical files with one soname, which is what a wheel makes of links.
fn merge_copies(
    stage: &Path,
    entries: &[Entry],
    objects: Vec<Object>,
    has_role: impl Fn(&str) -> bool,
) -> hrx_install::Result<Vec<Object>> {
    let (mut by_soname, mut merged): (BTreeMap<String, Vec<Object>>, Vec<Object>) =
        Default::default();
    for object in objects {
        match object.elf.soname.clone().filter(|_| object.is_library) {
            Some(soname) => by_soname.entry(soname).or_default().push(object),
            None => merged.push(object),
        }
    }
    for (soname, mut group) in by_soname {
        if group.len() == 1 {
            merged.append(&mut group);
            continue;
        }
        // The one that stays has a role; or else lies where its own search path works; or else has
        // the name that the loader would look for.
        group.sort_by_cached_key(|Object { path, elf, .. }| {
            let dirs = Vec::from_iter(elf.search_path.iter().filter_map(|dir| expand(path, dir)));
            let is_missed = |need: &&String| {
                dirs.iter().all(|(dir, _)| {
                    file_at(entries, format!("{dir}/{need}").trim_start_matches('/')).is_none()
                })
            };
            let missed = elf.needs.iter().filter(is_missed).count();
            (!has_role(path), missed, file_name(path) != soname, path.len())
        });
        let mut distinct: BTreeMap<_, Object> = BTreeMap::new();
        for object in group {
            match distinct.entry(hash_file(&stage.join(&object.path))?) {
                std::collections::btree_map::Entry::Occupied(first) => {
                    first.into_mut().copies.push(object.path)
                }
                vacant => drop(vacant.or_insert(object)),
            }
        }
        merged.extend(distinct.into_values());
    }
    merged.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(merged)
}
