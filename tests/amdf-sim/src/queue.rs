//! User queues: a ring, two indices, a doorbell, and a thread that watches the doorbell.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::abi::*;
use crate::discovery::{self, Model, QUEUE_COMMAND_TYPE_GPU_PM4, QUEUE_COMMAND_TYPE_GPU_SDMA};
use crate::space::Pages;
use crate::world::{self, Outcome, World, call, fill, get, put};
use crate::{aql, control, sdma};

pub const MAX_RING_BYTES: u64 = 1 << 20;
const DEFAULT_RING_BYTES: u64 = 4096;
pub const CLOCK_HZ: u64 = 100_000_000;
const QUEUE_STATE_FAILED: u32 = 2;
/// The doorbell's value until it is first rung.
const SILENT: u64 = u64::MAX;

#[repr(align(128))]
pub struct Register(pub AtomicU64);

pub struct Queue {
    pub device_id: usize,
    pub device: Arc<discovery::Device>,
    command_type: u32,
    ring: Pages,
    pub ring_bytes: u64,
    pub read: Register,
    pub write: Register,
    doorbell: Register,
    pub private_bytes: u32,
    pub timestamps: bool,
    pub drain: bool,
    /// AQL packets that have left the ring and not yet finished.
    pub running: Mutex<Vec<aql::Packet>>,
    pub failure: AtomicU64,
    stop: AtomicBool,
}

impl Queue {
    pub fn word(&self, index: u64) -> &AtomicU32 {
        // SAFETY: the offset is aligned and within the ring, which lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.ring.at((index * 4) & (self.ring_bytes - 1)).cast()) }
    }

    pub fn is_aql(&self) -> bool {
        self.command_type == QUEUE_COMMAND_TYPE_GPU_AQL
    }

    fn run(&self) -> Outcome {
        let mut last = SILENT;
        while !self.stop.load(Relaxed) {
            if self.device.faulted.load(Acquire) {
                return Err(STATUS_CODE_DEVICE_LOST.into());
            }
            let bell = self.doorbell.0.load(Acquire);
            ensure!(
                last == SILENT || bell >= last,
                "wrong doorbell: it went back from {last} to {bell}"
            );
            last = bell;
            let worked = match self.command_type {
                _ if bell == SILENT => false,
                QUEUE_COMMAND_TYPE_GPU_AQL if self.drain => aql::drain(self, bell)?,
                _ if control::flag("hold") => false,
                QUEUE_COMMAND_TYPE_GPU_AQL => aql::step(self, bell)?,
                QUEUE_COMMAND_TYPE_GPU_SDMA => sdma::step(self, bell)?,
                _ => return Err(misuse!("running a PM4 queue is not modelled")),
            };
            if !worked {
                if self.drain { std::thread::yield_now() } else { pause() }
            }
        }
        Ok(())
    }
}

pub fn pause() {
    std::thread::sleep(Duration::from_micros(100));
}

pub struct Owner {
    pub queue: Arc<Queue>,
    /// The handle of the scratch memory, or zero.
    pub scratch: usize,
    thread: JoinHandle<()>,
}

pub fn features(command_type: u32) -> u64 {
    const ACQUIRE_MEM_GCR: u64 = 1;
    match command_type {
        QUEUE_COMMAND_TYPE_GPU_PM4 => ACQUIRE_MEM_GCR,
        QUEUE_COMMAND_TYPE_GPU_AQL if !control::flag("no-timestamps") => {
            GPU_AQL_FORMAT_FEATURE_DISPATCH_TIMESTAMPS
        }
        _ => 0,
    }
}

pub fn install(api: &mut Api) {
    api.user_queue_map = Some(map);
    api.user_queue_mapping_query_info = Some(mapping_info);
    api.user_queue_mapping_destroy = Some(unmap);
    api.user_queue_query_status = Some(status);
    api.user_queue_wait_consumed = Some(wait_consumed);
    api.user_queue_destroy = Some(destroy);
}

