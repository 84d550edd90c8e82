//! The checks on a directory's libraries that need neither a recipe nor a container, and what
//! they find out: the platform, the load order, and what is left to the host.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use hrx::internal::IoContext;
use hrx::manifest::{self, Entry, HostNeeds, LibraryEntry, dotted};

use crate::elf::{NotLoadable, SharedLibrary};
use crate::stage::Description;

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    Runtime(#[from] hrx::Error),
    #[error("{} {problem}\nhint: {}", path.display(), problem.hint())]
    Library { path: PathBuf, problem: Problem },
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("is named as a library, but no loader would accept it: {0}")]
    NotLoadable(NotLoadable),
    #[error("has a role, but is not a file in the stage")]
    Absent,
    #[error("is built for {0}, and the other libraries for {1}")]
    Platform(&'static str, &'static str),
    #[error("searches {0:?} for libraries, which is outside the bundle")]
    SearchPath(String),
    #[error("asks for an executable stack")]
    ExecutableStack,
    #[error("has text relocations")]
    TextRelocations,
    #[error("needs {0}, which is neither in the bundle nor among the stated host libraries")]
    Unresolved(String),
    #[error("needs {0:?} by its path")]
    NeedsByPath(String),
    #[error(
        "is needed as {0}, which is not its soname, so the host's library of that name would be loaded"
    )]
    Soname(String),
    #[error("needs a library that needs it in turn, so there is no order to load them in")]
    Cycle,
    #[error("holds the build path {0}")]
    BuildPath(String),
    #[error("does not export {0}")]
    NotExported(String),
    #[error("also exports {0}, which `only-exports` does not allow")]
    AlsoExported(String),
    #[error("needs {needed}, and the recipe's `{key}` is {cap}")]
    AboveCap { needed: String, key: &'static str, cap: String },
}

impl Problem {
    fn hint(&self) -> &'static str {
        match self {
            Self::NotLoadable(_) | Self::Absent => {
                "put the built library there, or leave the file out"
            }
            Self::Platform(..) => "pack each platform's libraries as a bundle of their own",
            Self::SearchPath(_) => {
                "link with no RPATH (CMAKE_SKIP_RPATH=ON), or with one from $ORIGIN that stays in the bundle"
            }
            Self::ExecutableStack => "link it with -Wl,-z,noexecstack",
            Self::TextRelocations => "compile it with -fPIC",
            Self::Unresolved(_) => {
                "add that library to the bundle, or to the recipe's host libraries"
            }
            Self::NeedsByPath(_) | Self::Soname(_) => {
                "link the needed library with -Wl,-soname,NAME, then link its users again"
            }
            Self::Cycle => "link the two into one library",
            Self::BuildPath(_) => "compile it with -ffile-prefix-map=/hrx-build/=, or strip it",
            Self::NotExported(_) => "give those symbols default visibility, or mend `exports`",
            Self::AlsoExported(_) => "hide them with a version script, or widen `only-exports`",
            Self::AboveCap { .. } => "build in an older image, or raise the cap",
        }
    }
}

pub struct Audit {
    /// There is none if the directory has no libraries.
    pub platform: Option<&'static str>,
    /// In load order.
    pub libraries: Vec<LibraryEntry>,
    pub host: HostNeeds,
    /// Where the host's two floors come from.
    pub glibc: Option<Floor>,
    pub glibcxx: Option<Floor>,
}

/// The newest version of a host library that anything asks for.
pub struct Floor {
    /// Such as `2.34`.
    pub version: String,
    /// Such as `GLIBC_2.34`.
    pub symbol_version: String,
    /// A library that asks for it.
    pub library: String,
}

/// The libraries of a directory, by the path of each one's file.
type Libraries = BTreeMap<String, SharedLibrary>;

