//! The compilers, and which one serves each ABI.

#[cfg(feature = "vulkan")]
mod glslang;
#[cfg(feature = "amd")]
pub mod loom;

use hrx_install::Library;

use crate::error::{Error, Result};
use crate::traits::Compiler;

/// Binds to a compiler library.
pub(crate) fn compiler(library: &Library) -> Result<Box<dyn Compiler>> {
    match library.abi().unwrap_or_default() {
        #[cfg(feature = "vulkan")]
        "glslang-15" => Ok(Box::new(glslang::Glslang::bind(library)?)),
        #[cfg(feature = "amd")]
        "loomc" => Ok(Box::new(loom::Loom::bind(library)?)),
        abi => Err(Error::UnknownAbi { role: "compiler", abi: abi.to_owned() }),
    }
}
