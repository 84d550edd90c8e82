//! The `bundle.json` of hrx-rs, converted to a manifest of ours.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Entry, Kind, LibraryEntry, Manifest};
use crate::Digest;

/// The name of a schema 1 manifest.
pub(crate) const FILE_NAME: &str = "bundle.json";

#[derive(Deserialize)]
pub(super) struct Schema1 {
    target: String,
    url: String,
    archive_sha256: Digest,
    files: BTreeMap<String, Digest>,
}

/// A library that hrx-rs finds by its file name, since its bundles record no roles.
pub(crate) struct Known {
    pub(crate) file: &'static str,
    /// Names an unverified build to use in its place.
    pub(crate) variable: &'static str,
    role: &'static str,
    abi: &'static str,
}

pub(crate) const KNOWN: [Known; 2] = [
    Known { file: "libamdf.so", variable: "HRX_AMDF_LIBRARY", role: "device", abi: "amdf-10" },
    Known { file: "libloomc.so", variable: "HRX_LOOM_LIBRARY", role: "compiler", abi: "loomc" },
];

impl Known {
    pub(crate) fn at(&self, path: &str) -> LibraryEntry {
        LibraryEntry {
            path: path.to_owned(),
            role: Some(self.role.to_owned()),
            abi: Some(self.abi.to_owned()),
            ..LibraryEntry::default()
        }
    }
}

/// The result's `archive.file` is the archive's URL, and its sizes are all zero.
pub(super) fn convert(old: Schema1) -> Manifest {
    let mut manifest = Manifest::bare(1, "hrx-rs");
    match old.target.split_once("-unknown-linux-gnu-") {
        Some((processor, target)) => {
            manifest.platform = format!("{processor}-linux");
            manifest.targets.push(target.to_owned());
        }
        None => manifest.platform = old.target,
    }
    let present = KNOWN.iter().filter(|known| old.files.contains_key(known.file));
    manifest.libraries = present.map(|known| known.at(known.file)).collect();
    let entry =
        |(path, sha256)| Entry { path, kind: Kind::File { size: 0, sha256, executable: true } };
    manifest.entries = old.files.into_iter().map(entry).collect();
    manifest.archive.file = old.url;
    manifest.archive.sha256 = old.archive_sha256;
    manifest
}

/// The name that `hrx pack` of hrx-rs gives the archive of `manifest`.
pub(crate) fn archive_name(manifest: &Manifest) -> Option<String> {
    let name = format!("hrx-linux-x86_64-{}.tar.gz", manifest.targets.first()?);
    super::check_name("the target", &name).ok().map(|()| name)
}
