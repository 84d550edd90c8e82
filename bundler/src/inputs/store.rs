//! The input store: files named by their SHA-256, and nothing else, so that any copy of it serves.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hrx::Digest;
use hrx::internal::{Hasher, IoContext};
use indicatif::ProgressBar;

use super::Input;
use super::error::{Failure, InputError};
use crate::files;

/// A directory of inputs.
#[derive(Clone)]
pub struct Store {
    root: PathBuf,
}

/// Receives a download, hashing and counting it.
struct Sink<'a> {
    file: &'a mut dyn Write,
    hasher: Hasher,
    written: u64,
    progress: &'a ProgressBar,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        self.hasher.update(bytes);
        self.written += bytes.len() as u64;
        self.progress.inc(bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Store {
    /// The store at `root`, which need not exist yet.
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// The store's directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where a file with this digest belongs, relative to any store.
    pub fn place(digest: Digest) -> String {
        format!("sha256/{digest}")
    }

    /// Whether a file is there under this digest. Its content is not looked at.
    pub fn has(&self, digest: Digest) -> bool {
        self.root.join(Self::place(digest)).is_file()
    }

    /// The path of an input, once its content has been checked.
    pub fn verified(&self, input: &Input) -> crate::Result<PathBuf> {
        let path = self.root.join(Self::place(input.sha256));
        let actual = hrx::internal::hash_file(&path)?;
        if actual != input.sha256 {
            return Err(InputError::Damaged {
                name: input.name.clone(),
                path,
                expected: input.sha256,
                actual,
            }
            .into());
        }
        Ok(path)
    }

    /// Keeps what `fill` writes, unless its digest is not the `expected` one.
    pub(super) fn add(
        &self,
        expected: Option<Digest>,
        progress: &ProgressBar,
        fill: impl FnOnce(&mut dyn Write) -> Result<(), Failure>,
    ) -> Result<Digest, Failure> {
        let mut file = files::temporary_file(&self.root.join("sha256"))?;
        let mut sink = Sink { file: &mut file, hasher: Hasher::default(), written: 0, progress };
        let filled = fill(&mut sink);
        let (actual, written) = (sink.hasher.finish(), sink.written);
        let checked = filled.and_then(|()| match expected {
            Some(expected) if expected != actual => Err(Failure::Digest { expected, actual }),
            _ => Ok(()),
        });
        checked.inspect_err(|_| progress.dec(written))?;
        let path = self.root.join(Self::place(actual));
        file.as_file().sync_data().doing("write", &path)?;
        files::persist(file, &path)?;
        Ok(actual)
    }
}
