//! The recipes, images, patches and local sources that the program carries.

use crate::disk::tree::{Node, Tree};

/// Each file's path, executable bit and content.
static FILES: &[(&str, bool, &[u8])] = include!(concat!(env!("OUT_DIR"), "/data.rs"));

/// The names of the built-in recipes.
pub fn names() -> impl Iterator<Item = &'static str> {
    let stems = FILES
        .iter()
        .filter_map(|(path, ..)| path.strip_prefix("manifests/")?.strip_suffix(".toml"));
    stems.filter(|stem| !stem.contains('/'))
}

/// The content of the carried file at `path`.
pub fn file(path: &str) -> &'static [u8] {
    FILES.iter().find(|(name, ..)| *name == path).expect("the file is in the package").2
}

/// All the carried files.
pub fn tree() -> Tree {
    FILES
        .iter()
        .map(|(path, executable, bytes)| (path.to_string(), Node::bytes(bytes, *executable)))
        .collect()
}
