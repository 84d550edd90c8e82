//! The packet processor of an AQL queue.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::*};
use std::time::Instant;

use hrx_exec::code::amd::targets::Family;

use crate::abi::*;
use crate::queue::{self, Queue};
use crate::space::{Allocation, Bus, address};
use crate::world::{Failure, Outcome};
use crate::{control, isa};

pub type Packet = [u32; 16];

const VENDOR: u32 = 0;
pub const INVALID: u32 = 1;
const DISPATCH: u32 = 2;
const BARRIER_AND: u32 = 3;
const BARRIER_BIT: u32 = 1 << 8;
const SYSTEM_SCOPE: u32 = 2;

fn kind(packet: &Packet) -> u32 {
    packet[0] & 0xff
}

fn peek(queue: &Queue, index: u64) -> Packet {
    std::array::from_fn(|i| queue.word(index * 16 + i as u64).load(Acquire))
}

/// The first packet that the doorbell has announced and that is still in the ring.
fn next(queue: &Queue, bell: u64) -> Outcome<Option<u64>> {
    let read = queue.read.0.load(Relaxed);
    if read > bell {
        return Ok(None);
    }
    let write = queue.write.0.load(Acquire);
    ensure!(
        bell < write,
        "wrong doorbell: {bell} is not the index of a packet; the write index is {write}"
    );
    ensure!(write - read <= queue.ring_bytes / 64, "the producer overran the ring");
    Ok(Some(read))
}

/// Consumes packets and signals their completion, and runs nothing.
pub fn drain(queue: &Queue, bell: u64) -> Outcome<bool> {
    let Some(read) = next(queue, bell)? else { return Ok(false) };
    let mut signals = Vec::new();
    for index in read..=bell {
        signals.extend(Some(address(&peek(queue, index)[14..])).filter(|signal| *signal != 0));
        queue.word(index * 16).store(INVALID, Relaxed);
    }
    queue.read.0.store(bell + 1, Release);
    for at in signals {
        signal(&mut Bus::new(queue.device_id, MEMORY_ADDRESS_GPU), at)?.fetch_sub(1, Release);
    }
    Ok(true)
}

/// Takes every packet that may run at once, frees their slots, and runs them last first.
pub fn step(queue: &Queue, bell: u64) -> Outcome<bool> {
    let Some(read) = next(queue, bell)? else { return Ok(false) };
    let mut running = queue.running.lock().unwrap();
    for index in read..=bell {
        let packet = peek(queue, index);
        ensure!(kind(&packet) != INVALID, "wrong doorbell: packet {index} has not been written");
        if running.last().is_some_and(|last| kind(last) != DISPATCH || packet[0] & BARRIER_BIT != 0)
        {
            break;
        }
        queue.word(index * 16).store(INVALID, Relaxed);
        running.push(packet);
    }
    queue.read.0.store(read + running.len() as u64, Release);
    let group = running.clone();
    drop(running);

    for packet in group.iter().rev() {
        let mut bus = Bus::new(queue.device_id, MEMORY_ADDRESS_GPU);
        let start = ticks();
        match kind(packet) {
            DISPATCH => dispatch(queue, packet, &mut bus)?,
            BARRIER_AND => barrier(packet, &mut bus)?,
            VENDOR => indirect_buffer(queue, packet, &mut bus)?,
            other => return Err(misuse!("packet type {other} is not modelled")),
        }
        let mut running = queue.running.lock().unwrap();
        let completion = address(&packet[14..]);
        if completion != 0 {
            ensure!(
                packet[0] >> 11 & 3 == SYSTEM_SCOPE,
                "a packet signals the host without a system-scope release"
            );
            signal(&mut bus, completion)?;
            if queue.timestamps && kind(packet) == DISPATCH {
                ensure!(
                    bus.read(completion + 32, 16, MEMORY_ACCESS_READ)? == [0; 16],
                    "a signal holds old timestamps"
                );
                bus.write(completion + 32, [start, ticks()].map(u64::to_le_bytes).as_flattened())?;
            }
            signal(&mut bus, completion)?.fetch_sub(1, Release);
        }
        running.pop();
    }
    Ok(true)
}

fn ticks() -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    (EPOCH.elapsed().as_nanos() * u128::from(queue::CLOCK_HZ) / 1_000_000_000) as u64 + 1
}

/// The value in a signal block.
fn signal(bus: &mut Bus, at: u64) -> Outcome<&AtomicI64> {
    ensure!(
        at.is_multiple_of(64) && bus.allocation(at)?.is_coherent(),
        "a signal must be aligned and coherent"
    );
    let block = bus.locate(at, 64, MEMORY_ACCESS_READ | MEMORY_ACCESS_WRITE)?.cast::<i64>();
    // SAFETY: the block is 64 aligned bytes, which the bus keeps mapped.
    let (kind, mailbox, value) =
        unsafe { (block.read(), block.add(2).read(), AtomicI64::from_ptr(block.add(1))) };
    ensure!(kind == 1 && mailbox == 0, "the signal at {at:#x} is not a zeroed block of kind 1");
    Ok(value)
}

fn barrier(packet: &Packet, bus: &mut Bus) -> Outcome {
    ensure!(
        packet[0] >> 16 | packet[1] | packet[12] | packet[13] == 0,
        "a barrier's reserved words are set"
    );
    for dependency in packet[2..12].chunks(2).map(address).filter(|at| *at != 0) {
        while signal(bus, dependency)?.load(Acquire) != 0 {
            queue::pause();
        }
    }
    Ok(())
}