pub fn audit(
    stage: &Path,
    entries: &[Entry],
    description: Option<&Description>,
) -> Result<Audit, AuditError> {
    let refuse = |path: &str, problem| AuditError::Library { path: stage.join(path), problem };
    let mut roles = BTreeMap::new();
    for role in description.iter().flat_map(|description| &description.libraries) {
        roles.insert(
            file_at(entries, &role.path).ok_or_else(|| refuse(&role.path, Problem::Absent))?,
            role,
        );
    }
    // A local source that the bundle carries for `rebuild` may hold libraries, which are only data.
    let carried = format!("{}/", crate::recipe::CARRIED);
    let entries: &Vec<_> =
        &entries.iter().filter(|entry| !entry.path.starts_with(&carried)).cloned().collect();
    let libraries = read_libraries(stage, entries, |path| roles.contains_key(path))?;
    let platform = libraries.values().next().map(|library| library.platform);

    let (mut host, mut unordered) = (BTreeSet::new(), Vec::new());
    for (path, library) in &libraries {
        // Whoever packs a plain directory often cannot link again, and `$ORIGIN/../lib` is common.
        // One level up is still the bundle's own directory in the cache.
        let placed = if description.is_some() { path.clone() } else { format!("files/{path}") };
        inspect(&placed, library, platform.unwrap_or_default())
            .map_err(|problem| refuse(path, problem))?;
        let mut needs = Vec::new();
        for need in &library.needs {
            match provider(need, path, &libraries, entries)
                .map_err(|(path, problem)| refuse(&path, problem))?
            {
                Some(provider) => needs.extend((provider != path).then(|| provider.clone())),
                None if description.is_some_and(|stated| !stated.host_libraries.contains(need)) => {
                    return Err(refuse(path, Problem::Unresolved(need.clone())));
                }
                None => _ = host.insert(need.clone()),
            }
        }
        let (role, abi) = roles
            .get(path)
            .map(|stated| (stated.role.clone(), stated.abi.clone()))
            .unwrap_or_default();
        unordered.push(LibraryEntry {
            path: path.clone(),
            soname: library.soname.clone(),
            role,
            abi,
            needs,
        });
    }

    let [glibc, glibcxx] = ["GLIBC_", "GLIBCXX_"].map(|prefix| floor(&libraries, &host, prefix));
    let version = |floor: &Option<Floor>| floor.as_ref().map(|floor| floor.version.clone());
    let host = HostNeeds {
        glibc: version(&glibc),
        glibcxx: version(&glibcxx),
        sonames: host.into_iter().collect(),
    };
    let libraries = load_order(unordered).map_err(|path| refuse(&path, Problem::Cycle))?;
    Ok(Audit { platform, libraries, host, glibc, glibcxx })
}

/// The newest symbol version that starts with `prefix` and is asked of one of the `host` libraries.
fn floor(libraries: &Libraries, host: &BTreeSet<String>, prefix: &str) -> Option<Floor> {
    let asked = libraries.iter().flat_map(|(path, library)| {
        library
            .versions
            .iter()
            .filter(|(from, _)| host.contains(from))
            .map(move |(_, name)| (path, name))
    });
    let floors = asked.filter_map(|(path, name)| {
        let version = match name.strip_prefix(prefix)? {
            // glibc names this one for a feature, which came with 2.36.
            "ABI_DT_RELR" => "2.36",
            version => dotted(version).map(|_| version)?,
        };
        Some(Floor {
            version: version.to_owned(),
            symbol_version: name.clone(),
            library: path.clone(),
        })
    });
    floors.max_by_key(|floor| dotted(&floor.version))
}

