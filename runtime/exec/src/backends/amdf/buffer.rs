//! The memory behind buffers and staging, and the record of a device's loss.

use std::sync::{Arc, OnceLock};

use super::instance::first_line;
use super::memory::Memory;
use crate::error::{Error, Result};
use crate::memory::allocation::Produce;
use crate::traits;

/// Why a device stopped working. Once set, it stays.
#[derive(Default)]
pub struct Loss(OnceLock<String>);

impl Loss {
    pub fn record(&self, error: &Error) {
        self.0.get_or_init(|| match error {
            Error::DeviceLost { cause } => cause.clone(),
            other => first_line(other),
        });
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |cause| Err(Error::DeviceLost { cause: cause.clone() }))
    }
}

pub struct Buffer {
    pub memory: Arc<Memory>,
    /// Where the device's GPU sees it.
    pub gpu_address: u64,
    /// Where its NPU sees it, if that can.
    pub npu_address: Option<u64>,
    /// Whether a GPU's kernels use it and the host has it mapped, as on an integrated GPU.
    pub is_unified: bool,
}

/// Staging is coherent, or else no device ever touches it, so it needs no cache control.
impl traits::Memory for Buffer {
    fn address(&self) -> u64 {
        self.gpu_address
    }

    fn write(&self, offset: u64, bytes: &[u8]) {
        let to = self.memory.host(offset, bytes.len() as u64);
        // SAFETY: the range is mapped, and the layer above lets nothing else use it meanwhile.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    fn is_unified(&self) -> bool {
        self.is_unified
    }

    fn write_with(&self, offset: u64, bytes: usize, produce: Produce<'_>) -> Result<()> {
        if self.is_unified {
            // SAFETY: the layer above writes in place only to a buffer that it has just made.
            return unsafe { self.memory.modify(offset, bytes as u64, produce) }?;
        }
        let to = self.memory.host(offset, bytes as u64);
        // SAFETY: as for `write`.
        produce(unsafe { std::slice::from_raw_parts_mut(to, bytes) })
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) {
        let from = self.memory.host(offset, bytes.len() as u64);
        // SAFETY: as for `write`.
        unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
    }
}
