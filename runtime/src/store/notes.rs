//! What a store remembers beside its bundles. Losing any of it costs only time or a default.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Installed, NOTES, Store, WORK};
use crate::location::Location;
use crate::{Digest, files, limits, settings};

const DEFAULT: &str = "default";
const PIN: &str = "pin-";
/// A file in a bundle's directory whose time is that of the last use, to the hour.
pub(super) const USED: &str = "used";

/// A pin that was used with this store, and the digest that it held then.
#[cfg_attr(not(feature = "pin"), expect(dead_code))]
pub(super) struct KnownPin {
    pub(super) note: PathBuf,
    pub(super) path: PathBuf,
    pub(super) digest: Digest,
}

impl Store {
    /// The bundle that was last prepared.
    pub fn default_bundle(&self) -> Option<Digest> {
        self.digest_note(DEFAULT)
    }

    /// Makes `digest` the bundle that is used when none is named. Says whether that worked.
    pub fn set_default_bundle(&self, digest: Digest) -> bool {
        self.write_note(DEFAULT, digest.to_string().as_bytes())
    }

    /// The bundle that `location` last gave.
    pub(crate) fn last_from(&self, location: &Location) -> Option<Digest> {
        self.digest_note(&source_note(location))
    }

    pub(crate) fn set_last_from(&self, location: &Location, digest: Digest) {
        self.write_note(&source_note(location), digest.to_string().as_bytes());
    }

    /// Tells `gc` to keep what the pin at `path` names, now `digest`, while that file exists.
    pub fn remember_pin(&self, path: &Path, digest: Digest) {
        let path = settings::absolute(path);
        let path = path.as_os_str().as_bytes();
        self.write_note(
            &format!("{PIN}{}", Digest::of(path)),
            &[digest.to_string().as_bytes(), path].concat(),
        );
    }

    #[cfg_attr(not(feature = "pin"), expect(dead_code))]
    pub(super) fn pins(&self) -> Vec<KnownPin> {
        let parse = |note: PathBuf| {
            note.file_name()?.as_bytes().strip_prefix(PIN.as_bytes())?;
            let bytes = read(&note)?;
            let (digest, path) = bytes.split_at_checked(64)?;
            let digest = Digest::from_hex(str::from_utf8(digest).ok()?)?;
            Some(KnownPin { note, path: std::ffi::OsStr::from_bytes(path).into(), digest })
        };
        files::children(&self.root.join(NOTES)).into_iter().filter_map(parse).collect()
    }

    fn digest_note(&self, name: &str) -> Option<Digest> {
        str::from_utf8(&read(&self.root.join(NOTES).join(name))?).ok()?.parse().ok()
    }

    fn write_note(&self, name: &str, bytes: &[u8]) -> bool {
        let path = self.root.join(NOTES).join(name);
        read(&path).is_some_and(|old| old == bytes)
            || (self.make_dir(NOTES).is_ok() && self.jot(&path, bytes))
    }

    /// Replaces a small file if this store can be written, and says whether it could.
    pub(super) fn jot(&self, path: &Path, bytes: &[u8]) -> bool {
        if !self.own || self.make_dir(WORK).is_err() {
            return false;
        }
        let scratch = self.root.join(WORK).join(format!("{}.tmp", files::unique_name()));
        // The file stays locked until it has its name, so that a sweep leaves it alone.
        let written = files::create(&scratch, bytes, Some(self.file_mode()));
        let renamed = written.and_then(|file| {
            _ = file.try_lock();
            fs::rename(&scratch, path)
        });
        renamed.inspect_err(|_| _ = fs::remove_file(&scratch)).is_ok()
    }
}

impl Installed {
    /// How long ago it was last opened.
    pub fn idle(&self) -> Option<Duration> {
        idle(&self.dir)
    }

    pub(crate) fn mark_used(&self) {
        if self.idle().is_none_or(|idle| idle > Duration::from_secs(3600)) {
            self.store.jot(&self.dir.join(USED), b"");
        }
    }
}

pub(super) fn idle(bundle_dir: &Path) -> Option<Duration> {
    files::age(&bundle_dir.join(USED)).or_else(|| files::age(bundle_dir))
}

fn read(note: &Path) -> Option<Vec<u8>> {
    files::read_limited(note, "a note", limits::SMALL_FILE).ok()
}

fn source_note(location: &Location) -> String {
    format!("source-{}", Digest::of(location.to_string()))
}