/// The file at `path`, or that the link at `path` leads to.
fn file_at(entries: &[Entry], path: &str) -> Option<String> {
    manifest::resolve(entries, path)
        .ok()
        .filter(|path| manifest::find(entries, path).is_some_and(|entry| entry.digest().is_some()))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A file named `*.so` or `*.so.1.2` must be a library. One named `*.so.ANYTHING` may be.
fn read_libraries(
    stage: &Path,
    entries: &[Entry],
    has_role: impl Fn(&str) -> bool,
) -> Result<Libraries, AuditError> {
    let mut libraries = Libraries::new();
    for entry in entries {
        let name = file_name(&entry.path);
        let version = name.split_once(".so.").map(|(_, version)| version);
        let must_be =
            name.ends_with(".so") || version.and_then(dotted).is_some() || has_role(&entry.path);
        let may_be = version.is_some_and(|version| !version.ends_with("debug"));
        let Some(path) = (must_be || may_be).then(|| file_at(entries, &entry.path)).flatten()
        else {
            continue;
        };
        let (file, size) =
            (stage.join(&path), manifest::find(entries, &path).map_or(0, Entry::size));
        match SharedLibrary::read(File::open(&file).doing("read", &file)?, size) {
            Ok(library) => _ = libraries.insert(path, library),
            Err(reason) if must_be => {
                return Err(AuditError::Library {
                    path: file,
                    problem: Problem::NotLoadable(reason),
                });
            }
            Err(_) => {}
        }
    }
    Ok(libraries)
}

/// Whether `dir`, in the search path of the library at `path`, lies inside the bundle. Anything
/// that does not start at `$ORIGIN` is absolute, or depends on the program's working directory.
fn stays_inside(path: &str, dir: &str) -> bool {
    let mut parts = dir.split('/');
    let descend = |depth: usize, part| match part {
        ".." => depth.checked_sub(1),
        "" | "." => Some(depth),
        _ => Some(depth + 1),
    };
    matches!(parts.next(), Some("$ORIGIN" | "${ORIGIN}"))
        && parts.try_fold(path.matches('/').count(), descend).is_some()
}

fn inspect(path: &str, library: &SharedLibrary, platform: &'static str) -> Result<(), Problem> {
    if library.platform != platform {
        Err(Problem::Platform(library.platform, platform))
    } else if let Some(dir) = library.search_path.iter().find(|dir| !stays_inside(path, dir)) {
        Err(Problem::SearchPath(dir.clone()))
    } else if let Some(need) = library.needs.iter().find(|need| need.contains('/')) {
        Err(Problem::NeedsByPath(need.clone()))
    } else if library.executable_stack {
        Err(Problem::ExecutableStack)
    } else if library.text_relocations {
        Err(Problem::TextRelocations)
    } else {
        Ok(())
    }
}

/// The bundled library that meets the `need` of `user`; of several, the one nearest to it.
fn provider<'a>(
    need: &str,
    user: &str,
    libraries: &'a Libraries,
    entries: &[Entry],
) -> Result<Option<&'a String>, (String, Problem)> {
    let shared =
        |path: &&String| path.split('/').zip(user.split('/')).take_while(|(a, b)| a == b).count();
    let named = libraries.iter().filter(|(_, library)| library.soname.as_deref() == Some(need));
    if let Some(path) = named.map(|(path, _)| path).max_by_key(shared) {
        return Ok(Some(path));
    }
    // The runtime loads needs first and the loader finds them by soname, so a file name is not enough.
    match entries
        .iter()
        .find(|entry| file_name(&entry.path) == need && file_at(entries, &entry.path).is_some())
    {
        Some(entry) => Err((entry.path.clone(), Problem::Soname(need.to_owned()))),
        None => Ok(None),
    }
}

/// Puts each library after those that it needs, or gives the path of one that has no place.
fn load_order(mut waiting: Vec<LibraryEntry>) -> Result<Vec<LibraryEntry>, String> {
    let (mut ordered, mut placed) = (Vec::new(), BTreeSet::new());
    while let Some(first) = waiting.first().map(|library| library.path.clone()) {
        let ready: Vec<_> = waiting
            .extract_if(.., |library| library.needs.iter().all(|need| placed.contains(need)))
            .collect();
        if ready.is_empty() {
            return Err(first);
        }
        placed.extend(ready.iter().map(|library| library.path.clone()));
        ordered.extend(ready);
    }
    Ok(ordered)
}
