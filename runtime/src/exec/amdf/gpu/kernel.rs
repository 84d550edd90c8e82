//! Code objects in a GPU's memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::super::image::hsaco::{self, Hsaco};
use super::super::instance::Device;
use super::super::memory::{Kind, Memory};
use super::packet::Packet;
use super::ring::max_private_bytes;
use crate::exec::kernel::within;
use crate::exec::{Result, backend};

/// How many times code has been loaded in this process. New code may lie where old code lay, so a
/// queue that sees this change empties the instruction caches before it runs anything more.
pub static CODE_LOADS: AtomicU64 = AtomicU64::new(0);

/// What a dispatch needs of a kernel.
pub struct Entry {
    pub packet: Packet,
    pub kernarg_bytes: u64,
    pub kernarg_align: u64,
    pub private_bytes: u32,
    /// The offset and size of each argument.
    pub arguments: Box<[(u32, u32)]>,
}

impl Entry {
    /// `kernel` is part of the image in `code`.
    pub fn new(kernel: &hsaco::Kernel, code: &Memory) -> Self {
        Self {
            packet: Packet::kernel(
                code.address() + kernel.descriptor,
                kernel.private_bytes,
                kernel.lds_bytes,
            ),
            // Scalar loads come in groups, which can reach past the last argument.
            kernarg_bytes: u64::from(kernel.kernarg_bytes.max(1).next_multiple_of(64)),
            kernarg_align: kernel.kernarg_align.max(64).into(),
            private_bytes: kernel.private_bytes,
            arguments: kernel
                .arguments
                .iter()
                .map(|argument| (argument.offset, argument.size))
                .collect(),
        }
    }
}

pub struct Kernel {
    pub entry: Entry,
    _code: Memory,
}

impl backend::Kernel for Kernel {}

impl Kernel {
    pub fn load(device: &Arc<Device>, image: &Hsaco) -> Result<Self> {
        let (kernel, gpu) = (&image.kernel, &device.engine.gpu);
        within(
            "the kernel's LDS in bytes",
            kernel.lds_bytes,
            gpu.compute.local_data_share_byte_length,
        )?;
        within(
            "the kernel's scratch in bytes for each thread",
            kernel.private_bytes,
            max_private_bytes(gpu),
        )?;
        let code = load_code(device, image)?;
        Ok(Self { entry: Entry::new(kernel, &code), _code: code })
    }
}

pub fn load_code(device: &Arc<Device>, image: &Hsaco) -> Result<Memory> {
    let code = Memory::new(&[device], Kind::Code, image.loaded_bytes, hsaco::ALIGNMENT)?;
    // SAFETY: the memory is new.
    unsafe { code.modify(0, image.loaded_bytes, |bytes| image.load(bytes, code.address()))?? };
    CODE_LOADS.fetch_add(1, Ordering::Release);
    Ok(code)
}
