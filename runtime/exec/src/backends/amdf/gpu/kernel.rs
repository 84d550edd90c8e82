//! Code objects in a GPU's memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::packet::{Packet, Shape};
use super::ring::max_private_bytes;
use crate::backends::amdf::instance::Device;
use crate::backends::amdf::memory::{Kind, Memory};
use crate::code::amd::arguments::{ArgumentKind, Hidden};
use crate::code::amd::hsaco::{self, Hsaco};
use crate::error::Result;
use crate::limits::within;
use crate::traits::{self, DynamicShared};

/// How many times code has been loaded in this process. New code may lie where old code lay, so a
/// queue that sees this change empties the instruction caches before it runs anything more.
pub static CODE_LOADS: AtomicU64 = AtomicU64::new(0);

/// What a dispatch needs of a kernel.
pub struct Entry {
    pub packet: Packet,
    pub kernarg_bytes: u64,
    pub kernarg_align: u64,
    pub private_bytes: u32,
    lds_bytes: u32,
    /// The offset and size of each of the caller's arguments, without padding and with it.
    arguments: [Box<[(u32, u32)]>; 2],
    /// The fields that hrx fills in.
    hidden: Box<[(u32, u32, Hidden)]>,
}

impl Entry {
    /// `kernel` is part of the image in `code`.
    pub fn new(kernel: &hsaco::Kernel, code: &Memory) -> Self {
        let (mut bare, mut padded, mut hidden) = (Vec::new(), Vec::new(), Vec::new());
        for argument in &kernel.arguments {
            let field = (argument.offset, argument.size);
            match argument.kind {
                ArgumentKind::Hidden(kind) => hidden.push((field.0, field.1, kind)),
                ArgumentKind::Padding => {
                    padded.push(field);
                    hidden.push((field.0, field.1, Hidden::Zero));
                }
                ArgumentKind::Value | ArgumentKind::Buffer { .. } => {
                    bare.push(field);
                    padded.push(field);
                }
            }
        }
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
            lds_bytes: kernel.lds_bytes,
            arguments: [bare.into(), padded.into()],
            hidden: hidden.into(),
        }
    }

    /// The offset and size of each of `count` checked arguments.
    #[inline]
    pub fn arguments(&self, count: usize) -> &[(u32, u32)] {
        let [bare, padded] = &self.arguments;
        if count == bare.len() { bare } else { padded }
    }

    /// Writes the fields that follow from the launch.
    #[inline]
    pub fn write_hidden(&self, block: &mut [u8], shape: &Shape) {
        for &(offset, size, hidden) in &self.hidden {
            let value = u64::from(match hidden {
                Hidden::Groups(axis) => shape.groups[axis],
                Hidden::Workgroup(axis) => shape.workgroup[axis],
                Hidden::Dimensions => 3,
                Hidden::SharedBytes => shape.shared_bytes,
                Hidden::SharedPointer(_) => self.lds_bytes,
                Hidden::Zero => 0,
            })
            .to_le_bytes();
            let field = &mut block[offset as usize..][..size as usize];
            // The sizes are spelt out, so that each compiles to one store.
            match size {
                2 => field[..2].copy_from_slice(&value[..2]),
                4 => field[..4].copy_from_slice(&value[..4]),
                8 => field[..8].copy_from_slice(&value),
                _ => field.fill(0),
            }
        }
    }
}

pub struct Kernel {
    pub entry: Entry,
    dynamic_shared: DynamicShared,
    _code: Memory,
}

impl traits::Kernel for Kernel {
    fn dynamic_shared(&self) -> Option<DynamicShared> {
        Some(self.dynamic_shared)
    }
}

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
        let lds = u32::try_from(gpu.compute.local_data_share_byte_length).unwrap_or(u32::MAX);
        let dynamic_shared =
            DynamicShared { required: kernel.needs_dynamic_lds, max_bytes: lds - kernel.lds_bytes };
        Ok(Self { entry: Entry::new(kernel, &code), dynamic_shared, _code: code })
    }
}

pub fn load_code(device: &Arc<Device>, image: &Hsaco) -> Result<Memory> {
    let code = Memory::new(&[device], Kind::Code, image.loaded_bytes, hsaco::ALIGNMENT)?;
    // SAFETY: the memory is new.
    unsafe { code.modify(0, image.loaded_bytes, |bytes| image.load(bytes, code.address()))?? };
    CODE_LOADS.fetch_add(1, Ordering::Release);
    Ok(code)
}
