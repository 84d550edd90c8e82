//! A buffer with memory of its own.

use std::ptr;
use std::sync::Arc;

use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Flags};

use super::Checked;
use super::device::Gpu;
use crate::exec::backend::{self, Placement};
use crate::exec::{Error, Result};

pub(super) struct Memory {
    pub gpu: Arc<Gpu>,
    pub buffer: vk::Buffer,
    /// Zero for staging, and on a device without addresses.
    pub address: u64,
    pub placement: Placement,
    memory: vk::DeviceMemory,
    /// Null unless this is staging.
    mapped: *mut u8,
    bytes: u64,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Memory {}
// SAFETY: the layer above gives each range of staging to one writer at a time.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn new(gpu: &Arc<Gpu>, bytes: u64, placement: Placement) -> Result<Self> {
        let staging = matches!(placement, Placement::Upload | Placement::Readback);
        let addressed = !staging && gpu.has_addresses;
        let mut usage = Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        if !staging {
            usage |= Usage::STORAGE_BUFFER | Usage::UNIFORM_BUFFER;
        }
        if addressed {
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
            memory: vk::DeviceMemory::null(),
            mapped: ptr::null_mut(),
            bytes,
        };
        // SAFETY: the buffer is new and this device's.
        let needs = unsafe { raw.get_buffer_memory_requirements(buffer) };
        let mut flags =
            vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let mut info = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(memory_type(gpu, &needs, placement)?);
        if addressed {
            info = info.push_next(&mut flags);
        }
        // SAFETY: the memory is of a type and size that the buffer asked for, only host-visible
        // memory is mapped, and only a buffer made with an address is asked for it.
        unsafe {
            this.memory = raw.allocate_memory(&info, None).called("vkAllocateMemory")?;
            raw.bind_buffer_memory(buffer, this.memory, 0).called("vkBindBufferMemory")?;
            if staging {
                this.mapped = raw
                    .map_memory(this.memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty())
                    .called("vkMapMemory")?
                    .cast();
            }
            if addressed {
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

/// The best memory type. Staging is coherent, so it needs no cache control.
fn memory_type(gpu: &Gpu, needs: &vk::MemoryRequirements, placement: Placement) -> Result<u32> {
    let host = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
    let (required, wanted, unwanted) = match placement {
        Placement::Device | Placement::Shared => {
            (Flags::empty(), Flags::DEVICE_LOCAL, Flags::HOST_VISIBLE)
        }
        Placement::Upload | Placement::Readback => (host, Flags::HOST_CACHED, Flags::DEVICE_LOCAL),
    };
    let memory = &gpu.adapter.memory;
    let plain = host | Flags::DEVICE_LOCAL | Flags::HOST_CACHED;
    (0u32..)
        .zip(memory.memory_types_as_slice())
        .filter(|(index, kind)| {
            needs.memory_type_bits >> index & 1 == 1
                && memory.memory_heaps[kind.heap_index as usize].size >= needs.size
        })
        .map(|(index, kind)| (index, kind.property_flags))
        .filter(|(_, flags)| flags.contains(required) && plain.contains(*flags))
        .min_by_key(|(_, flags)| (!flags.contains(wanted), flags.intersects(unwanted)))
        .map(|(index, _)| index)
        .ok_or(Error::OutOfMemory { call: "the search for a memory heap" })
}

impl backend::Memory for Memory {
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
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: no pending work uses it. Freeing unmaps, and takes a null handle.
        unsafe {
            self.gpu.raw.destroy_buffer(self.buffer, None);
            self.gpu.raw.free_memory(self.memory, None);
        }
    }
}
