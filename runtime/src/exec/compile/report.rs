//! What is known about compiled code.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Format;
use crate::Digest;
use crate::exec::{Error, Result, Signature};

const SCHEMA: u32 = 1;

/// Which compiler made an artifact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CompilerId {
    /// The library's ABI, such as `glslang-15`.
    pub abi: String,
    /// The library's digest.
    pub digest: Digest,
}

impl CompilerId {
    #[doc(hidden)]
    pub fn new(abi: String, digest: Digest) -> Self {
        Self { abi, digest }
    }
}

/// How serious a [`Diagnostic`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The source was refused.
    Error,
    /// It compiled, but may not do what was meant.
    Warning,
    /// Further information.
    Note,
}

/// One message from a compiler. It prints as `file:line:column: severity: message`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// How serious it is.
    pub severity: Severity,
    /// The file that it is about.
    pub file: Option<String>,
    /// The line, counted from 1.
    pub line: Option<u32>,
    /// The column, counted from 1.
    pub column: Option<u32>,
    /// The compiler's words.
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}:")?;
            self.line.iter().chain(&self.column).try_for_each(|number| write!(f, "{number}:"))?;
            f.write_str(" ")?;
        }
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        write!(f, "{severity}: {}", self.message)
    }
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
    pub(super) fn new(format: Format, code: &[u8], analysis: Analysis) -> Self {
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
