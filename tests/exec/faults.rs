//! A driver that runs out of memory or loses the device, through a loader that injects faults.

use std::ffi::{CStr, c_char};

use hrx::exec::{Buffer, Device, Error, Graph, Result, Selector, Stream, args};
use hrx_conformance::refused;
use hrx_test_support::{World, portable_stage};

use crate::Lab;

const OUT_OF_DEVICE_MEMORY: i32 = -2;
const DEVICE_LOST: i32 = -4;
/// Has a submission signal its semaphore and run nothing.
const DROP_THE_WORK: i32 = 1000;
const AMD: u32 = 0x1002;

struct Faulty {
    device: Device,
    bundle: hrx::Bundle,
    _world: World,
    inject: unsafe extern "C" fn(*const c_char, i32, i32) -> i32,
}

impl Faulty {
    fn open() -> Result<Self> {
        Self::of_vendor(0)
    }

    fn of_vendor(vendor: u32) -> Result<Self> {
        let world = World::new();
        let loader = format!("-DLOADER={:?}", portable_stage().join("lib/hrxvulkan.so.1"));
        world.library(
            "stage/libfaulty.so",
            include_str!("faulty.c"),
            &[&loader, &format!("-DVENDOR={vendor}")],
        );
        let description = serde_json::json!({
            "format": 1, "name": "faulty", "version": "1.0.0", "host_libraries": ["libc.so.6"],
            "libraries": [{"path": "libfaulty.so", "role": "device", "abi": "vulkan-1"}],
        });
        world.write("stage/share/hrx/stage.json", description.to_string());
        let bundle = world.install(&world.publish(world.path("stage"), &[]));
        // SAFETY: this is its type in `faulty.c`.
        let inject = unsafe { bundle.library("device")?.symbol(c"inject") }?;
        Ok(Self { device: Device::open(&bundle, Selector::Cpu)?, inject, bundle, _world: world })
    }

    /// Replaces a device that was lost.
    fn reopen(&mut self) -> Result<()> {
        self.device = Device::open(&self.bundle, Selector::Cpu)?;
        Ok(())
    }

    fn fail(&self, call: &CStr, status: i32, times: i32) -> i32 {
        // SAFETY: it takes a C string, and only this thread uses this copy of the library.
        unsafe { (self.inject)(call.as_ptr(), status, times) }
    }

    fn count(&self, call: &CStr) -> i32 {
        self.fail(call, 0, 0)
    }
}

#[test]
fn out_of_memory_evicts_scratch_and_then_is_an_error() -> Result<()> {
    let faulty = Faulty::open()?;
    let (device, mut stream) = (&faulty.device, faulty.device.stream()?);
    // Each needs a block of its own.
    const LARGE: usize = 64 << 20;
    stream.scratch::<u8>(LARGE)?;
    faulty.fail(c"vkAllocateMemory", OUT_OF_DEVICE_MEMORY, 1);
    let large = device.buffer::<u8>(LARGE + 3)?;
    assert_eq!(device.budget().used(), LARGE as u64 + 3);
    drop(large);

    // With no room for a shared block, a small buffer still fits.
    faulty.fail(c"vkAllocateMemory", OUT_OF_DEVICE_MEMORY, 1);
    let buffer = &device.buffer::<u8>(3)?;
    faulty.fail(c"vkAllocateMemory", OUT_OF_DEVICE_MEMORY, 100);
    refused!(device.buffer::<u8>(100), OutOfMemory { .. });
    assert_eq!(device.budget().used(), 3);
    faulty.fail(c"vkAllocateMemory", 0, 0);
    stream.upload(buffer, &[4, 5, 6])?;
    assert_eq!(stream.download(buffer)?, [4, 5, 6]);
    Ok(())
}

#[test]
fn small_buffers_share_allocations() -> Result<()> {
    let faulty = Faulty::open()?;
    let (mut stream, before) = (faulty.device.stream()?, faulty.count(c"vkAllocateMemory"));
    let buffer = |value: u32| stream.buffer_from(&vec![value; 1 + value as usize % 700]);
    let buffers = (0..5000).map(buffer).collect::<Result<Vec<_>>>()?;
    for (value, buffer) in (0..).zip(&buffers).step_by(7) {
        assert_eq!(stream.download(buffer)?, vec![value; buffer.len()]);
    }
    drop((buffers, stream));
    faulty.device.trim();
    let allocations = faulty.count(c"vkAllocateMemory") - before;
    assert!(allocations < 10, "{allocations}");
    assert_eq!(faulty.count(c"vkFreeMemory"), allocations);
    Ok(())
}

