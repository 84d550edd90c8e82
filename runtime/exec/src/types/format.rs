//! The forms of compiled code.

use std::fmt;

use serde::{Deserialize, Serialize};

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
    pub fn detect(code: &[u8]) -> Option<Self> {
        match code {
            [0x03, 0x02, 0x23, 0x07, ..] => Some(Self::Spirv),
            [0x7f, b'E', b'L', b'F', 1, ..] => Some(Self::Xdna),
            [0x7f, b'E', b'L', b'F', ..] => Some(Self::Hsaco),
            // Clang's offload bundles, which hold a code object for each of several GPUs.
            _ if code.starts_with(b"__CLANG_OFFLOAD_BUNDLE__") => Some(Self::Hsaco),
            [b'C', b'C', b'O', b'B', _, 0, ..] => Some(Self::Hsaco),
            _ => None,
        }
    }

    /// The usual ending of its files' names, without the dot.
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
