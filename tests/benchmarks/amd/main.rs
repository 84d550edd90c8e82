//! The host's cost of recording dispatches and replaying graphs on an AQL queue.
//!
//! The simulator only drains the queue, so this says nothing about a GPU. Each round times every
//! case once, so that the ratios come from the same conditions. The one argument is the number of
//! rounds.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use hrx::Bundle;
use hrx::exec::{Artifact, Device, Selector, args};
use hrx_amdf_sim::client::Simulator;

/// Kernels in a timed stretch. They fit in the ring, so nothing waits for room.
const KERNELS: usize = 512;
const GRAPH: usize = 32;
/// How many dispatches a stream sends at a time.
const BATCH: usize = 256;
const WARM_UP: usize = 8;
const ADD: &[u8] = include_bytes!("../../../manifests/native/clang/gfx1151.hsaco");

/// Counts hrx's allocations. The simulator is a library of its own, with its own allocator.
struct Counting(AtomicU64);

#[global_allocator]
static ALLOCATIONS: Counting = Counting(AtomicU64::new(0));

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[derive(Default)]
struct Case {
    rounds: usize,
    /// For each kernel.
    nanoseconds: Vec<f64>,
    allocations: u64,
}

impl Case {
    /// Times `work`, between two calls of `getppid` that mark it out in a trace.
    fn time(&mut self, work: impl FnOnce()) {
        self.rounds += 1;
        if self.rounds <= WARM_UP {
            return work();
        }
        let (before, start) = (ALLOCATIONS.0.load(Relaxed), marked_now());
        work();
        let elapsed = start.elapsed();
        black_box(std::os::unix::process::parent_id());
        self.allocations += ALLOCATIONS.0.load(Relaxed) - before;
        self.nanoseconds.push(elapsed.as_nanos() as f64 / KERNELS as f64);
    }

    fn percentile(&mut self, percent: usize) -> f64 {
        self.nanoseconds.sort_by(f64::total_cmp);
        self.nanoseconds[self.nanoseconds.len() * percent / 100]
    }
}

fn marked_now() -> Instant {
    black_box(std::os::unix::process::parent_id());
    Instant::now()
}

/// The first and the last processor that this process may use.
fn processors() -> [usize; 2] {
    // SAFETY: an all-zero set is empty, and the call is given its size.
    let allowed: Vec<_> = unsafe {
        let mut set = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        (0..libc::CPU_SETSIZE as usize).filter(|&index| libc::CPU_ISSET(index, &set)).collect()
    };
    [allowed[0], allowed[allowed.len() - 1]]
}

/// Keeps this thread, and those that it starts from now on, on one processor.
fn move_to(processor: usize) {
    // SAFETY: as in `processors`.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(processor, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let rounds = std::env::args().nth(1).map_or(Ok(2000), |rounds| rounds.parse::<usize>())?.max(1);
    let library = std::env::current_exe()?.with_file_name("deps/libhrx_amdf_sim.so");
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("HRX_AMDF_LIBRARY", &library) };
    let sim = Simulator::at(&library);
    sim.set("drain=1");
    // The queues drain on another processor, which takes the ring's cache lines as a device would.
    let [ours, theirs] = processors();
    move_to(theirs);

    let device = Device::open(&Bundle::resolve()?, Selector::Gpu)?;
    // SAFETY: clang made it.
    let add = unsafe { Artifact::from_trusted_code(ADD, None) }?;
    let (mut stream, add) = (device.stream()?, device.load(&add)?);
    let (x, y, sum) =
        (device.buffer::<f32>(64)?, device.buffer::<f32>(64)?, device.buffer::<f32>(64)?);
    let mut graph = device.graph();
    for _ in 0..GRAPH {
        // SAFETY: each buffer has 64 values.
        unsafe { graph.dispatch(&add, 1, args![&x, &y, &sum, 64u32])? };
    }
    let (graph, mut ring) = (graph.finish()?, sim.bare().ring());
    move_to(ours);
    let mut packets = [[0; 16]; BATCH];
    packets.iter_mut().for_each(|packet| packet[0] = 0x3_1502);
    let mut bare = |case: &mut Case, at_a_time: usize| {
        case.time(|| {
            for _ in 0..KERNELS / at_a_time {
                let last = ring.write(black_box(&packets[..at_a_time]));
                ring.ring(last);
            }
        });
        while !ring.is_consumed() {
            std::thread::yield_now();
        }
    };

    let [mut record, mut replay, mut bare_record, mut bare_replay] = <[Case; 4]>::default();
    for _ in 0..WARM_UP + rounds {
        record.time(|| {
            for _ in 0..KERNELS {
                // SAFETY: as above.
                unsafe {
                    stream.dispatch(&add, black_box(1), black_box(args![&x, &y, &sum, 64u32]))
                }
                .unwrap();
            }
            stream.flush().unwrap();
        });
        stream.synchronize()?;
        bare(&mut bare_record, BATCH);
        replay.time(|| (0..KERNELS / GRAPH).for_each(|_| stream.launch(&graph).unwrap()));
        stream.synchronize()?;
        bare(&mut bare_replay, GRAPH);
    }

    println!("Host cost only, against a simulator that drains the queue and runs nothing.");
    println!(
        "Nanoseconds a kernel: the median of {rounds} rounds, and the 10th to 90th percentile."
    );
    for (name, mut ours, mut bare) in
        [("record", record, bare_record), ("replay", replay, bare_replay)]
    {
        let ([low, median, high], bare) =
            ([10, 50, 90].map(|at| ours.percentile(at)), bare.percentile(50));
        println!(
            "{name}: {median:.1} ({low:.1} to {high:.1}), {:.2} times the bare packet write's {bare:.1}, {} allocations",
            median / bare,
            ours.allocations
        );
    }
    Ok(())
}
