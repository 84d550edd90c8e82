//! A hardware queue: its ring of packets, its doorbell and its scratch.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use super::packet::Packet;
use crate::backends::amdf::abi;
use crate::backends::amdf::api::{Handle, describe, leak_on_failure};
use crate::backends::amdf::instance::{Device, Gpu};
use crate::backends::amdf::memory::Memory;
use crate::error::{Error, Result};

/// Room for four full batches. libamdf's default holds 64 packets, so most submissions would wait.
const RING_BYTES: u64 = 64 << 10;
/// The most scratch that one queue may have. Its descriptor holds the size in 32 bits.
const MAX_SCRATCH_BYTES: u64 = u32::MAX as u64;
/// The most that a wave's scratch register can describe, for each work-item.
const MAX_PRIVATE_BYTES: u64 = (128 << 10) - 16;
const TEARDOWN_NANOSECONDS: u64 = 5_000_000_000;

/// How many waves can hold scratch at once. Firmware counts as if no compute unit were disabled.
fn scratch_slots(gpu: &Gpu) -> u32 {
    let engines = (gpu.topology.xcc_count * gpu.topology.shader_engine_count_per_xcc).max(1);
    gpu.compute.compute_unit_count.next_multiple_of(engines)
        * gpu.compute.maximum_scratch_wave_count_per_compute_unit
}

/// The most scratch that a kernel may need for each work-item.
pub fn max_private_bytes(gpu: &Gpu) -> u32 {
    let each = MAX_SCRATCH_BYTES.checked_div(u64::from(scratch_slots(gpu)) * 64).unwrap_or(0);
    (each.min(MAX_PRIVATE_BYTES) / 16 * 16) as u32
}

pub struct Ring {
    raw: Handle<abi::UserQueue>,
    mapping: Handle<abi::UserQueueMapping>,
    slots: Handle<Packet>,
    capacity: u64,
    read_index: Handle<u64>,
    write_index: Handle<u64>,
    doorbell: Handle<u64>,
    /// Scratch for each work-item. It is fixed for the life of the queue.
    pub private_bytes: u32,
    scratch: Option<Arc<Memory>>,
    device: Arc<Device>,
}

/// The one writer of a ring.
pub struct Producer {
    pub ring: Arc<Ring>,
    written: u64,
    /// The first index for which there was no room when the read index was last looked at.
    limit: u64,
}

impl Ring {
    pub fn create(device: &Arc<Device>, private_bytes: u32) -> Result<Producer> {
        let (core, gpu) = (device.core(), &device.engine.gpu);
        let mut info = abi::GpuUserQueueCreateInfo {
            queue_family_ordinal: device.engine.family,
            priority: abi::QUEUE_PRIORITY_NORMAL,
            producer_mode: abi::QUEUE_PRODUCER_MODE_SINGLE,
            flags: if gpu.timestamps { abi::GPU_USER_QUEUE_FLAG_DISPATCH_TIMESTAMPS } else { 0 },
            required_capabilities: abi::USER_QUEUE_CAPABILITY_HOST_PRODUCER,
            ring_byte_length: RING_BYTES.max(gpu.ring_bytes[0]).min(gpu.ring_bytes[1]),
            ..Default::default()
        };
        let mut scratch = None;
        if private_bytes > 0 {
            let slots = scratch_slots(gpu);
            let bytes = (u64::from(private_bytes) * 64).next_multiple_of(1024) * u64::from(slots);
            let memory = scratch.insert(Arc::new(super::device_memory(device, bytes, 4096)?));
            info.scratch = abi::GpuQueueScratch {
                memory: memory.raw.0,
                byte_length: bytes,
                maximum_private_segment_byte_length: private_bytes,
                maximum_wave_count: slots,
                ..Default::default()
            };
        }
        let mut ring = Self {
            // SAFETY: the device is a live GPU, and the ring keeps the scratch.
            raw: Handle(unsafe {
                output!(device.instance.tables.gpu, user_queue_create(device.raw.0, &info))?
            }),
            mapping: Handle(ptr::null_mut()),
            slots: Handle(ptr::null_mut()),
            capacity: 0,
            read_index: Handle(ptr::null_mut()),
            write_index: Handle(ptr::null_mut()),
            doorbell: Handle(ptr::null_mut()),
            private_bytes,
            scratch,
            device: device.clone(),
        };
        // SAFETY: the queue is live. A null device asks for the host's mapping.
        ring.mapping =
            Handle(unsafe { output!(core, user_queue_map(ring.raw.0, ptr::null_mut()))? });
        // SAFETY: the mapping is live.
        let info = unsafe { output!(core, user_queue_mapping_query_info(ring.mapping.0))? };
        let registers = [info.read_index_address, info.write_index_address, info.doorbell_address];
        let is_aql = info.command_type == abi::QUEUE_COMMAND_TYPE_GPU_AQL
            && (info.index_bits, info.doorbell_bits) == (64, 64)
            && info.ring_byte_length.is_power_of_two()
            && info.ring_byte_length >= 128
            && info.ring_address != 0
            && info.ring_address.is_multiple_of(64)
            && registers.iter().all(|address| *address != 0 && address.is_multiple_of(8));
        if !is_aql {
            return Err(Error::Driver {
                call: "user_queue_map",
                status: "a ring that is not in AQL's form".into(),
            });
        }
        [ring.read_index, ring.write_index, ring.doorbell] =
            registers.map(|at| Handle(ptr::with_exposed_provenance_mut(at as usize)));
        ring.slots = Handle(ptr::with_exposed_provenance_mut(info.ring_address as usize));
        ring.capacity = info.ring_byte_length / 64;
        Ok(Producer { written: 0, limit: ring.capacity, ring: Arc::new(ring) })
    }

