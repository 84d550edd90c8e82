//! A set of files and links, described only by what can affect a build: names, content and the
//! executable bit.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hrx_install::Digest;
use hrx_install::error::IoContext;
use serde::Serialize;

use super::archive::Destination;

/// Files and links by their `/`-separated paths. Directories are implied.
#[derive(Clone, Default, Serialize)]
pub struct Tree(BTreeMap<String, Node>);

/// One file or link.
#[derive(Clone, Serialize)]
pub enum Node {
    /// A regular file.
    File {
        /// The SHA-256 of its content.
        sha256: Digest,
        /// Whether its owner may execute it.
        executable: bool,
        /// Where the content is.
        #[serde(skip)]
        content: Content,
    },
    /// A symbolic link and its target.
    Link(PathBuf),
}

/// Where a file's bytes are.
#[derive(Clone)]
pub enum Content {
    /// In memory.
    Bytes(Arc<[u8]>),
    /// In a file.
    Path(PathBuf),
}

impl Content {
    fn open(&self) -> hrx_install::Result<(Box<dyn Read + '_>, u64)> {
        Ok(match self {
            Self::Bytes(bytes) => (Box::new(&bytes[..]), bytes.len() as u64),
            Self::Path(path) => {
                let file = File::open(path).doing("read", path)?;
                let size = file.metadata().doing("read", path)?.len();
                (Box::new(file), size)
            }
        })
    }
}

impl Node {
    /// A file with this content.
    pub fn bytes(bytes: &[u8], executable: bool) -> Self {
        Self::File { sha256: Digest::of(bytes), executable, content: Content::Bytes(bytes.into()) }
    }

    /// A file on disk whose digest is known.
    pub fn stored(path: PathBuf, sha256: Digest) -> Self {
        Self::File { sha256, executable: false, content: Content::Path(path) }
    }

    /// The file or link at `path`.
    pub fn read(path: &Path) -> hrx_install::Result<Self> {
        let found = path.symlink_metadata().doing("read", path)?;
        if found.is_symlink() {
            let target = fs::read_link(path).doing("read", path)?;
            return utf8(&target).map(|_| Self::Link(target.clone())).doing("use the link", path);
        }
        if !found.is_file() {
            return Err(io::Error::other("it is not a file, a link or a directory"))
                .doing("use", path);
        }
        Ok(Self::File {
            sha256: hrx_install::digest::hash_file(path)?,
            executable: found.permissions().mode() & 0o100 != 0,
            content: Content::Path(path.to_owned()),
        })
    }

    /// The digest of a file's content.
    pub fn sha256(&self) -> Option<Digest> {
        match self {
            Self::File { sha256, .. } => Some(*sha256),
            Self::Link(_) => None,
        }
    }

    /// A file's bytes. A link has none.
    pub fn content(&self) -> hrx_install::Result<Vec<u8>> {
        match self {
            Self::File { content: Content::Bytes(bytes), .. } => Ok(bytes.to_vec()),
            Self::File { content: Content::Path(path), .. } => fs::read(path).doing("read", path),
            Self::Link(_) => Ok(Vec::new()),
        }
    }

    /// The same node, as plain data.
    pub fn not_executable(mut self) -> Self {
        if let Self::File { executable, .. } = &mut self {
            *executable = false;
        }
        self
    }
}

fn utf8(path: &Path) -> io::Result<&str> {
    path.to_str().ok_or_else(|| io::Error::other("the name is not UTF-8"))
}

impl Tree {
    /// Everything under `root`.
    pub fn read(root: &Path) -> hrx_install::Result<Self> {
        Self::read_except(root, |_| false)
    }

    /// Everything under `root` but the files and directories whose relative path `skip` accepts.
    pub fn read_except(root: &Path, skip: impl Fn(&Path) -> bool) -> hrx_install::Result<Self> {
        let relative = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
        let mut tree = Self::default();
        let walk = walkdir::WalkDir::new(root).min_depth(1).into_iter();
        for entry in walk.filter_entry(|entry| !skip(&relative(entry.path()))) {
            let entry = entry.doing("list", root)?;
            if !entry.file_type().is_dir() {
                let name = relative(entry.path());
                tree.insert(utf8(&name).doing("use", entry.path())?, Node::read(entry.path())?);
            }
        }
        Ok(tree)
    }

