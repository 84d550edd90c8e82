//! What is known about compiled code.

use std::collections::{BTreeMap, BTreeSet};

use hrx_install::Digest;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::types::diagnostic::Diagnostic;
use crate::types::format::Format;
use crate::types::signature::Signature;

const SCHEMA: u32 = 1;

/// The identity of the compiler that has this ABI and digest.
pub fn compiler_id(abi: String, digest: Digest) -> CompilerId {
    CompilerId { abi, digest }
}

/// Which compiler made an artifact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CompilerId {
    /// The library's ABI, such as `glslang-15`.
    pub abi: String,
    /// The library's digest.
    pub digest: Digest,
}

/// The part of a [`Report`] that a back end reads from the code. See there for the fields.
#[derive(Debug, Default)]
pub(crate) struct Analysis {
    pub target: String,
    pub signature: Signature,
    pub features: BTreeSet<String>,
    pub specialisation: BTreeMap<String, String>,
    pub resources: BTreeMap<String, u64>,
    pub instructions: BTreeMap<String, u64>,
    pub details: Option<serde_json::Value>,
}

/// What was compiled, how it is called, and what it uses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this format. Within it, unknown fields are ignored.
    pub schema: u32,
    /// The source's name, unless the code came from elsewhere.
    pub source: Option<String>,
    /// The target that it was compiled for.
    pub target: String,
    /// The compiler, unless the code came from elsewhere.
    pub compiler: Option<CompilerId>,
    /// The request's constants.
    pub constants: BTreeMap<String, String>,
    /// The request's options.
    pub options: BTreeMap<String, String>,
    /// The code's format.
    pub format: Format,
    /// The code's size in bytes.
    pub size: u64,
    /// The code's digest.
    pub digest: Digest,
    /// How the kernel is called.
    pub signature: Signature,
    /// The features that it needs of a device. For SPIR-V, its capabilities.
    pub features: BTreeSet<String>,
    /// The values of its specialisation constants, by id.
    pub specialisation: BTreeMap<String, String>,
    /// What it uses, such as `shared_bytes`.
    pub resources: BTreeMap<String, u64>,
    /// How many instructions of each class it has.
    pub instructions: BTreeMap<String, u64>,
    /// The compiler's warnings and notes.
    pub diagnostics: Vec<Diagnostic>,
    /// The compiler's own report, if it writes one.
    pub details: Option<serde_json::Value>,
}

impl Report {
    pub(crate) fn new(format: Format, code: &[u8], analysis: Analysis) -> Self {
        let Analysis {
            target,
            signature,
            features,
            specialisation,
            resources,
            instructions,
            details,
        } = analysis;
        Self {
            schema: SCHEMA,
            source: None,
            target,
            compiler: None,
            constants: BTreeMap::new(),
            options: BTreeMap::new(),
            format,
            size: code.len() as u64,
            digest: Digest::of(code),
            signature,
            features,
            specialisation,
            resources,
            instructions,
            diagnostics: Vec::new(),
            details,
        }
    }

    /// Reads a report that was serialised as JSON.
    pub fn from_json(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            schema: u32,
        }
        let invalid = |error: serde_json::Error| Error::InvalidReport { reason: error.to_string() };
        match serde_json::from_str(json).map_err(invalid)? {
            Versioned { schema: SCHEMA } => serde_json::from_str(json).map_err(invalid),
            Versioned { schema } => Err(Error::InvalidReport {
                reason: format!(
                    "it has schema {schema}, and this hrx reads {SCHEMA}; a newer hrx may read it"
                ),
            }),
        }
    }
}
