//! Finds the libraries whose symbols depend on who opens them.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;

use hrx_install::loader::find_host_library;

use super::elf::Elf;
use super::files::Object;
use super::resolve::{Need, closure};

/// How the sonames of the C and C++ runtime begin. All their symbols have versions, so a symbol
/// with none does not come from them.
const RUNTIME: [&str; 9] = [
    "ld-linux",
    "libc.so",
    "libdl.so",
    "libgcc_s.so",
    "libm.so",
    "libpthread.so",
    "librt.so",
    "libstdc++.so",
    "libutil.so",
];

/// Whether `soname` is part of the C or C++ runtime.
pub fn is_runtime(soname: &str) -> bool {
    RUNTIME.iter().any(|start| soname.starts_with(start))
}

/// Says of each of `objects` whether its needs bind otherwise when they are loaded before it than
/// when the loader brings them in with it: one of them overrides another's symbol, or takes a symbol
/// from one that it does not need itself.
pub fn entangled(objects: &[Object], needs: &[Vec<Need<'_>>]) -> Vec<bool> {
    let mut definers: HashMap<&str, Vec<usize>> = HashMap::new();
    for (place, object) in objects.iter().enumerate().filter(|(_, object)| object.is_library) {
        object.elf.strong.iter().for_each(|name| definers.entry(name).or_default().push(place));
    }
    let scopes = Vec::from_iter((0..objects.len()).map(|place| closure(needs, place, |_, _| true)));
    // For each object, those outside its own needs that could supply a symbol which it uses.
    let partners_of = |(object, scope): (&Object, &BTreeSet<usize>)| -> BTreeSet<usize> {
        let suppliers = object.elf.bound.iter().filter_map(|name| definers.get(name.as_str()));
        suppliers.flatten().copied().filter(|other| !scope.contains(other)).collect()
    };
    let partners = Vec::from_iter(objects.iter().zip(&scopes).map(partners_of));
    let has_pair =
        |scope: &BTreeSet<usize>| scope.iter().any(|place| !partners[*place].is_disjoint(scope));
    scopes.iter().map(has_pair).collect()
}

/// For each of `objects`, the symbols that surely none of its needs has.
pub fn unmet<'a>(objects: &'a [Object], needs: &[Vec<Need<'_>>]) -> Vec<BTreeSet<&'a str>> {
    // A library that was linked with no C library still finds that in every process.
    let everywhere: LazyCell<HashSet<String>, _> = LazyCell::new(|| {
        let read = |soname| Elf::read(File::open(find_host_library(soname).ok()?).ok()?).ok();
        ["libc.so.6", "libgcc_s.so.1"]
            .into_iter()
            .filter_map(read)
            .flat_map(|elf| elf.defined)
            .collect()
    });
    let lacking = |scope: &BTreeSet<usize>, wanted: Vec<&'a str>| -> BTreeSet<&'a str> {
        let mut host =
            scope.iter().flat_map(|place| &needs[*place]).filter(|need| need.provider.is_none());
        // Any symbol may come from some other host library, though Python's come from its interpreter.
        let is_certain = host.all(|need| is_runtime(need.name));
        let is_unmet = |name: &&str| {
            (is_certain || name.starts_with("Py") || name.starts_with("_Py"))
                && scope.iter().all(|place| !objects[*place].elf.defined.contains(*name))
                && !everywhere.contains(*name)
        };
        wanted.into_iter().filter(is_unmet).collect()
    };
    let scope = |place| closure(needs, place, |_, _| true);
    let own: Vec<BTreeSet<&str>> = (0..objects.len())
        .map(|place| match &objects[place].elf.undefined[..] {
            [] => BTreeSet::new(),
            names => lacking(&scope(place), names.iter().map(String::as_str).collect()),
        })
        .collect();
    if own.iter().all(BTreeSet::is_empty) {
        return own;
    }
    // What a need lacks may be supplied by its user, or by another of that user's needs.
    let together = |place| {
        let scope = scope(place);
        lacking(&scope, scope.iter().flat_map(|member| own[*member].iter().copied()).collect())
    };
    (0..objects.len()).map(together).collect()
}
