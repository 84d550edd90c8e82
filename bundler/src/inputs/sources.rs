//! Lays sources out for a build, and takes single files out of them.

use std::fs;
use std::path::Path;

use hrx_install::error::IoContext;
use hrx_tools::terminal;

use crate::disk::archive::{self, Kind};
use crate::disk::cache::{self, Bucket, Cache};
use crate::disk::tree::{Content, Node, Tree};
use crate::recipe::diff::{Diff, Omission, OmissionKind};
use crate::recipe::format::{Component, Patch, Source};
use crate::recipe::text::InnerPath;
use crate::recipe::{self, Local, Locked, RecipeError};

/// A source as one file, whether it was downloaded or is local. A directory gives nothing.
fn as_file(locked: &Locked, cache: &Cache, source: &Source) -> crate::Result<Option<Node>> {
    Ok(match locked.project.locals.get(&source.name) {
        Some(Local::Directory(_)) => None,
        Some(Local::File(node)) => Some(node.clone()),
        None => {
            let input = locked.source_input(&source.name);
            Some(Node::stored(input.verified(&cache.store)?, input.sha256))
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
            if is_unpacked(locked, source, &path) =>
        {
            archive::unpack_source(&path, &format!("the source `{}`", source.name), to, mtime)
        }
        (file, _) => {
            Ok(Tree::from_iter(file.map(|node| (source.file_name(), node))).write(to, mtime)?)
        }
    }
}

/// Whether the source's file, which lies at `path`, is unpacked or is placed as it is.
fn is_unpacked(locked: &Locked, source: &Source, path: &Path) -> bool {
    let name = source.file_name();
    let components = locked.project.recipe.components.iter();
    let mut steps = components.filter(|it| it.source == source.name).flat_map(|it| &it.steps);
    source.unpack.unwrap_or_else(|| match Kind::of(path) {
        Some(Kind::Tar) => true,
        // A step that names the zip file means to open it itself.
        Some(Kind::Zip) => !steps.any(|step| step.contains(&name) || step.contains("*.zip")),
        // A login page or a cut download must not pass as a source of one file.
        None => {
            let endings = [".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", ".crate", ".zip"];
            let name = name.to_lowercase();
            let stem = name.rsplit_once('.').map_or("", |(stem, _)| stem);
            stem.ends_with(".tar") || endings.iter().any(|end| name.ends_with(end))
        }
    })
}

/// The `wanted` files of a source, or else the licence texts at its top. They are cached, so that
/// a build with nothing to compile unpacks nothing.
pub fn members(
    locked: &Locked,
    cache: &Cache,
    source: &Source,
    wanted: Option<&[InnerPath]>,
) -> crate::Result<Tree> {
    let key = cache::key(&(
        locked.source_digest(&source.name),
        source.file_name(),
        wanted,
        source.unpack,
    ));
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

/// The text of one of a component's patches, whatever editor or shell saved it.
pub fn patch(
    locked: &Locked,
    cache: &Cache,
    component: &Component,
    patch: &Patch,
) -> crate::Result<Vec<u8>> {
    let node = match &patch.from {
        Some(from) => {
            let wanted = Some(std::slice::from_ref(&patch.file));
            members(locked, cache, locked.project.source(from), wanted)?.get(&patch.file).cloned()
        }
        None => {
            locked.project.files.get(&recipe::carried_patch(&component.name, &patch.file)).cloned()
        }
    };
    let source_name = patch.from.as_ref().unwrap_or(&component.source).to_string();
    let node =
        node.ok_or_else(|| RecipeError::NoMember { source_name, file: patch.file.to_string() })?;
    recipe::check_patch(patch, &node)?;
    let saved = node.content()?;
    let mut bytes = hrx_install::text::decode(&saved).map_or(saved, String::into_bytes);
    // An added line with no end may have been cut short, which nothing else would show.
    let last = bytes.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    if last.first().is_some_and(|first| *first != b'+') {
        bytes.push(b'\n');
    }
    for Omission { number, text, kind } in Diff::parse(&bytes).omissions {
        let file = patch.file.to_string();
        match kind {
            OmissionKind::OnlyIn => terminal::warn(format_args!(
                "line {number} of {file} changes nothing: {text}; `diff -N` puts such a file into a patch"
            )),
            kind => return Err(RecipeError::PartialPatch { file, number, text, kind }.into()),
        }
    }
    Ok(bytes)
}
