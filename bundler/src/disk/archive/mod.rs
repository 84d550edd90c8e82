//! Unpacks archives, Debian packages and image layers, the same way for every user and umask.

mod detect;
mod sparse;
mod tarball;
mod zipfile;

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use self::detect::Kind;
use self::detect::decompress;
use super::files;

/// The most that one archive may unpack to.
pub const MAX_UNPACKED: u64 = 64 << 30;
/// The longest name of a member, as in Linux.
const MAX_NAME_BYTES: usize = 4096;
/// The most links that one path may pass through, as in Linux.
const MAX_LINKS: usize = 40;

/// An archive that cannot be unpacked.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot unpack {name}: {source}\nhint: it must be a whole zip file or tar file (plain, or compressed with gzip, xz, lzma, lzip, bzip2 or zstd), whose entries stay inside it; and the disk must have room for it"
)]
pub struct UnpackError {
    /// What the archive is known as.
    pub name: String,
    /// What went wrong.
    pub source: io::Error,
}

impl crate::error::UserError for UnpackError {}

/// The bytes that an archive's members have claimed so far.
#[derive(Default)]
struct Total(u64);

impl Total {
    fn add(&mut self, bytes: u64) -> io::Result<()> {
        self.0 = self.0.saturating_add(bytes);
        match self.0 {
            0..=MAX_UNPACKED => Ok(()),
            _ => Err(io::Error::other("it unpacks to more than the limit of 64 GiB")),
        }
    }
}

fn check_name(path: &Path) -> io::Result<()> {
    if path.as_os_str().len() > MAX_NAME_BYTES {
        Err(io::Error::other(format!("a member's name passes the limit of {MAX_NAME_BYTES} bytes")))
    } else if path.components().any(|part| part == Component::ParentDir) {
        Err(in_member(path)(io::Error::other("the name leads out of the archive")))
    } else {
        Ok(())
    }
}

/// Has an error name the member that it concerns.
fn in_member(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn copy(content: &mut dyn Read, file: &mut File) -> io::Result<()> {
    io::copy(&mut BufReader::with_capacity(1 << 17, content), file).map(drop)
}

/// The digest of what a file decompresses to, or of the first `limit` bytes of that.
pub fn decompressed_digest(path: &Path, limit: u64) -> io::Result<hrx_install::Digest> {
    let mut hasher = hrx_install::digest::Hasher::default();
    io::copy(&mut decompress(File::open(path)?)?.take(limit), &mut hasher)?;
    Ok(hasher.finish())
}

/// A directory that is written as if it were the root: no name and no link leads out of it.
pub struct Destination {
    root: PathBuf,
    mtime: Option<SystemTime>,
}

impl Destination {
    /// Creates `root`. Files will get `mtime`, in seconds, or else the present time.
    pub fn new(root: &Path, mtime: Option<u64>) -> hrx_install::Result<Self> {
        files::create_dir(root)?;
        let mtime = mtime.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        Ok(Self { root: root.to_owned(), mtime })
    }

    /// Makes the directory `path`, and returns where it really is.
    pub fn directory(&self, path: &Path) -> io::Result<PathBuf> {
        walk(&self.root, path, |missing| {
            fs::create_dir(missing)?;
            fs::set_permissions(missing, Permissions::from_mode(0o755))
        })
    }

    /// Clears the way for a new entry at `path`, and returns where it goes.
    fn vacate(&self, path: &Path) -> io::Result<PathBuf> {
        let name = path.file_name().ok_or_else(|| io::Error::other("an entry has no name"))?;
        let place = self.directory(files::parent(path))?.join(name);
        match place.symlink_metadata() {
            Ok(found) if found.is_dir() => fs::remove_dir_all(&place)?,
            Ok(_) => fs::remove_file(&place)?,
            Err(_) => {}
        }
        Ok(place)
    }

    /// Writes a file, replacing whatever had its name.
    pub fn file(&self, path: &Path, executable: bool, content: &mut dyn Read) -> io::Result<()> {
        self.create(path, executable, |file| copy(content, file))
    }

    fn create(
        &self,
        path: &Path,
        executable: bool,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut file = File::create_new(self.vacate(path)?)?;
        fill(&mut file)?;
        file.set_permissions(Permissions::from_mode(if executable { 0o755 } else { 0o644 }))?;
        self.mtime.map_or(Ok(()), |mtime| file.set_modified(mtime))
    }

    /// Makes a symbolic link, replacing whatever had its name.
    pub fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        symlink(target, self.vacate(path)?)
    }

    /// Unpacks the files of a Debian package. None of its scripts runs.
    pub fn deb(&self, package: &Path) -> io::Result<()> {
        let mut members = ar::Archive::new(File::open(package)?);
        while let Some(member) = members.next_entry() {
            let member = member?;
            if member.header().identifier().starts_with(b"data.tar") {
                return self.tar(member);
            }
        }
        Err(io::Error::other("the package has no data.tar"))
    }

    /// Applies one layer of an OCI image: first what it deletes, then what it adds.
    pub fn layer(&self, layer: &Path) -> io::Result<()> {
        let mut markers = Vec::new();
        tarball::for_each_member(File::open(layer)?, |path, _, _| {
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            match name.strip_prefix(".wh.") {
                Some(".wh..opq") => {
                    for child in fs::read_dir(self.directory(files::parent(path))?)? {
                        self.vacate(&path.with_file_name(child?.file_name()))?;
                    }
                }
                Some(deleted) => drop(self.vacate(&path.with_file_name(deleted))?),
                None => return Ok(()),
            }
            markers.push(path.to_owned());
            Ok(())
        })?;
        self.tar(File::open(layer)?)?;
        markers.iter().try_for_each(|marker| self.vacate(marker).map(drop))
    }
}

