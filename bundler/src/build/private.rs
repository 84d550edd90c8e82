//! Gives libraries private sonames, so that a process can hold the host's beside the bundle's.
//!
//! `libz.so.1` becomes `hrxz.so.1`. The length stays, so the name is changed where it stands and no
//! table moves.

use std::io::Cursor;
use std::path::Path;

use crate::disk::tree::{Node, Tree};
use crate::recipe::text::Name;
use crate::stage::elf::Elf;

const PREFIX: &str = "hrx";

/// `path`, with its file's name made private if that is one of `sonames`.
pub fn path(path: &str, sonames: &[Name]) -> String {
    let (directory, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    match name.get(PREFIX.len()..) {
        Some(rest) if sonames.iter().any(|soname| **soname == *name) => {
            format!("{directory}{PREFIX}{rest}")
        }
        _ => path.to_owned(),
    }
}

/// Makes `sonames` private in the libraries of `tree` and in their users, and in the names of files
/// and links. Adds to `renamed` each library that had one, with its path and that soname.
pub fn apply(
    tree: Tree,
    sonames: &[Name],
    renamed: &mut Vec<(String, String)>,
) -> hrx_install::Result<Tree> {
    if sonames.is_empty() {
        return Ok(tree);
    }
    let is_listed = |name: &String| {
        sonames.iter().any(|soname| **soname == **name && soname.len() > PREFIX.len())
    };
    let mut private = Tree::default();
    for (old, mut node) in tree {
        let new = path(&old, sonames);
        match &node {
            Node::Link(target) => {
                node = Node::Link(Path::new(&path(&target.to_string_lossy(), sonames)).to_owned())
            }
            Node::File { executable, .. } => {
                let mut bytes = node.content()?;
                let elf = Elf::read(Cursor::new(&bytes)).unwrap_or_default();
                let offsets =
                    Vec::from_iter(elf.name_offsets.iter().filter(|(name, _)| is_listed(name)));
                for (_, offset) in &offsets {
                    bytes[*offset as usize..][..PREFIX.len()].copy_from_slice(PREFIX.as_bytes());
                }
                renamed.extend(
                    elf.soname.clone().filter(is_listed).map(|soname| (new.clone(), soname)),
                );
                if !offsets.is_empty() {
                    node = Node::bytes(&bytes, *executable);
                }
            }
        }
        private.insert(new, node);
    }
    Ok(private)
}
