//! The rules of `docs/architecture.md` that the compiler does not keep.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use hrx_test_support::repository;

const CRATES: [&str; 4] = ["runtime/install", "runtime/exec", "runtime/tools", "bundler"];

fn sources(dir: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(dir).unwrap().map(|child| child.unwrap().path());
    let files = children.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|ending| ending == "rs")).collect()
}

/// A file's code, without comments and unit tests.
fn code(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    let lines = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first name of each path that starts with `crate::`.
fn imports(code: &str) -> Vec<&str> {
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| words(path).next()).collect()
}

#[test]
fn a_crates_modules_import_one_way() {
    for name in CRATES {
        let src = repository().join(name).join("src");
        let root = code(
            &["lib.rs", "main.rs"]
                .map(|file| src.join(file))
                .into_iter()
                .find(|path| path.exists())
                .unwrap(),
        );
        // What the root re-exports belongs to the module that it comes from.
        let mut homes = BTreeMap::new();
        for list in root.split(';').filter_map(|item| item.split_once("use ")) {
            let mut names = words(list.1).filter(|word| *word != "crate");
            let module = names.next().unwrap();
            homes.extend(
                names
                    .filter(|name| name.starts_with(char::is_uppercase))
                    .map(|name| (name, module)),
            );
        }
        let mut graph: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for file in sources(&src) {
            let module = file
                .strip_prefix(&src)
                .unwrap()
                .iter()
                .next()
                .unwrap()
                .to_str()
                .unwrap()
                .replace(".rs", "");
            let code = code(&file);
            let used = imports(&code)
                .into_iter()
                .map(|name| homes.get(name).copied().unwrap_or(name).to_owned());
            graph.entry(module.clone()).or_default().extend(used.filter(|used| *used != module));
        }
        assert!(graph.values().any(|used| !used.is_empty()));
        while let Some(leaf) =
            graph.iter().find(|(_, used)| used.iter().all(|used| !graph.contains_key(used)))
        {
            graph.remove(&leaf.0.clone());
        }
        assert!(graph.is_empty(), "{name} has a circle among {graph:#?}");
    }
}

#[test]
fn there_is_no_hidden_api_and_no_source_mounted_by_path() {
    for file in
        ["runtime", "bundler/src", "tests"].iter().flat_map(|dir| sources(&repository().join(dir)))
    {
        // The peer's own files are declared by path, by a build script.
        let exempt = file.ends_with("adopt/layout.rs") || file.ends_with("peer-layouts/build.rs");
        assert!(
            exempt || !["doc(hidden)", "#[path"].iter().any(|word| code(&file).contains(word)),
            "{file:?}"
        );
    }
}
