//! What a compiler can build for each target, and the one check that every compile passes.
//!
//! `hrx-bundle` writes the table. The file's format is versioned, and is in `docs/capabilities.md`.

mod guard;
mod signs;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::guard::ArchDomain;
pub(crate) use self::guard::Guard;
use self::signs::Certainty;
use crate::artifact::{CompilerId, Request};
use crate::error::{Error, Result};

/// Where a bundle keeps its table.
pub const FILE: &str = "share/hrx/capabilities.json";
/// The version of the table's format.
pub const SCHEMA: u32 = 1;
const MAX_BYTES: u64 = 4 << 20;

/// What one build of a compiler made of one small kernel for each feature and target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// The version of this format. Within it, unknown fields are ignored.
    pub schema: u32,
    /// The compiler that was measured.
    pub compiler: CompilerId,
    /// The rows, by name.
    pub features: BTreeMap<String, Feature>,
    /// The cells that warn where they would refuse.
    #[serde(default)]
    pub waivers: Vec<Waiver>,
}

/// One row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    /// A source that has any of these words needs it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub words: Vec<String>,
    /// So does a request that sets all of these options.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, String>,
    /// The cells, by target.
    pub targets: BTreeMap<String, Cell>,
}

/// What became of one feature's kernel on one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Cell {
    /// It compiled.
    Supported,
    /// The compiler refused it.
    Unsupported {
        /// The compiler's words.
        message: String,
    },
    /// Nothing is known.
    NotMeasured {
        /// Why.
        reason: String,
    },
}

/// Turns one cell's refusal into a warning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiver {
    /// The cell's row.
    pub feature: String,
    /// The cell's column.
    pub target: String,
    /// Why kernels may go on.
    pub reason: String,
}

/// An unsupported cell that a request needs, or may need.
pub struct Negative<'a> {
    /// The feature's name.
    pub feature: &'a str,
    /// What the compiler said of the feature's kernel.
    pub message: &'a str,
    /// The reason of the cell's waiver, if it has one.
    pub waiver: Option<&'a str>,
    /// False if the only sign of it is in text that the preprocessor may skip.
    pub certain: bool,
}

impl Table {
    /// Reads the table of the bundle or stage at `root`, which must be about `compiler`.
    pub fn read(root: &Path, compiler: &CompilerId) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            schema: u32,
        }
        let path = root.join(FILE);
        // A link to nothing is unreadable, not absent.
        if path.symlink_metadata().is_err_and(|error| hrx_install::files::is_absent(&error)) {
            return Ok(None);
        }
        let bytes = hrx_install::files::read_limited(&path, "a capability table", MAX_BYTES)?;
        let invalid = |reason: String| Error::InvalidTable { path: path.clone(), reason };
        let text =
            hrx_install::text::decode(&bytes).ok_or_else(|| invalid("it is not text".into()))?;
        let malformed = |error: serde_json::Error| invalid(error.to_string());
        let Versioned { schema } = serde_json::from_str(&text).map_err(malformed)?;
        if schema != SCHEMA {
            return Err(invalid(format!("it has schema {schema}, and this hrx reads {SCHEMA}")));
        }
        let table: Self = serde_json::from_str(&text).map_err(malformed)?;
        if table.compiler.digest != compiler.digest {
            let (table, compiler) = (table.compiler.digest, compiler.digest);
            return Err(Error::TableMismatch { path, table, compiler });
        }
        Ok(Some(table))
    }

    /// One cell, if the table has it.
    pub fn cell(&self, feature: &str, target: &str) -> Option<&Cell> {
        self.features.get(feature)?.targets.get(target)
    }

    /// The reason of a cell's waiver, if it has one.
    pub fn waiver(&self, feature: &str, target: &str) -> Option<&str> {
        let is_for_cell = |waiver: &&Waiver| waiver.feature == feature && waiver.target == target;
        self.waivers.iter().find(is_for_cell).map(|waiver| waiver.reason.as_str())
    }

    /// The measured negatives that stand in a request's way.
    pub fn negatives<'a>(&'a self, request: &'a Request) -> impl Iterator<Item = Negative<'a>> {
        self.features.iter().filter_map(move |(name, feature)| {
            let Cell::Unsupported { message } = feature.targets.get(&request.target)? else {
                return None;
            };
            let certain = signs::needs(request, name, feature)? == Certainty::Certain;
            let waiver = self.waiver(name, &request.target);
            Some(Negative { feature: name, message, waiver, certain })
        })
    }
}
