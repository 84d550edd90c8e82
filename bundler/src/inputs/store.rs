//! Puts inputs into the store and takes them out, checking their digests both ways.

use std::io::{self, Write};
use std::path::PathBuf;

use hrx_install::Digest;
use hrx_install::digest::Hasher;
use hrx_install::error::IoContext;
use indicatif::ProgressBar;

use super::Input;
use super::error::{Failure, InputError};
use crate::disk::files;
use crate::disk::store::Store;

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

impl Input {
    /// The path of this input in `store`, once its content has been checked.
    pub fn verified(&self, store: &Store) -> crate::Result<PathBuf> {
        let path = store.path(self.sha256);
        let actual = hrx_install::digest::hash_file(&path)?;
        if actual != self.sha256 {
            return Err(InputError::Damaged {
                name: self.name.clone(),
                path,
                expected: self.sha256,
                actual,
            }
            .into());
        }
        Ok(path)
    }
}

/// Keeps what `fill` writes, unless its digest is not the `expected` one.
pub(super) fn add(
    store: &Store,
    expected: Option<Digest>,
    progress: &ProgressBar,
    fill: impl FnOnce(&mut dyn Write) -> Result<(), Failure>,
) -> Result<Digest, Failure> {
    let mut file = files::temporary_file(&store.root().join("sha256"))?;
    let mut sink = Sink { file: &mut file, hasher: Hasher::default(), written: 0, progress };
    let filled = fill(&mut sink);
    let (actual, written) = (sink.hasher.finish(), sink.written);
    let checked = filled.and_then(|()| match expected {
        Some(expected) if expected != actual => Err(Failure::Digest { expected, actual }),
        _ => Ok(()),
    });
    checked.inspect_err(|_| progress.dec(written))?;
    let path = store.path(actual);
    file.as_file().sync_data().doing("write", &path)?;
    files::persist(file, &path)?;
    Ok(actual)
}
