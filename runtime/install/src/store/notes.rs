//! What a store remembers beside its bundles. Losing any of it costs only time or a default.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Installed, NOTES, Store, WORK};
use crate::location::Location;
use crate::manifest::Manifest;
use crate::{Digest, files, limits, lock};

const DEFAULT: &str = "default";
const PIN: &str = "pin-";
/// The roles that commands look for, when the bundle last prepared lacks them.
pub(super) const ROLES: [&str; 2] = ["compiler", "device"];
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

    /// The bundle with this name that was last prepared.
    pub fn last_named(&self, name: &str) -> Option<Digest> {
        self.digest_note(&format!("name-{}", Digest::of(name)))
    }

    /// The bundle with a `compiler` or a `device` library that was last prepared.
    pub fn last_with_role(&self, role: &str) -> Option<Digest> {
        self.digest_note(&format!("role-{role}"))
    }

    /// Makes the bundle `digest` the one last prepared. Says whether that worked.
    pub fn set_default_bundle(&self, digest: Digest, manifest: &Manifest) -> bool {
        // An earlier release noted no roles, and the bundle that it left must keep them.
        let before = self.default_bundle().filter(|before| *before != digest);
        if let Some(before) = before.and_then(|before| self.get(before).ok().flatten()) {
            self.note_roles(before.digest, &before.manifest);
        }
        self.note_roles(digest, manifest);
        let text = digest.to_string();
        self.write_note(&format!("name-{}", Digest::of(&manifest.name)), text.as_bytes());
        self.write_note(DEFAULT, text.as_bytes())
    }

    fn note_roles(&self, digest: Digest, manifest: &Manifest) {
        let roles = manifest.libraries.iter().filter_map(|library| library.role.as_deref());
        for role in roles.filter(|role| ROLES.contains(role)) {
            self.write_note(&format!("role-{role}"), digest.to_string().as_bytes());
        }
    }

    /// The bundle that `location` last gave, on `channel` if it is an index.
    pub(crate) fn last_from(&self, location: &Location, channel: Option<&str>) -> Option<Digest> {
        self.digest_note(&source_note(location, channel))
    }

    pub(crate) fn set_last_from(&self, location: &Location, channel: Option<&str>, digest: Digest) {
        self.write_note(&source_note(location, channel), digest.to_string().as_bytes());
    }

    /// Tells `gc` to keep what the pin at `path` names, now `digests`, while that file exists.
    pub fn remember_pin(&self, path: &Path, digests: impl IntoIterator<Item = Digest>) {
        let path = files::absolute(path);
        let path = path.as_os_str().as_bytes();
        for (place, digest) in digests.into_iter().enumerate() {
            let suffix = if place == 0 { String::new() } else { format!("-{place}") };
            let name = format!("{PIN}{}{suffix}", Digest::of(path));
            self.write_note(&name, &[digest.to_string().as_bytes(), path].concat());
        }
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

    /// Drops the notes that would select the bundle `digest`.
    #[cfg_attr(not(feature = "pin"), expect(dead_code))]
    pub(super) fn forget(&self, digest: Digest) {
        let notes = files::children(&self.root.join(NOTES));
        let selects = |note: &&PathBuf| {
            read(note).is_some_and(|bytes| bytes == digest.to_string().as_bytes())
        };
        notes.iter().filter(selects).for_each(|note| files::discard(note));
    }

    fn digest_note(&self, name: &str) -> Option<Digest> {
        str::from_utf8(&read(&self.root.join(NOTES).join(name))?).ok()?.parse().ok()
    }

    fn write_note(&self, name: &str, bytes: &[u8]) -> bool {
        let path = self.root.join(NOTES).join(name);
        read(&path).is_some_and(|old| old == bytes)
            || (self.make_dir(NOTES).is_ok() && self.try_write(&path, bytes))
    }

    /// Replaces a small file if this store can be written, and says whether it could.
    pub(super) fn try_write(&self, path: &Path, bytes: &[u8]) -> bool {
        if !self.own || self.make_dir(WORK).is_err() {
            return false;
        }
        let written = files::temporary(&self.root.join(WORK)).and_then(|mut file| {
            // It stays locked until it has its name, so that a sweep leaves it alone.
            lock::try_exclusive(file.as_file());
            file.write_all(bytes)?;
            files::set_mode(file.path(), self.file_mode());
            Ok(file.persist(path)?)
        });
        written.inspect_err(|error| log::debug!("cannot write {}: {error}", path.display())).is_ok()
    }
}

impl Installed {
    /// How long ago it was last opened.
    pub fn idle(&self) -> Option<Duration> {
        idle(&self.dir)
    }

    pub(crate) fn mark_used(&self) {
        if self.idle().is_none_or(|idle| idle > Duration::from_secs(3600)) {
            self.store.try_write(&self.dir.join(USED), b"");
        }
    }
}

pub(super) fn idle(bundle_dir: &Path) -> Option<Duration> {
    files::age(&bundle_dir.join(USED)).or_else(|| files::age(bundle_dir))
}

fn read(note: &Path) -> Option<Vec<u8>> {
    files::read_limited(note, "a note", limits::SMALL_FILE).ok()
}

fn source_note(location: &Location, channel: Option<&str>) -> String {
    let channel = channel.map(|channel| format!(" {channel}")).unwrap_or_default();
    format!("source-{}", Digest::of(location.address() + &channel))
}