fn check_scratch(world: &World, device: usize, model: Model, scratch: GpuQueueScratch) -> Outcome {
    let private = u64::from(scratch.maximum_private_segment_byte_length);
    if scratch.memory.is_null() {
        ensure!(
            private | scratch.byte_length | u64::from(scratch.maximum_wave_count) == 0,
            "scratch has no memory"
        );
        return Ok(());
    }
    let GpuEndpointInfo { compute, topology, .. } = model.gpu();
    let engines = topology.xcc_count * topology.shader_engine_count_per_xcc;
    let slots = compute.compute_unit_count.next_multiple_of(engines)
        * compute.maximum_scratch_wave_count_per_compute_unit;
    let needed = (private * 64).next_multiple_of(1024) * u64::from(slots);
    ensure!(
        needed / u64::from(topology.xcc_count) <= u32::MAX.into(),
        "wrong size: a queue's descriptor cannot hold {needed} bytes of scratch"
    );
    let memory = world.memories.get(scratch.memory as usize)?;
    let access = memory.accesses.get(scratch.access_ordinal as usize);
    ensure!(
        access.is_some_and(|a| a.device == device && a.permissions & 3 == 3),
        "the device cannot use the scratch memory"
    );
    ensure!(scratch.maximum_wave_count == slots, "wrong size: scratch needs {slots} slots");
    ensure!(
        needed <= scratch.byte_length && scratch.byte_offset + scratch.byte_length <= memory.len,
        "wrong size: scratch needs {needed} bytes"
    );
    ensure!(
        (memory.addresses(MEMORY_ADDRESS_GPU).start + scratch.byte_offset).is_multiple_of(4096),
        "scratch is misaligned"
    );
    Ok(())
}

pub extern "C" fn create(
    device: *mut Device,
    info: *const GpuUserQueueCreateInfo,
    out: *mut *mut UserQueue,
) -> Status {
    call("user_queue_create", |world| {
        let (info, device_id) = (get(info)?, device as usize);
        let device = world.devices.get(device_id)?.clone();
        let family = device.model.families().get(info.queue_family_ordinal as usize);
        let command_type = *family
            .filter(|_| device.model != Model::Npu)
            .ok_or_else(|| misuse!("no such family"))?;
        let ring_bytes =
            if info.ring_byte_length == 0 { DEFAULT_RING_BYTES } else { info.ring_byte_length };
        let timestamps = features(command_type) & GPU_AQL_FORMAT_FEATURE_DISPATCH_TIMESTAMPS != 0;
        ensure!(
            info.priority == QUEUE_PRIORITY_NORMAL,
            "priority {} is not offered",
            info.priority
        );
        ensure!(
            info.producer_mode == QUEUE_PRODUCER_MODE_SINGLE,
            "producer mode {} is not offered",
            info.producer_mode
        );
        ensure!(
            info.required_capabilities == USER_QUEUE_CAPABILITY_HOST_PRODUCER,
            "only a host producer is offered"
        );
        ensure!(info.flags <= u32::from(timestamps), "flags {:#x} are not offered", info.flags);
        ensure!(
            ring_bytes.is_power_of_two() && (4096..=MAX_RING_BYTES).contains(&ring_bytes),
            "wrong size: a ring of {ring_bytes}"
        );
        check_scratch(world, device_id, device.model, info.scratch)?;

        let queue = Arc::new(Queue {
            device_id,
            device,
            command_type,
            ring: Pages::new(ring_bytes),
            ring_bytes,
            read: Register(0.into()),
            write: Register(0.into()),
            doorbell: Register(SILENT.into()),
            private_bytes: info.scratch.maximum_private_segment_byte_length,
            timestamps: info.flags != 0,
            drain: control::flag("drain"),
            running: Mutex::default(),
            failure: 0.into(),
            stop: false.into(),
        });
        if queue.is_aql() {
            (0..ring_bytes / 64)
                .for_each(|slot| queue.word(slot * 16).store(aql::INVALID, Relaxed));
        }
        let running = queue.clone();
        let thread = std::thread::spawn(move || {
            let status = world::status("a queue", running.run());
            running.device.faulted.fetch_or(status == STATUS_CODE_DEVICE_LOST, Release);
            running.failure.store(status, Release)
        });
        put(out, world.queues.add(Owner { queue, scratch: info.scratch.memory as usize, thread }))
    })
}

