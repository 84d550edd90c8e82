//! What `build` tells `pack` about a stage, in a file inside it.

pub mod audit;
pub mod elf;
mod files;
pub mod pkgconfig;
pub mod problem;
mod resolve;
mod symbols;

use std::path::{Path, PathBuf};

use hrx_install::files::read_limited;
use hrx_install::limits;
use hrx_install::manifest::{STAGE_DESCRIPTION, Version};
use serde::{Deserialize, Serialize};

use crate::recipe::text::Pattern;

pub const FORMAT: u64 = 1;

/// The runtime reads `targets` and `libraries` too, when `HRX_RUNTIME_DIR` names a stage.
#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub format: u64,
    pub name: String,
    pub version: Version,
    #[serde(default)]
    pub targets: Vec<String>,
    #[serde(default)]
    pub libraries: Vec<Role>,
    /// The sonames that may be left to the host.
    #[serde(default)]
    pub host_libraries: Vec<String>,
    /// The libraries that take symbols from whoever opens them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<Pattern>,
}

/// What one of the stage's libraries is for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Role {
    /// The library's file, or a link to it.
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abi: Option<String>,
    /// Its path before it was given a private soname.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
}

impl Role {
    /// Adds what `other` says of the same library.
    fn absorb(&mut self, other: &Self) {
        self.role = self.role.take().or(other.role.clone());
        self.abi = self.abi.take().or(other.abi.clone());
        self.aliases.extend_from_slice(&other.aliases);
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StageError {
    #[error(transparent)]
    Runtime(#[from] hrx_install::Error),
    #[error("{} does not describe a stage: {source}\nhint: build the stage again", path.display())]
    Invalid { path: PathBuf, source: serde_json::Error },
    #[error("{} is in format {found}, and this hrx-bundle reads up to {FORMAT}\nhint: upgrade hrx-bundle", path.display())]
    Newer { path: PathBuf, found: u64 },
}

impl crate::error::UserError for StageError {}

impl Description {
    /// Reads the description in `stage`. A plain directory has none.
    pub fn read(stage: &Path) -> Result<Option<Self>, StageError> {
        let path = stage.join(STAGE_DESCRIPTION);
        let bytes = match read_limited(&path, "a stage's description", limits::MANIFEST) {
            Err(hrx_install::Error::NotFound { .. }) => return Ok(None),
            bytes => bytes?,
        };
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        match serde_json::from_slice::<Self>(bytes) {
            Ok(Self { format: found, .. }) if found > FORMAT => {
                Err(StageError::Newer { path, found })
            }
            Ok(description) => Ok(Some(description)),
            Err(source) => Err(StageError::Invalid { path, source }),
        }
    }
}
