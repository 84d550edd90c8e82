//! Compiled code.

use std::fmt;

use super::report::{Analysis, Report};
use crate::types::diagnostic::Diagnostic;
use crate::types::format::Format;

/// A compiled kernel with its report, ready for [`Device::load`](crate::Device::load).
#[derive(Clone)]
pub struct Artifact {
    pub(crate) code: Vec<u8>,
    pub(crate) launch: Vec<u8>,
    pub(crate) report: Report,
    pub(crate) cached: bool,
}

impl Artifact {
    /// The code, in its format's ordinary file form.
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// The code's format.
    pub fn format(&self) -> Format {
        self.report.format
    }

    /// What was compiled, how it is called, and what it uses.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The compiler's warnings and notes, also when it came from the cache.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.report.diagnostics
    }

    /// Whether it came from the cache.
    pub fn was_cached(&self) -> bool {
        self.cached
    }
}

impl fmt::Debug for Artifact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Artifact")
            .field("report", &self.report)
            .field("cached", &self.cached)
            .finish_non_exhaustive()
    }
}

/// What a back end's compiler produced.
pub(crate) struct Compiled {
    pub format: Format,
    pub code: Vec<u8>,
    /// A program that turns workload sizes into a grid, or nothing.
    pub launch: Vec<u8>,
    /// Warnings and notes, with files named as in the request's source.
    pub diagnostics: Vec<Diagnostic>,
    pub analysis: Analysis,
}
