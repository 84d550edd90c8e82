//! Compiled kernels on disk, shared between processes.
//!
//! An entry is one file, named by its key and renamed into place whole, so nothing needs a lock.
//! It holds [`MAGIC`], a checksum, and then the report, the code and the launch program, each after
//! its length as eight little-endian bytes. The checksum covers the key too, so an entry that is
//! damaged, cut short by a crash or under the wrong name is a miss.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hrx_install::digest::Hasher;
use hrx_install::{Digest, Settings};
use rustix::fs::{Mode, OFlags, Timespec, Timestamps, UTIME_NOW};

use crate::artifact::Artifact;

/// The kernel cache's folder in a store. It holds one file for each entry.
pub const KERNEL_FOLDER: &str = "kernels-v1";
const MAGIC: &[u8] = b"hrx-kernel-1\n";
const MAX_ENTRY_BYTES: u64 = 256 << 20;
/// `hrx gc` goes by an entry's time, which a hit renews once it is this old.
const RENEW_AFTER: Duration = Duration::from_secs(3600);

/// Where compiled kernels are kept.
///
/// The cache only saves time: an entry that cannot be read is compiled again, and one that cannot
/// be written is done without. So a directory that was filled beforehand may be read-only.
#[derive(Clone, Debug)]
pub struct KernelCache {
    writable: Option<PathBuf>,
    read_only: Vec<PathBuf>,
    /// Entries are replaced and never read.
    write_only: bool,
}

impl KernelCache {
    /// No cache: every request is compiled.
    pub fn none() -> Self {
        Self { writable: None, read_only: Vec::new(), write_only: false }
    }

    /// Keeps entries in this directory, which is made when first needed.
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self { writable: Some(directory.into()), ..Self::none() }
    }

    /// Keeps entries in `kernels-v1` under the cache directory, and also looks under the system
    /// directory.
    ///
    /// No signature covers an entry, and only compiling again can show that one is right. So under
    /// [`Settings::always_hash`] (`HRX_ALWAYS_HASH=1`) every request is compiled, and its entry
    /// replaced.
    pub fn from_settings(settings: &Settings) -> Self {
        Self {
            write_only: settings.is_always_hash(),
            ..Self::at(settings.cache_dir().join(KERNEL_FOLDER))
        }
        .also_reading(settings.system_dir().join(KERNEL_FOLDER))
    }

    /// Also looks in this directory, last, and never writes to it.
    #[must_use]
    pub fn also_reading(mut self, directory: impl Into<PathBuf>) -> Self {
        self.read_only.push(directory.into());
        self
    }

    pub(super) fn get(&self, key: Digest) -> Option<Artifact> {
        if self.write_only {
            log::debug!(
                "not looking for the kernel {key:.12} in the cache: HRX_ALWAYS_HASH is set"
            );
            return None;
        }
        let own = self.writable.iter().map(|directory| (directory, true));
        let others = self.read_only.iter().map(|directory| (directory, false));
        for (directory, renew) in own.chain(others) {
            let path = directory.join(key.to_string());
            match read(&path, renew).map(|entry| decode(key, &entry)) {
                Ok(Some(artifact)) => return Some(artifact),
                Ok(None) => log::debug!("passing over {}, which is damaged", path.display()),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => log::debug!("cannot read {}: {error}", path.display()),
            }
        }
        None
    }

    pub(super) fn put(&self, key: Digest, artifact: &Artifact) {
        if let Some(directory) = &self.writable
            && let Err(error) = write(directory, key, artifact)
        {
            log::debug!("cannot keep the kernel in {}: {error}", directory.display());
        }
    }
}

fn write(directory: &Path, key: Digest, artifact: &Artifact) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    // The umask decides who may read an entry, so that a cache can be filled for other users.
    let mut draft = tempfile::Builder::new()
        .prefix("")
        .suffix(".tmp")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory)?;
    draft.write_all(&encode(key, artifact))?;
    draft.persist(directory.join(key.to_string()))?;
    Ok(())
}

fn read(path: &Path, renew: bool) -> io::Result<Vec<u8>> {
    // Without NONBLOCK, a pipe in an entry's place would hang the open.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let mut file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_ENTRY_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    if renew && metadata.modified()?.elapsed().is_ok_and(|age| age > RENEW_AFTER) {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        if let Err(error) = rustix::fs::futimens(&file, &times) {
            log::debug!("cannot renew {}: {error}", path.display());
        }
    }
    let mut bytes = vec![0; metadata.len() as usize];
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn checksum(key: Digest, body: &[u8]) -> Digest {
    let mut hasher = Hasher::default();
    hasher.update(key.as_bytes());
    hasher.update(body);
    hasher.finish()
}

fn encode(key: Digest, artifact: &Artifact) -> Vec<u8> {
    let report =
        serde_json::to_vec(&artifact.report).expect("a report's maps have strings for keys");
    let mut body = Vec::new();
    for part in [&report, &artifact.code, &artifact.launch] {
        body.extend((part.len() as u64).to_le_bytes());
        body.extend(part);
    }
    [MAGIC, checksum(key, &body).as_bytes(), &body].concat()
}

fn decode(key: Digest, entry: &[u8]) -> Option<Artifact> {
    let (sum, mut body) = entry.strip_prefix(MAGIC)?.split_first_chunk::<32>()?;
    if sum != checksum(key, body).as_bytes() {
        return None;
    }
    let mut next = || {
        let (length, rest) = body.split_first_chunk()?;
        let (part, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        body = rest;
        Some(part)
    };
    let report = serde_json::from_slice(next()?).ok()?;
    Some(Artifact { report, code: next()?.to_vec(), launch: next()?.to_vec(), cached: true })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A unit test, since a request leads to this key only with the compiler that made the entry.
    #[test]
    fn an_entry_of_the_first_release_opens() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/1");
        let key = "eb3ed8035e1dab38517400aa582198c3d851f57ad933c453545840891ae82405";
        let cache = KernelCache::none().also_reading(fixtures.join(KERNEL_FOLDER));
        let artifact = cache.get(key.parse().unwrap()).unwrap();
        assert!(Digest::of(artifact.code()).to_string().starts_with("0b9565fb90c1"));
        let report = fs::read_to_string(fixtures.join("report.json")).unwrap();
        assert_eq!(*artifact.report(), crate::Report::from_json(&report).unwrap());
    }
}
