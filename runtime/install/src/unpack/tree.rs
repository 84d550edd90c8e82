//! The directory that a bundle is unpacked into. Every name in it comes from the manifest.

use std::fs::{self, File, FileTimes, Permissions};
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::Digest;
use crate::digest::Hasher;
use crate::error::{IoContext, Result};
use crate::manifest::{Entry, Kind, layout};

/// A file is sent towards the disk in pieces of this size, so that the last sync has little to do.
const WRITEBACK: u64 = 1 << 20;

pub(crate) struct Tree {
    root: PathBuf,
}

impl Tree {
    /// Makes `root`, and the directories and links among `entries`.
    pub(crate) fn lay_out(root: PathBuf, entries: &[Entry], dir_mode: u32) -> Result<Self> {
        let make_dir = |path: &Path| {
            fs::create_dir(path).doing("create", path)?;
            crate::files::set_mode(path, dir_mode);
            Ok(())
        };
        make_dir(&root)?;
        for entry in entries {
            let path = || root.join(&entry.path);
            match &entry.kind {
                Kind::Directory => make_dir(&path())?,
                Kind::Link { target } => {
                    symlink(target, path()).doing("create the link", &path())?
                }
                Kind::File { .. } => {}
            }
        }
        Ok(Self { root })
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn create(&self, entry: &Entry) -> Result<NewFile> {
        let path = self.root.join(&entry.path);
        let file = File::create_new(&path).doing("create", &path)?;
        let executable = matches!(entry.kind, Kind::File { executable: true, .. });
        Ok(NewFile { path, file, executable, hasher: Hasher::default(), written: 0, sent: 0 })
    }
}

/// A file that is being hashed and written.
pub(crate) struct NewFile {
    path: PathBuf,
    file: File,
    executable: bool,
    hasher: Hasher,
    written: u64,
    sent: u64,
}

impl NewFile {
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        // Small enough that the write finds in the processor's cache what the hash just read.
        for piece in bytes.chunks(256 << 10) {
            self.hasher.update(piece);
            self.file.write_all(piece).doing("write", &self.path)?;
            self.written += piece.len() as u64;
            if self.written - self.sent >= WRITEBACK {
                // On dirty pages, this advice starts the write and evicts nothing.
                let length = NonZeroU64::new(self.written - self.sent);
                _ = rustix::fs::fadvise(
                    &self.file,
                    self.sent,
                    length,
                    rustix::fs::Advice::DontNeed,
                );
                self.sent = self.written;
            }
        }
        Ok(())
    }

    /// Writes all that `from` holds. The inner error is the reader's.
    pub(crate) fn fill(&mut self, from: impl io::Read) -> Result<io::Result<()>> {
        use io::BufRead;
        let mut from = io::BufReader::with_capacity(128 << 10, from);
        loop {
            let length = match from.fill_buf() {
                Ok([]) => return Ok(Ok(())),
                Ok(piece) => self.write(piece).map(|()| piece.len())?,
                Err(error) => return Ok(Err(error)),
            };
            from.consume(length);
        }
    }

    /// Makes the file read-only, and gives the digest of what was written.
    pub(crate) fn finish(self) -> Result<Digest> {
        let mode = if self.executable { 0o555 } else { 0o444 };
        self.file
            .set_permissions(Permissions::from_mode(mode))
            .doing("set the mode of", &self.path)?;
        // An old time, so that a write within the same clock tick still changes the file's record.
        let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(layout::MTIME);
        _ = self.file.set_times(FileTimes::new().set_modified(long_ago));
        Ok(self.hasher.finish())
    }
}