#[test]
fn a_reader_writes_unified_memory_in_place() -> Result<()> {
    let faulty = Faulty::open()?;
    let (mut stream, bytes) = (faulty.device.stream()?, hrx_test_support::noise(1, 5 << 20));
    let buffer = stream.buffer_from_reader::<u8>(bytes.len(), &bytes[..])?;
    assert_eq!(faulty.count(c"vkCmdCopyBuffer"), 0);
    assert!(stream.download(&buffer)? == bytes);
    Ok(())
}

#[test]
fn work_that_a_reset_threw_away_gives_no_results() -> Result<()> {
    type Case = fn(&mut Stream, &Graph, &Buffer<u32>) -> Result<Vec<u32>>;
    let cases: [Case; 4] = [
        |stream, _, buffer| stream.download(buffer),
        |stream, _, buffer| hrx_conformance::block_on(stream.read(buffer)?),
        // Only the first submission is lost, and the read that follows it does run.
        |stream, graph, buffer| stream.launch(graph).and_then(|()| stream.download(buffer)),
        |stream, _, buffer| {
            let mut other = stream.device().stream()?;
            stream.fill(buffer, 2)?;
            other.wait_for(&stream.event()?)?;
            other.download(buffer)
        },
    ];
    let mut faulty = Faulty::open()?;
    for case in cases {
        faulty.reopen()?;
        let (mut stream, mut graph) = (faulty.device.stream()?, faulty.device.graph());
        let buffer = stream.buffer_from(&[1u32])?;
        graph.fill(&buffer, 2)?;
        // The staging and the receipts have been used before, so they hold something stale.
        assert_eq!(stream.download(&buffer)?, [1]);
        faulty.fail(c"vkQueueSubmit", DROP_THE_WORK, 1);
        let error = case(&mut stream, &graph.finish()?, &buffer).unwrap_err();
        assert!(matches!(error, Error::DeviceLost { .. }), "{error}");
        assert!(
            error.message().contains("never ran") && error.hint().contains("amdgpu.lockup_timeout")
        );
        refused!(faulty.device.stream()?.download(&buffer), DeviceLost { .. });
    }
    Ok(())
}

#[test]
fn submissions_are_bounded_under_a_watchdog() -> Result<()> {
    let lab = Lab::new();
    let code = lab.compile(
        "layout(local_size_x = 64) in; layout(binding = 0) buffer B { uint b; };
         void main() { if (gl_GlobalInvocationID.x == 0) b = b * 3 + 1; }",
    )?;
    let (other, amd) = (Faulty::open()?, Faulty::of_vendor(AMD)?);
    // Many small kernels, and a few of a million threads each.
    for (faulty, groups, kernels, expected) in
        [(&other, 1, 160, 1), (&amd, 1, 160, 10), (&amd, 1 << 14, 3, 3)]
    {
        let (mut stream, mut graph) = (faulty.device.stream()?, faulty.device.graph());
        let (kernel, buffer) = (faulty.device.load(&code)?, stream.buffer_from(&[0u32])?);
        stream.flush()?;
        let before = faulty.count(c"vkQueueSubmit");
        for _ in 0..kernels {
            // SAFETY: it touches one word.
            unsafe {
                stream.dispatch(&kernel, groups, args![&buffer])?;
                graph.dispatch(&kernel, groups, args![&buffer])?;
            }
        }
        stream.flush()?;
        assert_eq!(faulty.count(c"vkQueueSubmit") - before, expected);
        stream.launch(&graph.finish()?)?;
        assert_eq!(faulty.count(c"vkQueueSubmit") - before, 2 * expected);
        let result = (0..2 * kernels).fold(0u32, |b, _| b.wrapping_mul(3).wrapping_add(1));
        assert_eq!(stream.download(&buffer)?, [result]);
    }
    Ok(())
}

