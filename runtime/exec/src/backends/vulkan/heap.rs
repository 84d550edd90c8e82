//! Blocks of device memory that buffers share, since some drivers allow only 4096 allocations.

use std::collections::HashMap;
use std::ptr;

use ash::vk;

use super::Checked;
use super::free_space::{FreeSpace, Place};
use crate::error::{Error, Result};

/// A new block is as large as all the earlier ones together, within these bounds.
const SMALLEST_BLOCK: u64 = 4 << 20;
const LARGEST_BLOCK: u64 = 256 << 20;
/// A buffer of this size gets a block of its own. 4096 of them are 256 GiB.
const DEDICATED: u64 = 64 << 20;

/// What buffers must agree on to share a block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    pub memory_type: u32,
    /// Every range starts at a multiple of this, and is a multiple of it long.
    pub alignment: u64,
    pub is_addressed: bool,
    pub is_mapped: bool,
}

/// A buffer's part of a block.
pub(super) struct Share {
    pub memory: vk::DeviceMemory,
    /// Its first byte, or null if the block is not mapped.
    pub mapped: *mut u8,
    kind: Kind,
    place: Place,
    bytes: u64,
}

impl Share {
    pub fn offset(&self) -> u64 {
        self.place.1
    }
}

struct Block {
    memory: vk::DeviceMemory,
    mapped: *mut u8,
    bytes: u64,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Block {}

#[derive(Default)]
struct Heap {
    blocks: HashMap<u64, Block>,
    next_block: u64,
    bytes: u64,
    free: FreeSpace,
}

/// A device's blocks. Each is freed with the last buffer in it.
#[derive(Default)]
pub(super) struct Heaps(HashMap<Kind, Heap>);

impl Heaps {
    /// `device` is the same in every call, and has the kind's memory type.
    pub fn take(&mut self, device: &ash::Device, kind: Kind, bytes: u64) -> Result<Share> {
        let (heap, bytes) =
            (self.0.entry(kind).or_default(), bytes.next_multiple_of(kind.alignment));
        let place = match heap.free.take(bytes) {
            Some(place) => place,
            None => heap.grow(device, kind, bytes)?,
        };
        let Block { memory, mapped, .. } = heap.blocks[&place.0];
        let mapped = if kind.is_mapped { mapped.wrapping_add(place.1 as usize) } else { mapped };
        Ok(Share { memory, mapped, kind, place, bytes })
    }

    /// # Safety
    ///
    /// The share came from [`Self::take`] with this device, and nothing uses it any more.
    pub unsafe fn give(&mut self, device: &ash::Device, Share { kind, place, bytes, .. }: Share) {
        let heap = self.0.entry(kind).or_default();
        let Block { memory, bytes: whole, .. } = heap.blocks[&place.0];
        if heap.free.give(place, bytes) == whole {
            heap.free.remove((place.0, 0));
            heap.blocks.remove(&place.0);
            heap.bytes -= whole;
            // SAFETY: every share of it has been given back. Freeing unmaps.
            unsafe { device.free_memory(memory, None) };
        }
    }
}

impl Heap {
    /// Adds a block, and takes its first `bytes`.
    fn grow(&mut self, device: &ash::Device, kind: Kind, bytes: u64) -> Result<Place> {
        let shared =
            self.bytes.clamp(SMALLEST_BLOCK, LARGEST_BLOCK).next_multiple_of(kind.alignment);
        let size = if bytes < DEDICATED { shared.max(bytes) } else { bytes };
        let block = match Block::new(device, kind, size) {
            Err(Error::OutOfMemory { .. }) if size > bytes => {
                log::debug!("no room for a block of {size} bytes; asking for only {bytes}");
                Block::new(device, kind, bytes)
            }
            other => other,
        }?;
        let number = self.next_block;
        self.next_block += 1;
        self.bytes += block.bytes;
        if block.bytes > bytes {
            self.free.give((number, bytes), block.bytes - bytes);
        }
        self.blocks.insert(number, block);
        Ok((number, 0))
    }
}

impl Block {
    fn new(device: &ash::Device, kind: Kind, bytes: u64) -> Result<Self> {
        let mut flags =
            vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let mut info = vk::MemoryAllocateInfo::default()
            .allocation_size(bytes)
            .memory_type_index(kind.memory_type);
        if kind.is_addressed {
            info = info.push_next(&mut flags);
        }
        // SAFETY: the device has this type, and has addresses if they are asked for.
        let memory = unsafe { device.allocate_memory(&info, None) }.called("vkAllocateMemory")?;
        if !kind.is_mapped {
            return Ok(Self { memory, mapped: ptr::null_mut(), bytes });
        }
        // SAFETY: only a host-visible type is mapped, and nothing else has the new memory.
        let mapped = unsafe {
            let mapped = device.map_memory(memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty());
            mapped.inspect_err(|_| device.free_memory(memory, None))
        };
        Ok(Self { memory, mapped: mapped.called("vkMapMemory")?.cast(), bytes })
    }
}
