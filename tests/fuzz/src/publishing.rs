//! The readers of what `publish` writes, and of the pins and addresses that lead there.

use std::fs;
use std::io::Write;

use hrx::{Digest, Pin};
use hrx_install::index::{Build, Delta, Index, KeyList, Listing};
use hrx_install::location::{Location, redact};
use hrx_install::manifest::{Manifest, check_name};

use crate::{CONTENTS, KEY, Site, compress};

pub const LOCATION: &str = "oci://registry.example.com:5000/gpu/portable:a-tag";

pub fn index() -> Index {
    let delta =
        Delta { from: Digest::of("old"), file: "a.zst".into(), size: 9, sha256: Digest::of("") };
    let build = Build { sha256: Digest::of("new"), deltas: vec![delta] };
    let listing = |version: &str, withdrawn: Option<&str>| Listing {
        version: version.parse().unwrap(),
        channels: ["stable".to_owned()].into(),
        withdrawn: withdrawn.map(str::to_owned),
        platforms: [("x86_64-linux".to_owned(), build.clone())].into(),
    };
    let releases = vec![listing("1.0.0", None), listing("1.0.1", Some("wrong"))];
    let channels = [("stable".to_owned(), releases[0].version.clone())].into();
    Index { sequence: 3, expires: Some(1), channels, releases, ..Index::new("demo") }
}

pub fn key_list() -> KeyList {
    KeyList { sequence: 1, ..KeyList::new("demo", KEY.parse().unwrap()) }
}

pub fn pin() -> String {
    format!(
        "format = 2\n[[bundle]]\nname = 'demo'\nindex = '{LOCATION}'\nsha256.x86_64-linux = '{}'\n",
        Digest::of("")
    )
}

/// What is accepted names only plain files, never sends a client to a withdrawn release, and is
/// written back as it was read.
pub fn read_index(input: &[u8]) -> bool {
    let Ok(index) = Index::parse(input, "input") else { return false };
    for listing in &index.releases {
        for (platform, build) in &listing.platforms {
            let files = build.deltas.iter().map(|delta| delta.file.clone());
            for file in files.chain([index.manifest_name(&listing.version, platform)]) {
                assert!(check_name("", &file).is_ok() && !file.contains('/'));
            }
        }
    }
    let mut heads = index.channels.keys().filter_map(|channel| index.head(channel).ok());
    assert!(heads.all(|head| head.withdrawn.is_none()));
    assert_eq!(Index::parse(&index.to_bytes(), "again").unwrap(), index);
    true
}

pub fn read_key_list(input: &[u8]) -> bool {
    let Ok(list) = KeyList::parse(input, "input") else { return false };
    assert!(list.signers().iter().all(|key| !list.revoked.contains(key)));
    assert_eq!(KeyList::parse(&list.to_bytes(), "again").unwrap(), list);
    true
}

pub fn read_pin(input: &[u8]) -> bool {
    let Ok(pin) = String::from_utf8_lossy(input).parse::<Pin>() else { return false };
    assert!(pin.names().iter().all(|name| pin.bundle(name).unwrap().names() == [*name]));
    true
}

/// A remote address is shown in a form that reads back as the same, and that has no query.
pub fn read_location(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    assert!(!text.contains("://") || !redact(&text).split_once("://").unwrap().1.contains('?'));
    let Ok(location @ Location::Oci(_)) = Location::parse(&*text) else { return false };
    assert_eq!(Location::parse(location.address()).unwrap(), location);
    true
}

impl Site {
    /// A delta from the tar to itself.
    pub(crate) fn delta(&self) -> Vec<u8> {
        let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), 1, &self.tar).unwrap();
        encoder.write_all(&self.tar).unwrap();
        encoder.finish().unwrap()
    }

    /// A delta whose digest is right may still hold anything. It must make the right files or fail.
    pub(crate) fn apply_delta(&self, input: &[u8]) -> bool {
        let mut manifest = Manifest::parse(&self.publish(&[compress(&self.tar)]), "own").unwrap();
        manifest.archive.tar_sha256 = Digest::of(&self.tar);
        let (old, new) = (self.path("old"), self.path("new"));
        let files = manifest.entries.iter().filter(|entry| entry.size() > 0);
        for entry in files.clone() {
            fs::create_dir_all(old.join(&entry.path).parent().unwrap()).unwrap();
            fs::write(old.join(&entry.path), CONTENTS).unwrap();
        }
        let applied =
            hrx_install::unpack::delta::apply(&manifest, (&manifest, &old), input, &new, 0o755)
                .is_ok();
        assert!(
            !applied
                || files.clone().all(|entry| fs::read(new.join(&entry.path)).unwrap() == CONTENTS)
        );
        hrx_install::files::remove(&new).unwrap();
        applied
    }
}
