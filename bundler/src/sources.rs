//! Lays sources out for a build, and takes single files out of them.

use std::fs;
use std::path::Path;

use hrx::internal::IoContext;

use crate::archive;
use crate::cache::{self, Bucket, Cache};
use crate::recipe::format::Source;
use crate::recipe::text::InnerPath;
use crate::recipe::{Local, Locked, RecipeError};
use crate::tree::{Content, Node, Tree};

/// A source as one file, whether it was downloaded or is local. A directory gives nothing.
fn as_file(locked: &Locked, cache: &Cache, source: &Source) -> crate::Result<Option<Node>> {
    Ok(match locked.project.locals.get(&source.name) {
        Some(Local::Directory(_)) => None,
        Some(Local::File(node)) => Some(node.clone()),
        None => {
            let input = locked.source_input(&source.name);
            Some(Node::stored(cache.store.verified(&input)?, input.sha256))
        }
    })
}

/// A source as it is, with no unpacking, placed at `path`.
pub fn whole(locked: &Locked, cache: &Cache, source: &Source, path: &str) -> crate::Result<Tree> {
    Ok(match as_file(locked, cache, source)? {
        Some(node) => Tree::from_iter([(path.to_owned(), node)]),
        None => locked.project.locals[&source.name].at(path),
    })
}

/// Makes the directory `to`, holding a local directory's files, an archive's, or a single file.
pub fn unpack(locked: &Locked, cache: &Cache, source: &Source, to: &Path) -> crate::Result<()> {
    let mtime = Some(locked.project.recipe.source_date_epoch.into());
    match (as_file(locked, cache, source)?, locked.project.locals.get(&source.name)) {
        (_, Some(Local::Directory(tree))) => Ok(tree.write(to, mtime)?),
        (Some(Node::File { content: Content::Path(path), .. }), _)
            if archive::is_tar(&path) || named_as_tar(source) =>
        {
            archive::unpack_source(&path, &format!("the source `{}`", source.name), to, mtime)
        }
        (file, _) => {
            Ok(Tree::from_iter(file.map(|node| (source.file_name(), node))).write(to, mtime)?)
        }
    }
}

/// Such a file that is no tar file, as a login page or a cut download is, must not pass as a
/// source of one file.
fn named_as_tar(source: &Source) -> bool {
    let name = source.file_name().to_lowercase();
    [".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst", ".crate"]
        .iter()
        .any(|end| name.ends_with(end))
}

/// The `wanted` files of a source, or else the licence texts at its top. They are cached, so that
/// a build with nothing to compile unpacks nothing.
pub fn members(
    locked: &Locked,
    cache: &Cache,
    source: &Source,
    wanted: Option<&[InnerPath]>,
) -> crate::Result<Tree> {
    let key = cache::key(&(locked.source_digest(&source.name), source.file_name(), wanted));
    let directory = cache.directory(Bucket::Members, key, &source.name, |to| {
        let scratch = cache.scratch()?;
        let root = scratch.path().join("source");
        unpack(locked, cache, source, &root)?;
        let names = match wanted {
            Some(wanted) => wanted.iter().map(ToString::to_string).collect(),
            None => license_names(&root)?,
        };
        let mut tree = Tree::default();
        for file in names {
            let Some(path) =
                archive::resolve(&root, Path::new(&file)).ok().filter(|path| path.is_file())
            else {
                return Err(
                    RecipeError::NoMember { source_name: source.name.to_string(), file }.into()
                );
            };
            tree.insert(file, Node::read(&path)?.not_executable());
        }
        Ok(tree.write(to, None)?)
    })?;
    Ok(Tree::read(&directory)?)
}

fn license_names(root: &Path) -> crate::Result<Vec<String>> {
    let usual = |name: &String| {
        ["COPYING", "COPYRIGHT", "LICENCE", "LICENSE", "NOTICE"]
            .iter()
            .any(|start| name.to_uppercase().starts_with(start))
    };
    // Where a link leads on this machine must not matter.
    let is_file =
        |name: &String| archive::resolve(root, Path::new(name)).is_ok_and(|path| path.is_file());
    let entries = fs::read_dir(root).doing("list", root)?.flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(usual).filter(is_file).collect())
}