pub extern "C" fn clock_info(
    device: *mut Device,
    family: u32,
    out: *mut ObservationClockInfo,
) -> Status {
    call("device_query_queue_clock_info", |world| {
        ensure!(
            (family as usize) < world.devices.get(device as usize)?.model.families().len(),
            "no such family"
        );
        put(
            out,
            ObservationClockInfo { frequency_hz: CLOCK_HZ, counter_bit_count: 64, reserved: 0 },
        )
    })
}

extern "C" fn map(
    queue: *mut UserQueue,
    producer: *mut Device,
    out: *mut *mut UserQueueMapping,
) -> Status {
    call("user_queue_map", |world| {
        world.queues.get(queue as usize)?;
        ensure!(producer.is_null(), "the queue was made for a host producer");
        put(out, world.queue_mappings.add(queue as usize))
    })
}

extern "C" fn mapping_info(
    mapping: *mut UserQueueMapping,
    out: *mut UserQueueMappingInfo,
) -> Status {
    call("user_queue_mapping_query_info", |world| {
        let queue = &world.queues.get(*world.queue_mappings.get(mapping as usize)?)?.queue;
        let info = UserQueueMappingInfo {
            command_type: queue.command_type,
            format_version: 1,
            format_features: features(queue.command_type),
            ring_address: queue.ring.at(0) as u64,
            ring_byte_length: queue.ring_bytes,
            read_index_address: queue.read.0.as_ptr() as u64,
            write_index_address: queue.write.0.as_ptr() as u64,
            doorbell_address: queue.doorbell.0.as_ptr() as u64,
            index_bits: 64,
            doorbell_bits: 64,
            ..Default::default()
        };
        fill(out, info)
    })
}

extern "C" fn unmap(mapping: *mut UserQueueMapping) -> Status {
    call("user_queue_mapping_destroy", |world| {
        world.queue_mappings.remove(mapping as usize).map(drop)
    })
}

extern "C" fn status(queue: *mut UserQueue, out: *mut UserQueueStatus) -> Status {
    call("user_queue_query_status", |world| {
        let queue = &world.queues.get(queue as usize)?.queue;
        let terminal_status = queue.failure.load(Acquire);
        let status = UserQueueStatus {
            state: if terminal_status == 0 { QUEUE_STATE_ACTIVE } else { QUEUE_STATE_FAILED },
            producer_index: queue.write.0.load(Acquire),
            consumed_index: queue.read.0.load(Acquire),
            terminal_status,
            ..Default::default()
        };
        fill(out, status)
    })
}

extern "C" fn wait_consumed(queue: *mut UserQueue, index: u64, timeout: u64, _poll: u64) -> Status {
    world::wait("user_queue_wait_consumed", timeout, |world| {
        let queue = &world.queues.get(queue as usize)?.queue;
        ensure!(index <= queue.write.0.load(Acquire), "index {index} has not been published");
        match queue.failure.load(Acquire) {
            0 => Ok(queue.read.0.load(Acquire) >= index),
            status => Err(status.into()),
        }
    })
}

extern "C" fn destroy(queue: *mut UserQueue) -> Status {
    call("user_queue_destroy", |world| {
        let id = queue as usize;
        let queue = &world.queues.get(id)?.queue;
        world.queue_mappings.none_left(|mapped| *mapped == id)?;
        let idle = queue.running.lock().unwrap().is_empty()
            && queue.read.0.load(Acquire) == queue.write.0.load(Acquire);
        ensure!(idle, "wrong teardown order: the queue has unfinished work");
        let owner = world.queues.remove(id)?;
        owner.queue.stop.store(true, Relaxed);
        owner.thread.join().unwrap();
        Ok(())
    })
}
