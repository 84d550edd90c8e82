//! Compiled code.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Diagnostic, Report};
use crate::exec::{Error, Result, backend};

/// The form that compiled code takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// A SPIR-V module, for Vulkan.
    Spirv,
    /// A code object, for an AMD GPU.
    Hsaco,
    /// An image for an XDNA NPU.
    Xdna,
}

impl Format {
    /// The format that `code` starts as, if any.
    #[doc(hidden)]
    pub fn detect(code: &[u8]) -> Option<Self> {
        match code {
            [0x03, 0x02, 0x23, 0x07, ..] => Some(Self::Spirv),
            [0x7f, b'E', b'L', b'F', 1, ..] => Some(Self::Xdna),
            [0x7f, b'E', b'L', b'F', ..] => Some(Self::Hsaco),
            _ => None,
        }
    }

    /// The usual ending of its files' names, without the dot.
    #[doc(hidden)]
    pub fn extension(self) -> &'static str {
        match self {
            Self::Spirv => "spv",
            Self::Hsaco => "hsaco",
            Self::Xdna => "xdna",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Spirv => "SPIR-V",
            Self::Hsaco => "HSACO",
            Self::Xdna => "XDNA",
        })
    }
}

/// A compiled kernel with its report, ready for [`Device::load`](crate::exec::Device::load).
#[derive(Clone)]
pub struct Artifact {
    pub(super) code: Vec<u8>,
    pub(crate) launch: Vec<u8>,
    pub(crate) report: Report,
    pub(super) cached: bool,
}

impl Artifact {
    /// Takes code that was saved from [`Self::code`], or that another compiler made. `entry` names
    /// the kernel if there are several.
    ///
    /// Its structure and interface are checked. Its instructions are trusted as a library's are,
    /// and the driver's compiler may crash on nonsense.
    pub fn from_code(code: impl Into<Vec<u8>>, entry: Option<&str>) -> Result<Self> {
        let code = code.into();
        let format = Format::detect(&code).ok_or(Error::UnknownFormat)?;
        let report = Report::new(format, &code, backend::analyse(format, &code, entry)?);
        Ok(Self { code, launch: Vec::new(), report, cached: false })
    }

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
