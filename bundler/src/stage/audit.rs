//! The checks on a directory's libraries and programs that need neither a recipe nor a container,
//! and what they find out: the platform, the load order, and what is left to the host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hrx_install::manifest::{Entry, HostNeeds, LibraryEntry, dotted};
use hrx_tools::words::some_of;
use petgraph::graph::{DiGraph, NodeIndex};

use super::files::{self, Object, file_at};
use super::problem::{AuditError, Faults, Problem};
use super::resolve::{self, Need, closure, is_in_default_directory};
use super::{Description, Role, symbols};
use crate::recipe::text::Pattern;

/// The static TLS that glibc keeps for all the libraries that a process opens with `dlopen`.
const SPARE_TLS: u64 = 1664;
/// How many levels above a bundle's files are still inside the cache.
const LEVELS_IN_CACHE: usize = 3;

pub struct Audit {
    /// There is none if the directory has no library and no program.
    pub platform: Option<&'static str>,
    /// In load order.
    pub libraries: Vec<LibraryEntry>,
    pub host: HostNeeds,
    /// Where the host's two floors come from.
    pub glibc: Option<Floor>,
    pub glibcxx: Option<Floor>,
    /// What the publisher should know, though the bundle works.
    pub warnings: Faults,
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

/// A directory's objects and their needs, and what has been found out about them so far.
struct Auditor<'a> {
    description: Option<&'a Description>,
    objects: &'a [Object],
    needs: Vec<Vec<Need<'a>>>,
    /// What the description says of each object.
    stated: Vec<Option<&'a Role>>,
    plugins: Vec<&'a Pattern>,
    faults: Faults,
    warnings: Faults,
}

/// Audits `entries`, which lie in `stage`. The libraries that `plugins` or the description's own
/// patterns cover are plugins. Findings name paths inside the bundle.
pub fn audit(
    stage: &Path,
    entries: &[Entry],
    description: Option<&Description>,
    plugins: &[Pattern],
) -> Result<Audit, AuditError> {
    let (mut faults, mut roles) = (Faults::default(), BTreeMap::new());
    for role in description.iter().flat_map(|description| &description.libraries) {
        match file_at(entries, &role.path) {
            // A role may name a link, and a private soname the file that it leads to.
            Some(file) => {
                roles.entry(file.path.as_str()).or_insert_with(Role::default).absorb(role)
            }
            None => faults.add(&role.path, Problem::Absent),
        }
    }
    // A local source that the bundle carries for `rebuild` may hold libraries, which are only data.
    let carried = format!("{}/", crate::recipe::CARRIED);
    let entries: Vec<Entry> =
        entries.iter().filter(|entry| !entry.path.starts_with(&carried)).cloned().collect();
    let objects = &files::objects(stage, &entries, |path| roles.contains_key(path), &mut faults)?;
    let mut auditor = Auditor {
        description,
        objects,
        needs: resolve::resolve(objects, &entries, |name| {
            description.is_some_and(|stated| stated.host_libraries.iter().all(|host| host != name))
        }),
        plugins: description.iter().flat_map(|stated| &stated.plugins).chain(plugins).collect(),
        stated: objects.iter().map(|object| roles.get(object.path.as_str())).collect(),
        faults,
        warnings: Faults::default(),
    };
    let is_data = auditor.find_stubs();
    let live: Vec<usize> = (0..objects.len()).filter(|place| !is_data[*place]).collect();
    live.iter().for_each(|place| auditor.inspect(*place));
    let libraries = auditor.libraries(&live);
    auditor.faults.0.sort_by(|a, b| a.0.cmp(&b.0));
    std::mem::take(&mut auditor.faults).refuse()?;
    Ok(auditor.finish(&live, libraries))
}