fn dispatch(queue: &Queue, packet: &Packet, bus: &mut Bus) -> Outcome {
    control::count("dispatches");
    if packet[0] & BARRIER_BIT == 0 {
        control::count("unordered");
    }
    if control::take("fault", "gpu") {
        return Err(Failure::Fault("as the settings asked".into()));
    }
    ensure!(
        packet[0] >> 9 & 15 == SYSTEM_SCOPE << 2 | SYSTEM_SCOPE,
        "fences narrower than the system are not modelled"
    );
    ensure!(
        packet[0] >> 16 == 3 && packet[2] >> 16 | packet[12] | packet[13] == 0,
        "a dispatch's setup or reserved words are wrong"
    );
    let launch = isa::Launch {
        workgroup: [packet[1] & 0xffff, packet[1] >> 16, packet[2]],
        grid: [packet[3], packet[4], packet[5]],
        private_bytes: packet[6],
        lds_bytes: packet[7],
        descriptor: address(&packet[8..]),
        kernargs: address(&packet[10..]),
    };
    let items: u64 = launch.workgroup.iter().map(|side| u64::from(*side)).product();
    ensure!((1..=1024).contains(&items), "wrong size: a workgroup of {items}");
    for (items, side) in launch.grid.into_iter().zip(launch.workgroup) {
        ensure!(
            items > 0 && items % side == 0,
            "wrong size: the grid counts work-items, in whole workgroups"
        );
    }
    ensure!(
        launch.private_bytes <= queue.private_bytes,
        "wrong size: the queue has too little scratch"
    );
    ensure!(
        u64::from(launch.lds_bytes)
            <= queue.device.model.gpu().compute.local_data_share_byte_length,
        "wrong size: too much LDS"
    );
    ensure!(
        launch.descriptor.is_multiple_of(64) && launch.kernargs.is_multiple_of(16),
        "a descriptor or its arguments are misaligned"
    );
    bus.packet = *packet;
    isa::run(&queue.device, &launch, bus)
}

/// Runs a vendor packet, whose buffer must hold one `ACQUIRE_MEM` in this GPU's form.
fn indirect_buffer(queue: &Queue, packet: &Packet, bus: &mut Bus) -> Outcome {
    let at = address(&packet[2..]);
    let well_formed =
        (packet[0] >> 16, packet[1], packet[4] >> 20, packet[5]) == (1, 0xc002_3f00, 8, 10);
    ensure!(
        well_formed && packet[6..14] == [0; 8] && at < 1 << 48 && at.is_multiple_of(4),
        "a malformed vendor packet"
    );
    let words = bus.words(at, (packet[4] & 0xf_ffff).into(), MEMORY_ACCESS_EXECUTE)?;
    let (all_lines, base, size) = match (queue.device.model.family(), &words[..]) {
        // GLI_INV: 1 is every line, and 3 only the first and last.
        (
            Some(family @ (Family::Gfx11 | Family::Gfx12)),
            [0xc006_5800, 0, _, _, _, _, _, control],
        ) => {
            let reserved = if family == Family::Gfx12 { 1 << 4 | 1 << 5 | 1 << 9 } else { 0 };
            ensure!(control & reserved == 0, "GCR_CNTL has bits that gfx12 reserves");
            (control & 3 == 1, &words[4..], &words[2..])
        }
        // SH_ICACHE_ACTION_ENA.
        (Some(Family::Gfx94), [0xc005_5800, control, _, _, _, _, _]) => {
            (control & 1 << 29 != 0, &words[4..], &words[2..])
        }
        _ => {
            return Err(misuse!(
                "{words:#x?} is not an ACQUIRE_MEM for {}",
                queue.device.model.name()
            ));
        }
    };
    if all_lines && !control::is("ignore", "icache") {
        control::count("icache-invalidations");
        let range = address(base) << 8..(address(base) + address(size)) << 8;
        queue.device.icache.lock().unwrap().retain(|line, _| !range.contains(line));
    }
    Ok(())
}

/// Whether a packet that has not finished names this allocation, itself or in its arguments.
pub fn uses(queue: &Queue, allocation: &Allocation) -> bool {
    if queue.drain || !queue.is_aql() {
        return false;
    }
    let running = queue.running.lock().unwrap();
    let waiting =
        (queue.read.0.load(Acquire)..queue.write.0.load(Acquire)).map(|index| peek(queue, index));
    let range = allocation.addresses(MEMORY_ADDRESS_GPU);
    let names = |words: &[u32]| words.chunks_exact(2).any(|pair| range.contains(&address(pair)));
    let mut bus = Bus::new(queue.device_id, MEMORY_ADDRESS_GPU);
    let mut arguments = |packet: &Packet| {
        let size = bus.words(address(&packet[8..]) + 8, 1, MEMORY_ACCESS_READ).ok()?[0];
        bus.words(address(&packet[10..]), (size / 4).into(), MEMORY_ACCESS_READ).ok()
    };
    running.iter().copied().chain(waiting).any(|packet| match kind(&packet) {
        INVALID => false,
        DISPATCH => names(&packet[8..]) || arguments(&packet).is_some_and(|words| names(&words)),
        _ => names(&packet[2..]),
    })
}
