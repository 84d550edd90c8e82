//! Opens the recipe that a user names, which may be one that the program carries.

use std::path::Path;

use crate::disk::cache::{Bucket, Cache};
use crate::recipe::{Project, builtin};

/// Opens a recipe's file, the built-in recipe of that name, or the recipe that a stage or an
/// installed bundle carries. Built-in recipes are first written into the cache.
pub fn open_recipe(argument: &Path, cache: &Cache) -> crate::Result<Project> {
    // A directory that has a built-in recipe's name is most likely that recipe's stage.
    let name = builtin::names().find(|name| argument.as_os_str() == *name && !argument.is_file());
    let Some(name) = name else { return Project::open(argument) };
    let tree = builtin::tree();
    let root = cache.directory(Bucket::Recipes, tree.digest(), "the built-in recipes", |to| {
        Ok(tree.write(to, None)?)
    })?;
    Ok(Project::open(&root.join(format!("manifests/{name}.toml")))?.named(argument))
}