/// Where `path` really is, following links as a process confined to `root` would.
pub fn resolve(root: &Path, path: &Path) -> io::Result<PathBuf> {
    walk(root, path, |_| Err(io::ErrorKind::NotFound.into()))
}

fn walk(root: &Path, path: &Path, create: impl Fn(&Path) -> io::Result<()>) -> io::Result<PathBuf> {
    let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut here, mut pending, mut links) = (root.to_owned(), parts(path), 0);
    while let Some(part) = pending.pop() {
        match part.to_str() {
            Some("/") => here = root.to_owned(),
            Some("..") if here != root => drop(here.pop()),
            Some("." | "..") => {}
            _ => {
                here.push(part);
                match here.symlink_metadata() {
                    Ok(found) if found.is_symlink() => {
                        links += 1;
                        if links > MAX_LINKS {
                            return Err(io::Error::other("its links form a loop"));
                        }
                        pending.extend(parts(&fs::read_link(&here)?));
                        here.pop();
                    }
                    Ok(_) => {}
                    Err(_) => create(&here)?,
                }
            }
        }
    }
    Ok(here)
}

/// Unpacks a source archive as the new directory `to`. Where everything lies in one top
/// directory, that directory becomes `to`.
pub fn unpack_source(
    archive: &Path,
    name: &str,
    to: &Path,
    mtime: Option<u64>,
) -> crate::Result<()> {
    let whole = to.with_added_extension("unpacking");
    let destination = Destination::new(&whole, mtime)?;
    let unpack = || {
        match Kind::of(archive) {
            Some(Kind::Zip) => destination.zip(archive)?,
            _ => destination.tar(File::open(archive)?)?,
        }
        let mut entries = fs::read_dir(&whole)?.collect::<io::Result<Vec<_>>>()?;
        // macOS keeps the top directory's attributes beside it.
        entries.retain(|entry| {
            let name = entry.file_name();
            name != "__MACOSX" && name != ".DS_Store" && !name.as_encoded_bytes().starts_with(b"._")
        });
        match &entries[..] {
            [top] if top.file_type()?.is_dir() => {
                fs::rename(top.path(), to).and_then(|()| fs::remove_dir_all(&whole))
            }
            _ => fs::rename(&whole, to),
        }
    };
    Ok(unpack().map_err(|source| UnpackError { name: name.to_owned(), source })?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::tree::{Node, Tree};

    fn tar(directory: &Path, nodes: &[(&str, Node)]) -> PathBuf {
        let tree: Tree =
            nodes.iter().map(|(path, node)| (path.to_string(), node.clone())).collect();
        let path = directory.join(tree.digest().to_string());
        tree.write_tar(File::create(&path).unwrap(), &path).unwrap();
        path
    }

    fn names(root: &Path) -> Vec<String> {
        Tree::read(root).unwrap().into_iter().map(|(path, _)| path).collect()
    }

    #[test]
    fn links_resolve_inside_the_destination() {
        let scratch = tempfile::tempdir().unwrap();
        let (root, file) = (scratch.path().join("root"), Node::bytes(b"x", false));
        let link = |target: &str| Node::Link(target.into());
        let nodes =
            [("a", link("/usr")), ("a/f", file.clone()), ("b", link("../..")), ("b/g", file)];
        let archive = File::open(tar(scratch.path(), &nodes)).unwrap();
        Destination::new(&root, None).unwrap().tar(archive).unwrap();
        assert_eq!(names(&root), ["a", "b", "g", "usr/f"]);
    }

    #[test]
    fn a_loop_of_links_is_an_error() {
        let scratch = tempfile::tempdir().unwrap();
        symlink("a", scratch.path().join("a")).unwrap();
        let error = resolve(scratch.path(), Path::new("a/b")).unwrap_err();
        assert_eq!(error.to_string(), "its links form a loop");
    }

    #[test]
    fn a_layer_deletes_only_what_lies_below_it() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("root");
        let destination = Destination::new(&root, None).unwrap();
        for layer in
            [&["a/old", "b/gone", "b/kept"][..], &["a/-new", "a/.wh..wh..opq", "b/.wh.gone"]]
        {
            let nodes: Vec<_> = layer.iter().map(|path| (*path, Node::bytes(b"", false))).collect();
            destination.layer(&tar(scratch.path(), &nodes)).unwrap();
        }
        assert_eq!(names(&root), ["a/-new", "b/kept"]);
    }
}