impl Auditor<'_> {
    fn is_needed(&self) -> Vec<bool> {
        let mut needed = vec![false; self.objects.len()];
        self.needs
            .iter()
            .flatten()
            .filter_map(|need| need.provider)
            .for_each(|place| needed[place] = true);
        needed
    }

    fn is_declared_plugin(&self, place: usize) -> bool {
        self.plugins.iter().any(|pattern| pattern.covers_name(Path::new(&self.objects[place].path)))
    }

    fn is_python(&self, place: usize) -> bool {
        self.objects[place].elf.defined.iter().any(|name| name.starts_with("PyInit_"))
    }

    /// The static TLS that loading an object takes: its own, and that of the libraries whose
    /// variables it expects there.
    fn static_tls(&self, place: usize) -> u64 {
        let elf = &self.objects[place].elf;
        let providers = self.needs[place].iter().filter_map(|need| need.provider);
        let used = providers.map(|provider| &self.objects[provider].elf).filter(|other| {
            other.static_tls == 0
                && elf.static_tls_imports.iter().any(|name| other.defined.contains(name))
        });
        used.fold(elf.static_tls, |sum, other| sum.saturating_add(other.tls))
    }

    /// Says of each object whether it must never be loaded, because it would take the place of a
    /// host library.
    fn find_stubs(&mut self) -> Vec<bool> {
        let left: BTreeSet<&str> = self
            .needs
            .iter()
            .flatten()
            .filter(|need| need.provider.is_none())
            .map(|need| need.name)
            .collect();
        let needed = self.is_needed();
        let mut is_stub = vec![false; self.objects.len()];
        for (place, Object { path, elf, is_library, .. }) in self.objects.iter().enumerate() {
            let name = elf.soname.as_deref().unwrap_or(files::file_name(path));
            if *is_library
                && !needed[place]
                && self.stated[place].is_none()
                && (left.contains(name) || resolve::is_stub(path))
            {
                self.warnings.add(path, Problem::Unreached(name.to_owned()));
                is_stub[place] = true;
            }
        }
        is_stub
    }

    /// The checks on one object by itself. A program's faults are only warnings, since they keep no
    /// library from loading.
    fn inspect(&mut self, place: usize) {
        let Object { path, elf, .. } = &self.objects[place];
        let (mut problems, mut unreached) = (Vec::new(), Vec::new());
        // Whoever packs a plain directory often cannot link again, and paths such as
        // `$ORIGIN/../../src` are common. They lead into the cache, where they find nothing.
        let levels = if self.description.is_some() { 0 } else { LEVELS_IN_CACHE };
        let is_outside =
            |dir: &&String| files::expand(path, dir).is_none_or(|(_, above)| above > levels);
        if let Some(dir) = elf.search_path.iter().find(is_outside).cloned() {
            // Wheels often keep such a path in a plugin that has nothing to search for.
            let is_idle = self.description.is_none()
                && (self.is_python(place) || self.is_declared_plugin(place))
                && elf.needs.iter().all(|name| symbols::is_runtime(name));
            match is_idle {
                true => self.warnings.add(path, Problem::SearchPath(dir)),
                false => problems.push(Problem::SearchPath(dir)),
            }
        }
        problems
            .extend((elf.executable_stack && !elf.is_program).then_some(Problem::ExecutableStack));
        problems
            .extend((elf.text_relocations && !elf.is_program).then_some(Problem::TextRelocations));
        for Need { name, provider, is_reached } in &self.needs[place] {
            // The loader only warns of a library that has no versions at all.
            if let Some(Object { path, elf: other, .. }) =
                provider.map(|place| &self.objects[place])
                && !other.own_versions.is_empty()
            {
                let lacking = elf.versions.iter().filter(|(from, version)| {
                    from == name && !other.own_versions.contains(version)
                });
                problems.extend(
                    lacking.map(|(_, version)| Problem::Version(version.clone(), path.clone())),
                );
            }
            let is_stated =
                |stated: &Description| stated.host_libraries.iter().any(|host| host == name);
            match provider.map(|provider| &self.objects[provider]) {
                _ if name.contains('/') => problems.push(Problem::NeedsByPath((*name).to_owned())),
                None if !self.description.is_none_or(is_stated) => {
                    problems.push(Problem::Unresolved((*name).to_owned()))
                }
                // The loader knows a library that is already loaded only by its soname.
                Some(provider)
                    if !is_reached
                        && !elf.is_program
                        && provider.elf.soname.as_deref() != Some(name) =>
                {
                    self.faults.add(&provider.path, Problem::Soname((*name).to_owned()));
                }
                Some(provider) if !is_reached && provider.path != *path => {
                    unreached.push((*name).to_owned())
                }
                _ => {}
            }
        }
        if !unreached.is_empty() {
            self.warnings.add(path, Problem::HostCopy(some_of(&unreached)));
        }
        let findings = if elf.is_program { &mut self.warnings } else { &mut self.faults };
        problems.into_iter().for_each(|problem| findings.add(path, problem));
    }

    /// Says of each object whether it is a plugin.
    fn find_plugins(&mut self, live: &[usize]) -> Vec<bool> {
        let (unmet, needed) = (symbols::unmet(self.objects, &self.needs), self.is_needed());
        let mut is_plugin = vec![false; self.objects.len()];
        for place in live.iter().copied().filter(|place| self.objects[*place].is_library) {
            let path = &self.objects[place].path;
            let (is_declared, is_python) = (self.is_declared_plugin(place), self.is_python(place));
            // In a recipe, or in what looks like an ordinary library, a missing symbol is more
            // likely a mistake.
            let is_ordinary =
                is_in_default_directory(path) && files::file_name(path).starts_with("lib");
            let may_be_plugin =
                needed[place] || is_python || self.description.is_none() && !is_ordinary;
            is_plugin[place] = is_declared || may_be_plugin && !unmet[place].is_empty();
            if !(unmet[place].is_empty() || is_declared || is_python || needed[place]) {
                let names = some_of(&Vec::from_iter(unmet[place].iter().map(ToString::to_string)));
                self.warnings.add(
                    path,
                    if is_plugin[place] {
                        Problem::Plugin(names)
                    } else {
                        Problem::Undefined(names)
                    },
                );
            }
        }
        is_plugin
    }

    /// Says of each object whether it must not be loaded unasked: `dlopen` would refuse it, or
    /// another has a better right to its soname.
    fn find_alternatives(&mut self, libraries: &[usize]) -> Vec<bool> {
        let (needed, mut on_request) = (self.is_needed(), vec![false; self.objects.len()]);
        let mut by_right = libraries.to_vec();
        by_right.sort_by_key(|place| {
            let path = &self.objects[*place].path;
            (self.stated[*place].is_none(), !needed[*place], !is_in_default_directory(path))
        });
        let (mut taken, mut tls) = (BTreeSet::new(), 0);
        for place in by_right {
            let Object { path, elf, .. } = &self.objects[place];
            let own = self.static_tls(place);
            let too_much = (own > SPARE_TLS - tls).then_some(Problem::StaticTls(own));
            let refusal = too_much.or(elf.refuses_dlopen.then_some(Problem::NoDlopen));
            on_request[place] = refusal.is_some()
                || elf.soname.as_ref().is_some_and(|soname| !taken.insert(soname));
            tls += if on_request[place] { 0 } else { own };
            let has_role = self.stated[place].is_some_and(|stated| stated.role.is_some());
            if let Some(problem) = refusal {
                if has_role { &mut self.faults } else { &mut self.warnings }.add(path, problem);
            }
        }
        on_request
    }

    /// The libraries among `live`, each after those that it needs.
    fn libraries(&mut self, live: &[usize]) -> Vec<LibraryEntry> {
        let libraries: Vec<usize> =
            live.iter().copied().filter(|place| self.objects[*place].is_library).collect();
        let (is_plugin, mut on_request) =
            (self.find_plugins(live), self.find_alternatives(&libraries));
        let mut graph = DiGraph::<(), ()>::new();
        self.objects.iter().for_each(|_| _ = graph.add_node(()));
        for (user, needs) in self.needs.iter().enumerate() {
            for provider in needs.iter().filter_map(|need| need.provider) {
                graph.add_edge(NodeIndex::new(user), NodeIndex::new(provider), ());
            }
        }
        // Libraries that need each other form one group, which comes after the groups that it needs.
        let (mut group_of, mut depth) = (vec![0; self.objects.len()], vec![0; self.objects.len()]);
        for (group, members) in petgraph::algo::kosaraju_scc(&graph).into_iter().enumerate() {
            let members = Vec::from_iter(members.into_iter().map(NodeIndex::index));
            let providers = || {
                members
                    .iter()
                    .flat_map(|member| &self.needs[*member])
                    .filter_map(|need| need.provider)
            };
            let level = providers().map(|provider| depth[provider]).max().unwrap_or(0) + 1;
            let asked = providers().any(|provider| on_request[provider]);
            for member in &members {
                (group_of[*member], depth[*member]) = (group, level);
                on_request[*member] |= asked;
            }
        }

        let path = |place: usize| self.objects[place].path.clone();
        let (mut entries, entangled) = (Vec::new(), symbols::entangled(self.objects, &self.needs));
        for place in libraries {
            let in_cycle = |user: usize, need: &Need<'_>| {
                need.provider
                    .is_some_and(|other| other != user && group_of[other] == group_of[user])
            };
            for need in
                self.needs[place].iter().filter(|need| in_cycle(place, need) && !need.is_reached)
            {
                self.faults.add(path(place), Problem::Cycle(need.name.to_owned()));
            }
            // These cannot be loaded before it, so the loader finds them while it loads it.
            let together = closure(&self.needs, place, |user, need| {
                in_cycle(user, need)
                    || need.is_reached
                        && need
                            .provider
                            .is_some_and(|provider| entangled[place] || is_plugin[provider])
            });
            let others = together.iter().copied().filter(|member| *member != place);
            let mut needs = Vec::new();
            for provider in [place]
                .into_iter()
                .chain(others.clone())
                .flat_map(|member| &self.needs[member])
                .filter_map(|need| need.provider)
            {
                if !together.contains(&provider)
                    && self.objects[provider].is_library
                    && !needs.contains(&provider)
                {
                    needs.push(provider);
                }
            }
            let stated = self.stated[place];
            let entry = LibraryEntry {
                path: path(place),
                soname: self.objects[place].elf.soname.clone(),
                role: stated.and_then(|stated| stated.role.clone()),
                abi: stated.and_then(|stated| stated.abi.clone()),
                needs: needs.into_iter().map(path).collect(),
                finds: others.map(path).collect(),
                aliases: self.objects[place]
                    .copies
                    .iter()
                    .chain(stated.iter().flat_map(|stated| &stated.aliases))
                    .cloned()
                    .collect(),
                plugin: is_plugin[place],
                on_request: on_request[place],
            };
            entries.push((depth[place], entry));
        }
        entries.sort_by_key(|(depth, _)| *depth);
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// Adds what is left to the host.
    fn finish(self, live: &[usize], libraries: Vec<LibraryEntry>) -> Audit {
        let optional: BTreeSet<&str> = libraries
            .iter()
            .filter(|library| library.on_request)
            .map(|library| library.path.as_str())
            .collect();
        let (mut sonames, mut asked) = (BTreeSet::new(), Vec::new());
        for place in live {
            let Object { path, elf, .. } = &self.objects[*place];
            let left = Vec::from_iter(
                self.needs[*place]
                    .iter()
                    .filter(|need| need.provider.is_none())
                    .map(|need| need.name),
            );
            asked.extend(
                elf.versions
                    .iter()
                    .filter(|(from, _)| left.contains(&from.as_str()))
                    .map(|(from, name)| (path, from, name)),
            );
            sonames.extend(
                left.into_iter().filter(|_| !optional.contains(path.as_str())).map(str::to_owned),
            );
        }
        let floor = |prefix: &str| {
            let floors = asked.iter().filter_map(|(path, _, name)| {
                let version = match name.strip_prefix(prefix)? {
                    // glibc names this one for a feature, which came with 2.36.
                    "ABI_DT_RELR" => "2.36",
                    version => dotted(version).map(|_| version)?,
                };
                Some(Floor {
                    version: version.to_owned(),
                    symbol_version: (*name).clone(),
                    library: (*path).clone(),
                })
            });
            floors.max_by_key(|floor| dotted(&floor.version))
        };
        let (glibc, glibcxx) = (floor("GLIBC_"), floor("GLIBCXX_"));
        let version = |floor: &Option<Floor>| floor.as_ref().map(|floor| floor.version.clone());
        let mut host = HostNeeds {
            glibc: version(&glibc),
            glibcxx: version(&glibcxx),
            sonames: sonames.into_iter().collect(),
            versions: BTreeMap::new(),
        };
        for (_, from, name) in
            asked.into_iter().filter(|(path, ..)| !optional.contains(path.as_str()))
        {
            host.versions.entry(from.clone()).or_default().insert(name.clone());
        }
        let platform = self.objects.first().map(|object| object.elf.platform);
        Audit { platform, libraries, host, glibc, glibcxx, warnings: self.warnings }
    }
}
