//! The recipes, images, patches and local sources that the program carries.

use std::path::PathBuf;

use crate::cache::{Bucket, Cache};
use crate::tree::{Node, Tree};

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

/// Writes the files into the cache, and returns the path of the recipe called `name`.
pub fn unpack(name: &str, cache: &Cache) -> crate::Result<PathBuf> {
    let tree: Tree = FILES
        .iter()
        .map(|(path, executable, bytes)| (path.to_string(), Node::bytes(bytes, *executable)))
        .collect();
    let root = cache.directory(Bucket::Recipes, tree.digest(), "the built-in recipes", |to| {
        Ok(tree.write(to, None)?)
    })?;
    Ok(root.join(format!("manifests/{name}.toml")))
}