    /// Adds or replaces one node.
    pub fn insert(&mut self, path: impl Into<String>, node: Node) {
        self.0.insert(path.into(), node);
    }

    /// Takes one node out.
    pub fn remove(&mut self, path: &str) {
        self.0.remove(path);
    }

    /// The node at `path`.
    pub fn get(&self, path: &str) -> Option<&Node> {
        self.0.get(path)
    }

    /// The nodes in the order of their paths.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_str(), node))
    }

    /// This tree, moved under `directory`.
    pub fn under(&self, directory: &str) -> Self {
        self.iter().map(|(path, node)| (format!("{directory}/{path}"), node.clone())).collect()
    }

    /// Adds all of `other`, or returns the first path that both would occupy.
    pub fn merge(&mut self, other: Self) -> Result<(), String> {
        for (path, node) in other.0 {
            let inside = format!("{path}/");
            let holds = self
                .0
                .range(inside.clone()..)
                .next()
                .is_some_and(|(next, _)| next.starts_with(&inside));
            let below = path.match_indices('/').any(|(end, _)| self.0.contains_key(&path[..end]));
            if holds || below || self.0.contains_key(&path) {
                return Err(path);
            }
            self.0.insert(path, node);
        }
        Ok(())
    }

    /// One digest for all names, contents and executable bits.
    pub fn digest(&self) -> Digest {
        super::cache::key(self)
    }

    /// Writes the tree under `root`. Files get `mtime`, or the present time.
    pub fn write(&self, root: &Path, mtime: Option<u64>) -> hrx_install::Result<()> {
        let destination = Destination::new(root, mtime)?;
        for (path, node) in self.iter() {
            match node {
                Node::Link(target) => destination.link(Path::new(path), target),
                Node::File { executable, content, .. } => {
                    destination.file(Path::new(path), *executable, &mut content.open()?.0)
                }
            }
            .doing("write", &root.join(path))?;
        }
        Ok(())
    }

    /// Writes the tree as a tar file with no owners and no times. `name` is for messages.
    pub fn write_tar(&self, out: impl Write, name: &Path) -> hrx_install::Result<()> {
        let mut tar = tar::Builder::new(out);
        for (path, node) in self.iter() {
            let mut header = tar::Header::new_gnu();
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            match node {
                Node::Link(target) => {
                    header.set_entry_type(tar::EntryType::Symlink);
                    header.set_mode(0o777);
                    header.set_size(0);
                    tar.append_link(&mut header, path, target)
                }
                Node::File { executable, content, .. } => {
                    let (reader, size) = content.open()?;
                    header.set_mode(if *executable { 0o755 } else { 0o644 });
                    header.set_size(size);
                    tar.append_data(&mut header, path, reader)
                }
            }
            .doing("write", name)?;
        }
        tar.into_inner().and_then(|mut out| out.flush()).doing("write", name)
    }
}

impl FromIterator<(String, Node)> for Tree {
    fn from_iter<I: IntoIterator<Item = (String, Node)>>(nodes: I) -> Self {
        Self(nodes.into_iter().collect())
    }
}

impl Extend<(String, Node)> for Tree {
    fn extend<I: IntoIterator<Item = (String, Node)>>(&mut self, nodes: I) {
        self.0.extend(nodes);
    }
}

impl IntoIterator for Tree {
    type Item = (String, Node);
    type IntoIter = std::collections::btree_map::IntoIter<String, Node>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(paths: &[&str]) -> Tree {
        paths.iter().map(|path| (path.to_string(), Node::bytes(b"", false))).collect()
    }

    #[test]
    fn merging_refuses_a_path_that_is_taken_as_a_file_or_as_a_directory() {
        let merged = |path| tree(&["lib/a", "lib-b"]).merge(tree(&[path]));
        assert_eq!(merged("lib/b"), Ok(()));
        for taken in ["lib/a", "lib", "lib/a/b"] {
            assert_eq!(merged(taken), Err(taken.to_owned()));
        }
    }
}