    /// Fails if the queue has faulted. This may be a system call.
    pub fn check(&self) -> Result<()> {
        // SAFETY: the queue is live.
        let status = unsafe { output!(self.device.core(), user_queue_query_status(self.raw.0))? };
        if status.terminal_status == abi::STATUS_CODE_DEVICE_LOST {
            self.device.mark_lost();
        }
        match status.state {
            abi::QUEUE_STATE_ACTIVE => Ok(()),
            _ => Err(Error::DeviceLost {
                cause: format!("a GPU queue stopped with {}", describe(status.terminal_status)),
            }),
        }
    }

    #[inline]
    fn index<'a>(&'a self, register: &Handle<u64>) -> &'a AtomicU64 {
        // SAFETY: `create` checked the address, and the mapping lives as long as `self`.
        unsafe { AtomicU64::from_ptr(register.0) }
    }
}

impl Producer {
    /// How many packets fit now. A free slot says nothing of whether its packet has finished.
    #[inline]
    pub fn room(&mut self, wanted: usize) -> usize {
        if self.limit < self.written + wanted as u64 {
            self.limit =
                self.ring.index(&self.ring.read_index).load(Ordering::Acquire) + self.ring.capacity;
        }
        wanted.min(self.limit.saturating_sub(self.written) as usize)
    }

    /// Sets aside the next `count` places, and returns the writer that is to fill them. This one
    /// must not be used until that has.
    pub fn delegate(&mut self, count: usize) -> Self {
        let first = self.written;
        self.written += count as u64;
        Self { ring: self.ring.clone(), written: first, limit: self.limit }
    }

    /// Writes as many packets as fit, rings the doorbell once, and returns the rest.
    #[inline]
    pub fn publish<'a>(&mut self, packets: &'a [Packet]) -> &'a [Packet] {
        let (now, rest) = packets.split_at(self.room(packets.len()));
        if now.is_empty() {
            return rest;
        }
        let (ring, first) = (&*self.ring, self.written);
        let (slots, mask) = (ring.slots.0, ring.capacity - 1);
        self.written += now.len() as u64;
        ring.index(&ring.write_index).store(self.written, Ordering::Release);
        // The ring may wrap, so the packets go in two runs.
        let start = (first & mask) as usize;
        let (before, after) = now.split_at(now.len().min(ring.capacity as usize - start));
        for (start, packets) in [(start, before), (0, after)] {
            for (index, packet) in (start..).zip(packets) {
                // SAFETY: the slot is in the ring and free. The device ignores it until its header,
                // which is written last, is valid.
                unsafe {
                    let slot = slots.add(index).cast::<u32>();
                    slot.add(1).copy_from_nonoverlapping(packet.0[1..].as_ptr(), 15);
                    AtomicU32::from_ptr(slot).store(packet.0[0], Ordering::Release);
                }
            }
        }
        store_fence();
        // SAFETY: the doorbell is mapped. It takes the last packet's index, and is never read.
        unsafe { ring.doorbell.0.write_volatile(self.written - 1) };
        rest
    }
}

/// Orders earlier stores, write-combined ones too, before a store to a device.
#[inline]
fn store_fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::sync::atomic::fence(Ordering::SeqCst);
}

/// A ring is dropped only once its work has finished. Even so, the device may not yet have moved
/// the read index, and libamdf refuses to destroy the queue until it has.
impl Drop for Ring {
    fn drop(&mut self) {
        let (core, raw) = (self.device.core(), self.raw.0);
        let written = if self.capacity == 0 {
            0
        } else {
            self.index(&self.write_index).load(Ordering::Relaxed)
        };
        let mut status = 0;
        // SAFETY: the handles are live, nothing else has them, and each step waits for the last.
        unsafe {
            if written > 0 {
                status =
                    status!(core, user_queue_wait_consumed(raw, written, TEARDOWN_NANOSECONDS, 0));
            }
            if status == 0 && !self.mapping.0.is_null() {
                status = status!(core, user_queue_mapping_destroy(self.mapping.0));
            }
            if status == 0 {
                status = status!(core, user_queue_destroy(raw));
            }
        }
        leak_on_failure(status, &self.device);
        leak_on_failure(status, &self.scratch);
    }
}
