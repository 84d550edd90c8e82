//! The device back ends, and which one serves each ABI.

#[cfg(feature = "amd")]
pub mod amdf;
#[cfg(feature = "vulkan")]
mod vulkan;

use std::sync::{Arc, Once};

use hrx_install::Library;

use crate::error::{Error, Result};
use crate::traits::Driver;

/// Starts the back end for a device library.
pub(crate) fn driver(library: &Library) -> Result<Arc<dyn Driver>> {
    count_forks();
    match library.abi().unwrap_or_default() {
        #[cfg(feature = "vulkan")]
        "vulkan-1" => vulkan::start(library),
        #[cfg(feature = "amd")]
        "amdf-10" => Ok(Arc::new(amdf::Driver::start(library)?)),
        abi => Err(Error::UnknownAbi { role: "device", abi: abi.to_owned() }),
    }
}

/// Has the C library report each fork, which is cheaper than asking for the process's id.
#[allow(unsafe_code)]
fn count_forks() {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> std::ffi::c_int;
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handler only adds to an atomic, which is allowed in the child of any process.
        let error = unsafe { pthread_atfork(None, None, Some(crate::process::note_fork)) };
        if error != 0 {
            log::debug!("forks will go unnoticed: pthread_atfork gave {error}");
        }
    });
}

/// Whether hrx enables the feature with this name on a device that has it.
pub(crate) fn can_enable(feature: &str) -> bool {
    match feature {
        #[cfg(feature = "vulkan")]
        _ if vulkan::is_known(feature) => true,
        _ => false,
    }
}
