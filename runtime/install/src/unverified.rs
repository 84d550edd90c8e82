//! Local builds that the environment names. Nothing vouches for them but the user.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext, ManifestFault, Result};
use crate::manifest::schema1::KNOWN;
use crate::manifest::{LibraryEntry, Manifest, SCHEMA, STAGE_DESCRIPTION};
use crate::{files, limits, settings};

const RUNTIME_DIR: &str = "HRX_RUNTIME_DIR";

/// A variable that puts unverified files in a bundle's place.
#[derive(Clone, Debug, Serialize)]
pub struct Override {
    /// The variable's name.
    pub variable: &'static str,
    /// The file or directory that it names.
    pub path: PathBuf,
}

/// The part of a stage's description that loading needs.
#[derive(Deserialize)]
struct Stage {
    #[serde(default)]
    targets: Vec<String>,
    #[serde(default)]
    libraries: Vec<LibraryEntry>,
}

/// The libraries that the environment replaces.
pub(crate) fn libraries() -> Vec<(Override, LibraryEntry)> {
    let set = KNOWN.iter().filter_map(|known| Some((known, settings::path(known.variable)?)));
    set.map(|(known, path)| {
        let library = known.at(&path.to_string_lossy());
        (Override { variable: known.variable, path }, library)
    })
    .collect()
}

/// The directory in `HRX_RUNTIME_DIR`: a stage of `hrx-bundle build`, or libraries named as
/// hrx-rs names them.
pub(crate) fn directory() -> Result<Option<(Manifest, Override)>> {
    let Some(root) = settings::path(RUNTIME_DIR) else {
        return Ok(None);
    };
    std::fs::read_dir(&root).doing("list the directory in HRX_RUNTIME_DIR,", &root)?;
    let mut manifest = Manifest::bare(SCHEMA, "unverified");
    let description = root.join(STAGE_DESCRIPTION);
    if description.exists() {
        let bytes = files::read_limited(&description, "a stage's description", limits::MANIFEST)?;
        let stage: Stage =
            serde_json::from_slice(&bytes).map_err(|error| Error::InvalidManifest {
                location: description.display().to_string(),
                fault: ManifestFault::Syntax(error.to_string()),
            })?;
        (manifest.targets, manifest.libraries) = (stage.targets, stage.libraries);
    } else {
        let present = KNOWN.iter().filter(|known| root.join(known.file).exists());
        manifest.libraries = present.map(|known| known.at(known.file)).collect();
    }
    Ok(Some((manifest, Override { variable: RUNTIME_DIR, path: root })))
}
