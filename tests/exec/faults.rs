//! A driver that runs out of memory or loses the device, through a loader that injects faults.

use std::ffi::{CStr, c_char};

use hrx::exec::{Device, Result, Selector};
use hrx_conformance::refused;
use hrx_test_support::{World, portable_stage};

const OUT_OF_DEVICE_MEMORY: i32 = -2;
const DEVICE_LOST: i32 = -4;

struct Faulty {
    device: Device,
    inject: unsafe extern "C" fn(*const c_char, i32, i32) -> i32,
}

impl Faulty {
    fn open() -> Result<Self> {
        let world = World::new();
        let loader = format!("-DLOADER={:?}", portable_stage().join("lib/libvulkan.so.1"));
        world.library("stage/libfaulty.so", include_str!("faulty.c"), &[&loader]);
        let description = serde_json::json!({
            "format": 1, "name": "faulty", "version": "1.0.0", "host_libraries": ["libc.so.6"],
            "libraries": [{"path": "libfaulty.so", "role": "device", "abi": "vulkan-1"}],
        });
        world.write("stage/share/hrx/stage.json", description.to_string());
        let bundle = world.install(&world.publish(world.path("stage"), &[]));
        // SAFETY: this is its type in `faulty.c`.
        let inject = unsafe { bundle.library("device")?.symbol(c"inject") }?;
        Ok(Self { device: Device::open(&bundle, Selector::Cpu)?, inject })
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
    stream.scratch::<u8>(1 << 20)?;
    faulty.fail(c"vkAllocateMemory", OUT_OF_DEVICE_MEMORY, 1);
    let buffer = device.buffer::<u8>(3)?;
    assert_eq!(device.budget().used(), 3);

    faulty.fail(c"vkAllocateMemory", OUT_OF_DEVICE_MEMORY, 4);
    refused!(device.buffer::<u8>(100), OutOfMemory { .. });
    refused!(stream.upload(&buffer, &[1, 2, 3]), OutOfMemory { .. });
    assert_eq!(device.budget().used(), 3);
    stream.upload(&buffer, &[4, 5, 6])?;
    assert_eq!(stream.download(&buffer)?, [4, 5, 6]);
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
        allocations.push(faulty.count(c"vkAllocateMemory"));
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
    let before = faulty.count(c"vkAllocateMemory");
    for round in 0..24 {
        for start in (0..WORDS).step_by(WORDS / 8) {
            let part = start..start + WORDS / 8 - 1;
            stream.upload(buffer.slice(part.clone())?, &words[round..][part])?;
        }
        stream.copy(firsts.slice(round..=round)?, buffer.slice(..1)?)?;
    }
    assert_eq!(faulty.count(c"vkAllocateMemory") - before, 128);
    assert_eq!(stream.download(&firsts)?, words[..24]);
    Ok(())
}
