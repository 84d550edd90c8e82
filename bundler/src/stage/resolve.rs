//! Finds the file that meets each need, as the dynamic loader does: by search path and file name.

use std::collections::{BTreeSet, HashMap, VecDeque};

use hrx_install::manifest::Entry;

use super::files::{Object, directory, expand, file_at, file_name};

/// Where a bundle's libraries are sought after their users' own search paths and directories. They
/// stand for `LD_LIBRARY_PATH`: the runtime loads what is found there before its users.
const DEFAULT_DIRECTORIES: [&str; 5] =
    ["lib", "lib64", "", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];

/// One of an object's needs.
pub struct Need<'a> {
    pub name: &'a str,
    /// The object that meets it. There is none if it is left to the host.
    pub provider: Option<usize>,
    /// Whether the user's own search path leads to the provider.
    pub is_reached: bool,
}

pub fn is_in_default_directory(path: &str) -> bool {
    DEFAULT_DIRECTORIES.contains(&directory(path))
}

/// The needs of each of `objects`. `is_own` tells the sonames that cannot be left to the host.
pub fn resolve<'a>(
    objects: &'a [Object],
    entries: &[Entry],
    is_own: impl Fn(&str) -> bool,
) -> Vec<Vec<Need<'a>>> {
    let (mut by_path, mut by_soname) = (HashMap::new(), HashMap::new());
    for (place, object) in objects.iter().enumerate().filter(|(_, object)| !object.elf.is_program) {
        for path in object.copies.iter().chain([&object.path]) {
            by_path.insert(path.as_str(), place);
            by_soname.extend(
                object.elf.soname.as_deref().map(|soname| ((directory(path), soname), place)),
            );
        }
    }
    let named = |dir: &str, name: &str| {
        by_path
            .get(file_at(entries, format!("{dir}/{name}").trim_start_matches('/'))?.path.as_str())
            .copied()
    };
    let own: Vec<Vec<String>> = objects
        .iter()
        .map(|object| {
            let dirs = object.elf.search_path.iter().filter_map(|dir| expand(&object.path, dir));
            dirs.filter(|(_, above)| *above == 0).map(|(dir, _)| dir).collect()
        })
        .collect();
    let needs_of = |place: usize, inherited: &BTreeSet<&'_ str>| -> Vec<Need<'a>> {
        let object = &objects[place];
        let inherited = inherited.iter().copied().filter(|_| !object.elf.has_runpath);
        let others: Vec<&str> =
            inherited.chain([directory(&object.path)]).chain(DEFAULT_DIRECTORIES).collect();
        let need = |name: &'a String| {
            let reached = own[place].iter().find_map(|dir| named(dir, name));
            let provider = reached
                .or_else(|| others.iter().find_map(|dir| named(dir, name)))
                // The link that `ldconfig` would make to libz.so.1.3 may be missing. A bare libz.so
                // with that soname is more likely a stub.
                .or_else(|| {
                    let mut dirs =
                        own[place].iter().map(String::as_str).chain(others.iter().copied());
                    dirs.find_map(|dir| by_soname.get(&(dir, name.as_str())).copied()).filter(
                        |found| {
                            let path = &objects[*found].path;
                            !is_stub(path)
                                && (is_own(name) || file_name(path).starts_with(name.as_str()))
                        },
                    )
                });
            Need { name, provider, is_reached: reached.is_some() }
        };
        object.elf.needs.iter().map(need).collect()
    };

    // An RPATH also serves the needs of the libraries that it leads to, and theirs in turn.
    let mut inherited: Vec<BTreeSet<&str>> = vec![BTreeSet::new(); objects.len()];
    let mut needs: Vec<Vec<Need<'a>>> = objects.iter().map(|_| Vec::new()).collect();
    let mut pending: BTreeSet<usize> = (0..objects.len()).collect();
    while let Some(user) = pending.pop_first() {
        needs[user] = needs_of(user, &inherited[user]);
        let mut passed = inherited[user].clone();
        passed.extend(
            own[user].iter().map(String::as_str).filter(|_| !objects[user].elf.has_runpath),
        );
        for provider in needs[user].iter().filter_map(|need| need.provider) {
            if !passed.is_subset(&inherited[provider]) {
                inherited[provider].extend(&passed);
                pending.insert(provider);
            }
        }
    }
    share_first_found(&mut needs);
    needs
}

/// The loader works breadth first, and once it has a library for a name it looks for no other.
fn share_first_found(needs: &mut [Vec<Need<'_>>]) {
    let mut providers: HashMap<&str, BTreeSet<Option<usize>>> = HashMap::new();
    let mut roots: BTreeSet<usize> = (0..needs.len()).collect();
    for need in needs.iter().flatten() {
        providers.entry(need.name).or_default().insert(need.provider);
        if let Some(provider) = need.provider {
            roots.remove(&provider);
        }
    }
    if providers.values().all(|found| found.len() == 1) {
        return;
    }
    for root in roots {
        let (mut first, mut queue) = (HashMap::new(), VecDeque::from([root]));
        while let Some(user) = queue.pop_front() {
            for need in &mut needs[user] {
                match (first.get(need.name), need.provider) {
                    (Some(earlier), _) => need.provider = Some(*earlier),
                    (None, Some(provider)) => {
                        first.insert(need.name, provider);
                        queue.push_back(provider);
                    }
                    (None, None) => {}
                }
            }
        }
    }
}

/// Whether `path` is where toolkits keep the libraries that are only for linking against.
pub fn is_stub(path: &str) -> bool {
    directory(path).split('/').any(|part| part == "stubs")
}

/// `start`, and all that it needs by way of the needs that `follow` accepts.
pub fn closure(
    needs: &[Vec<Need<'_>>],
    start: usize,
    follow: impl Fn(usize, &Need<'_>) -> bool,
) -> BTreeSet<usize> {
    let (mut found, mut users) = (BTreeSet::from([start]), vec![start]);
    while let Some(user) = users.pop() {
        let providers =
            needs[user].iter().filter(|need| follow(user, need)).filter_map(|need| need.provider);
        users.extend(providers.filter(|provider| found.insert(*provider)));
    }
    found
}