#[test]
fn a_lost_device_fails_every_later_wait_and_keeps_its_memory() -> Result<()> {
    for call in [c"vkQueueSubmit", c"vkWaitSemaphores"] {
        let faulty = Faulty::open()?;
        let device = &faulty.device;
        let (mut stream, mut other) = (device.stream()?, device.stream()?);
        stream.fill(&device.buffer::<u8>(100)?, 1)?;
        faulty.fail(call, DEVICE_LOST, 1);
        refused!(stream.synchronize(), DeviceLost { .. });
        assert!(stream.synchronize().is_err());
        other.fill(&device.buffer::<u8>(100)?, 1)?;
        refused!(other.synchronize(), DeviceLost { .. });
        drop((stream, other));
        device.trim();
        assert_eq!((faulty.count(c"vkFreeMemory"), device.budget().used()), (0, 200));
    }
    Ok(())
}

#[test]
fn a_failed_submission_ends_only_its_own_stream() -> Result<()> {
    let faulty = Faulty::open()?;
    let (mut stream, mut other) = (faulty.device.stream()?, faulty.device.stream()?);
    let buffer = stream.buffer_from(&[1u8])?;
    faulty.fail(c"vkQueueSubmit", OUT_OF_DEVICE_MEMORY, 1);
    refused!(stream.flush(), OutOfMemory { .. });
    refused!(stream.fill(&buffer, 2), StreamFailed);
    other.fill(&buffer, 3)?;
    assert_eq!(other.download(&buffer)?, [3]);

    let mut graph = faulty.device.graph();
    graph.fill(&faulty.device.buffer::<u8>(10)?, 1)?;
    faulty.fail(c"vkQueueSubmit", OUT_OF_DEVICE_MEMORY, 1);
    refused!(other.launch(&graph.finish()?), OutOfMemory { .. });
    refused!(other.synchronize(), StreamFailed);
    drop(other);
    assert_eq!(faulty.device.budget().used(), 11);
    Ok(())
}

#[test]
fn the_driver_sees_no_barrier_between_independent_nodes() -> Result<()> {
    let faulty = Faulty::open()?;
    let buffer = faulty.device.buffer::<u32>(32)?;
    // One barrier orders the whole graph after the stream's earlier work.
    for (step, barriers) in [(1, 1), (0, 32)] {
        let (mut graph, before) = (faulty.device.graph(), faulty.count(c"vkCmdPipelineBarrier"));
        (0..32).try_for_each(|node| graph.fill(buffer.slice(node * step..=node * step)?, 1))?;
        graph.finish()?;
        assert_eq!(faulty.count(c"vkCmdPipelineBarrier") - before, barriers);
    }
    Ok(())
}

#[test]
fn transfers_reuse_their_staging() -> Result<()> {
    let faulty = Faulty::open()?;
    let (mut stream, bytes) = (faulty.device.stream()?, hrx_test_support::noise(1, 1 << 20));
    let buffer = faulty.device.buffer(bytes.len())?;
    let mut allocations = Vec::new();
    for _ in 0..5 {
        stream.upload(&buffer, &bytes)?;
        assert!(stream.download(&buffer)? == bytes);
        allocations.push(faulty.count(c"vkCreateBuffer"));
    }
    assert_eq!(allocations[0], allocations[4]);
    Ok(())
}

#[test]
fn uploads_wait_for_staging_once_256_mib_are_pending() -> Result<()> {
    const WORDS: usize = 4 << 20;
    let faulty = Faulty::open()?;
    let (mut stream, buffer) = (faulty.device.stream()?, faulty.device.buffer::<u32>(WORDS)?);
    let (words, firsts) = (Vec::from_iter(0..WORDS as u32 + 24), faulty.device.buffer(24)?);
    // Uploads of under 2 MiB are not sent at once, so their staging stays pending up to the limit.
    stream.download(&firsts)?;
    let before = faulty.count(c"vkCreateBuffer");
    for round in 0..24 {
        for start in (0..WORDS).step_by(WORDS / 8) {
            let part = start..start + WORDS / 8 - 1;
            stream.upload(buffer.slice(part.clone())?, &words[round..][part])?;
        }
        stream.copy(firsts.slice(round..=round)?, buffer.slice(..1)?)?;
    }
    assert_eq!(faulty.count(c"vkCreateBuffer") - before, 128);
    assert_eq!(stream.download(&firsts)?, words[..24]);
    Ok(())
}
