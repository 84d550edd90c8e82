//! The input store: files named by their SHA-256, and nothing else, so that any copy of it serves.

use std::path::{Path, PathBuf};

use hrx_install::Digest;

/// A directory of inputs.
#[derive(Clone)]
pub struct Store {
    root: PathBuf,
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
        self.path(digest).is_file()
    }

    /// Where a file with this digest belongs in this store.
    pub fn path(&self, digest: Digest) -> PathBuf {
        self.root.join(Self::place(digest))
    }
}
