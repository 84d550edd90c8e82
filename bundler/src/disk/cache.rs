//! Where inputs, unpacked images and built components are kept between runs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use hrx_install::Digest;
use hrx_install::error::IoContext;
use hrx_install::settings::user_cache_dir;
use serde::Serialize;

use super::store::Store;
use super::{files, json};

/// There is nowhere to keep the cache.
#[derive(Debug, thiserror::Error)]
#[error(
    "this user has no home directory to keep the build cache in\nhint: set HRX_BUILD_DIR to a writable directory"
)]
pub struct NoCacheError;

impl crate::error::UserError for NoCacheError {}

/// The kinds of thing in the cache. Each has a folder whose name carries its format's version.
#[derive(Clone, Copy)]
pub enum Bucket {
    /// Unpacked root filesystems.
    Images,
    /// What each component installed.
    Components,
    /// Single files taken out of source archives.
    Members,
    /// The built-in recipes, written out.
    Recipes,
    /// A mark for each set of libraries that has loaded in a clean container.
    Loaded,
    /// Build directories, kept after a failure.
    Work,
}

/// The build cache and the input store.
#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
    /// The content-addressed inputs.
    pub store: Store,
}

impl Cache {
    /// Opens the cache that `HRX_BUILD_DIR` names, or the user's. Nothing is created yet.
    pub fn open(store: Option<PathBuf>) -> crate::Result<Self> {
        let root = match env::var_os("HRX_BUILD_DIR").filter(|value| !value.is_empty()) {
            Some(root) => PathBuf::from(root),
            None => user_cache_dir().ok_or(NoCacheError)?.join("hrx-bundle"),
        };
        let root = std::path::absolute(&root).doing("find", &root)?;
        let store = Store::new(store.unwrap_or_else(|| root.join("inputs-v1")));
        Ok(Self { root, store })
    }

    /// The path of an entry, whether or not it exists.
    pub fn path(&self, bucket: Bucket, name: &str) -> PathBuf {
        let folder = match bucket {
            Bucket::Images => "images-v1",
            Bucket::Components => "components-v1",
            Bucket::Members => "members-v1",
            Bucket::Recipes => "recipes-v1",
            Bucket::Loaded => "loaded-v1",
            Bucket::Work => "work-v1",
        };
        self.root.join(folder).join(name)
    }

    /// The directory for `key`. If it is absent, `fill` makes it, once among all processes, and it
    /// appears only when complete.
    pub fn directory(
        &self,
        bucket: Bucket,
        key: Digest,
        what: &str,
        fill: impl FnOnce(&Path) -> crate::Result<()>,
    ) -> crate::Result<PathBuf> {
        let path = self.path(bucket, &key.to_string());
        if !path.is_dir() {
            let _lock = files::lock_in_cache(&path, what)?;
            if !path.is_dir() {
                let partial = path.with_added_extension("partial");
                files::remove(&partial)?;
                files::create_dir(&partial)?;
                super::interrupt::temporary(&partial);
                fill(&partial).inspect_err(|_| drop(files::remove(&partial)))?;
                let _whole = super::interrupt::hold();
                fs::rename(&partial, &path).doing("create", &path)?;
            }
        }
        Ok(path)
    }

    /// A directory that is removed when dropped. It lies in the cache, since `/tmp` is often small
    /// and a Docker daemon may have a `/tmp` of its own.
    pub fn scratch(&self) -> hrx_install::Result<tempfile::TempDir> {
        files::temporary_dir(&self.path(Bucket::Work, ""), "scratch-")
    }
}

/// The key of the entry that is made from `inputs`.
pub fn key(inputs: &impl Serialize) -> Digest {
    json::digest(inputs)
}
