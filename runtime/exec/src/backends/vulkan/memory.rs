//! A buffer, and its share of a block of memory.

use std::sync::Arc;
use std::{ptr, slice};

use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Flags};
use hrx_install::sync::lock;

use super::Checked;
use super::gpu::Gpu;
use super::heap::{Kind, Share};
use crate::error::{Error, Result};
use crate::memory::allocation::Produce;
use crate::traits::{self, Placement};

/// Buffers that share a block start on separate cache lines.
const LINE: u64 = 256;
/// What the host can use with no cache control.
const HOST: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());

pub(super) struct Memory {
    pub gpu: Arc<Gpu>,
    pub buffer: vk::Buffer,
    /// Zero for staging, and on a device without addresses.
    pub address: u64,
    pub placement: Placement,
    /// Absent only while this is made and dropped.
    share: Option<Share>,
    /// Null unless this is staging or the device's memory is unified.
    mapped: *mut u8,
    bytes: u64,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Memory {}
// SAFETY: the layer above gives each mapped range to one writer at a time.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn new(gpu: &Arc<Gpu>, bytes: u64, placement: Placement) -> Result<Self> {
        let staging = matches!(placement, Placement::Upload | Placement::Readback);
        let is_addressed = !staging && gpu.has_addresses;
        let mut usage = Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        if !staging {
            usage |= Usage::STORAGE_BUFFER | Usage::UNIFORM_BUFFER;
        }
        if is_addressed {
            usage |= Usage::SHADER_DEVICE_ADDRESS;
        }
        let raw = &gpu.raw;
        // SAFETY: the size is not zero and is within the device's limit.
        let buffer = unsafe {
            raw.create_buffer(&vk::BufferCreateInfo::default().size(bytes).usage(usage), None)
        }
        .called("vkCreateBuffer")?;
        let mut this = Self {
            gpu: gpu.clone(),
            buffer,
            address: 0,
            placement,
            share: None,
            mapped: ptr::null_mut(),
            bytes,
        };
        // SAFETY: the buffer is new and this device's.
        let needs = unsafe { raw.get_buffer_memory_requirements(buffer) };
        let (memory_type, is_mapped) = memory_type(gpu, &needs, placement)?;
        let kind =
            Kind { memory_type, alignment: needs.alignment.max(LINE), is_addressed, is_mapped };
        let share = this.share.insert(lock(&gpu.heaps).take(raw, kind, needs.size)?);
        this.mapped = share.mapped;
        // SAFETY: the share is of a type, size and alignment that the buffer asked for, and only a
        // buffer made with an address is asked for it.
        unsafe {
            raw.bind_buffer_memory(buffer, share.memory, share.offset())
                .called("vkBindBufferMemory")?;
            if is_addressed {
                this.address = raw.get_buffer_device_address(
                    &vk::BufferDeviceAddressInfo::default().buffer(buffer),
                );
            }
        }
        Ok(this)
    }

    /// The host's address of a range, which must lie in the mapping.
    fn host(&self, offset: u64, bytes: usize) -> *mut u8 {
        assert!(
            !self.mapped.is_null() && offset <= self.bytes && bytes as u64 <= self.bytes - offset
        );
        self.mapped.wrapping_add(offset as usize)
    }
}

/// The best memory type, and whether to map it.
fn memory_type(
    gpu: &Gpu,
    needs: &vk::MemoryRequirements,
    placement: Placement,
) -> Result<(u32, bool)> {
    let staging = matches!(placement, Placement::Upload | Placement::Readback);
    let (required, wanted, unwanted) = match staging {
        true => (HOST, Flags::HOST_CACHED, Flags::DEVICE_LOCAL),
        false => (Flags::empty(), Flags::DEVICE_LOCAL, Flags::HOST_VISIBLE),
    };
    let memory = &gpu.adapter.memory;
    let plain = HOST | Flags::DEVICE_LOCAL | Flags::HOST_CACHED;
    let mut usable = (0u32..).zip(memory.memory_types_as_slice()).filter(|(index, kind)| {
        needs.memory_type_bits >> index & 1 == 1
            && memory.memory_heaps[kind.heap_index as usize].size >= needs.size
            && kind.property_flags.contains(required)
            && plain.contains(kind.property_flags)
    });
    let rank = |flags: Flags| (!flags.contains(wanted), flags.intersects(unwanted));
    let (index, best) = (usable.clone().min_by_key(|(_, kind)| rank(kind.property_flags)))
        .ok_or(Error::OutOfMemory { call: "the search for a memory heap" })?;
    if staging || !gpu.policy.is_unified {
        return Ok((index, staging));
    }
    // The same memory, where the host can see it. Another heap might be a small window onto it.
    let visible = usable.find(|(_, kind)| {
        kind.heap_index == best.heap_index
            && kind.property_flags.contains(best.property_flags | HOST)
    });
    Ok(visible.map_or((index, false), |(index, _)| (index, true)))
}

impl traits::Memory for Memory {
    fn write(&self, offset: u64, bytes: &[u8]) {
        // SAFETY: the range is mapped, and neither the device nor another thread is using it.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.host(offset, bytes.len()), bytes.len())
        }
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) {
        // SAFETY: the range is mapped, and the device has finished writing it.
        unsafe {
            ptr::copy_nonoverlapping(
                self.host(offset, bytes.len()),
                bytes.as_mut_ptr(),
                bytes.len(),
            )
        }
    }

    fn write_with(&self, offset: u64, bytes: usize, produce: Produce<'_>) -> Result<()> {
        // SAFETY: the range is mapped, any bytes are valid, and nothing else is using them.
        produce(unsafe { slice::from_raw_parts_mut(self.host(offset, bytes), bytes) })
    }

    fn is_unified(&self) -> bool {
        !self.mapped.is_null()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: no pending work uses it, and the share is this device's.
        unsafe {
            self.gpu.raw.destroy_buffer(self.buffer, None);
            if let Some(share) = self.share.take() {
                lock(&self.gpu.heaps).give(&self.gpu.raw, share);
            }
        }
    }
}
