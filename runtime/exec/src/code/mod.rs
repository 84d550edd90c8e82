//! Readers of compiled code. They take it as untrusted, and touch no device.

#[cfg(feature = "amd")]
pub mod amd;
#[cfg(feature = "amd")]
pub(crate) mod encoding;
pub(crate) mod mix;
#[cfg(feature = "vulkan")]
pub(crate) mod spirv;

use crate::artifact::{Analysis, Artifact};
use crate::error::{Error, Result};
use crate::types::format::Format;
use crate::types::layout::Layout;

/// Checks code that came from elsewhere and reads its interface, with no device. `entry` names
/// the kernel where the code has several.
pub(crate) fn analyse(format: Format, code: &[u8], entry: Option<&str>) -> Result<Analysis> {
    match format {
        #[cfg(feature = "vulkan")]
        Format::Spirv => Ok(spirv::Module::parse(code)?.reflect(entry)?.analysis),
        #[cfg(feature = "amd")]
        Format::Hsaco | Format::Xdna => amd::analysis::analyse(format, code, entry),
        #[allow(unreachable_patterns, reason = "a build may have every back end")]
        format => Err(Error::Unsupported {
            what: format!("{format} code"),
            by: "this build of hrx".into(),
        }),
    }
}

/// `code` with these specialisation constants set.
#[cfg_attr(not(feature = "vulkan"), allow(unused_variables, reason = "only SPIR-V has them"))]
pub(crate) fn specialise(
    format: Format,
    code: &[u8],
    constants: &[(String, String)],
) -> Result<Vec<u8>> {
    match format {
        #[cfg(feature = "vulkan")]
        Format::Spirv => {
            let mut module = spirv::Module::parse(code)?;
            module.specialise(constants)?;
            Ok(module.to_bytes())
        }
        format => Err(Error::Unsupported {
            what: "setting specialisation constants".into(),
            by: format!("{format} code"),
        }),
    }
}

/// For each of a kernel's parameters, how its buffer is laid out, where the code says so.
pub fn buffer_layouts(artifact: &Artifact) -> Result<Vec<Option<Layout>>> {
    let signature = &artifact.report().signature;
    match artifact.format() {
        #[cfg(feature = "vulkan")]
        Format::Spirv => spirv::Module::parse(artifact.code())?.buffer_layouts(&signature.entry),
        _ => Ok(vec![None; signature.parameters.len()]),
    }
}
