//! Faults, timeouts, and calls that fail.

use std::time::Duration;

use hrx::exec::{Device, Error, Result, Selector, args};

use crate::rig::*;

#[test]
fn a_kernel_that_leaves_its_buffer_loses_the_device_and_nothing_is_freed_under_it() {
    let rig = Rig::new("devices=gfx942").leaking();
    let device = rig.gpu();
    let (mut stream, mut waiter) = (device.stream().unwrap(), device.stream().unwrap());
    let (input, short) = (device.buffer::<u32>(128).unwrap(), device.buffer::<u32>(64).unwrap());
    unsafe { stream.dispatch(&kernel(&device, "triple"), 2, args![&input, &short]) }.unwrap();
    let event = stream.event().unwrap();
    waiter.wait_for(&event).unwrap();

    for result in [
        waiter.synchronize(),
        stream.synchronize(),
        event.wait(),
        event.is_complete().map(drop),
        device.stream().map(drop),
    ] {
        assert!(matches!(refused(result, &["a GPU queue stopped"]), Error::DeviceLost { .. }));
    }
    let (budget, freed) = (device.budget(), rig.sim.count("memory_destroy"));
    drop((input, short, stream, waiter, event, device));
    assert_eq!((budget.used(), rig.sim.count("memory_destroy")), (768, freed));

    // As the error's hint says, it can be opened again.
    let mut stream = rig.gpu().stream().unwrap();
    let values = stream.buffer_from(&[7u8]).unwrap();
    assert_eq!(stream.download(&values).unwrap(), [7]);
}

#[test]
fn a_faulted_gpu_opens_again_while_the_lost_one_is_held_or_else_says_why_not() {
    for settings in ["", "old-kernel=1"] {
        let rig = Rig::new(&format!("fault=gpu {settings}")).leaking();
        let round_trip = |device: &Device| {
            let mut stream = device.stream()?;
            let values = stream.buffer_from(&[7u8])?;
            stream.download(&values)
        };
        let lost = rig.gpu();
        assert!(matches!(round_trip(&lost), Err(Error::DeviceLost { .. })));
        let again = Device::open(&rig.bundle, Selector::Gpu);
        match settings {
            "" => assert_eq!(round_trip(&again.unwrap()).unwrap(), [7]),
            _ => drop(refused(again, &["only a new process can use it again"])),
        }
    }
}

#[test]
fn after_a_timeout_memory_is_kept_until_the_work_ends() {
    let rig = Rig::new("hold=1");
    let device = rig.gpu();
    let mut stream = device.stream().unwrap();
    stream.set_timeout(Some(Duration::from_millis(5)));
    drop(stream.buffer_from(&[0u8; 1000]).unwrap());
    assert!(matches!(stream.synchronize(), Err(Error::Timeout { .. })));
    drop(stream);
    device.trim();
    assert_eq!(device.budget().used(), 1000);

    rig.sim.set("hold=");
    eventually(|| {
        device.trim();
        device.budget().used() == 0
    });
}

#[test]
fn after_a_timeout_on_a_full_ring_the_work_goes_on_in_order() {
    let rig = Rig::new("hold=1");
    let device = rig.gpu();
    let (mut stream, buffer) = (device.stream().unwrap(), device.buffer::<u32>(3000).unwrap());
    stream.set_timeout(Some(Duration::from_millis(5)));
    // The ring has 1024 slots. Each fill is overwritten in part by the next.
    for at in 0..2999 {
        stream.fill(buffer.slice(at..at + 2).unwrap(), at as u32).unwrap();
    }
    // This one moves the stream to another ring while the first is still full.
    let last = buffer.slice(2936..).unwrap();
    unsafe { stream.dispatch(&kernel(&device, "spill"), 1, args![last, 15u32]) }.unwrap();
    let event = stream.event().unwrap();
    for _ in 0..2 {
        assert!(matches!(stream.synchronize(), Err(Error::Timeout { .. })));
    }

    rig.sim.set("hold=");
    // The stream's owner need do nothing more for the work to finish.
    event.wait().unwrap();
    stream.set_timeout(None);
    let expected = (0..3000).map(|at| at.min(2998) + u32::from(at >= 2936));
    assert_eq!(stream.download(&buffer).unwrap(), Vec::from_iter(expected));
}

#[test]
fn running_out_of_memory_is_an_error_that_can_be_recovered_from() {
    on_each_gpu(|rig, device| {
        rig.sim.set("memory=8000000");
        let mut stream = device.stream().unwrap();
        let first = stream.scratch::<u8>(5 << 20).unwrap();
        assert!(matches!(device.buffer::<u8>(5 << 20), Err(Error::OutOfMemory { .. })));
        assert!(matches!(device.buffer::<u8>(1 << 39), Err(Error::OutOfMemory { .. })));
        drop(first);
        device.buffer::<u8>(5 << 20).unwrap();
    });
}

#[test]
fn an_npu_fault_loses_the_device_from_either_side() {
    let rig = Rig::new("").leaking();
    for device in [rig.gpu(), rig.npu()] {
        rig.sim.set("fault=npu");
        let (mut stream, kernel) =
            (device.stream().unwrap(), npu_kernel(&device, &npu_image()).unwrap());
        let [a, b] = [(); 2].map(|()| device.shared_buffer::<u32>(64).unwrap());
        unsafe { stream.dispatch(&kernel, 1, args![&a, &a, &b]) }.unwrap();
        assert!(matches!(
            refused(stream.synchronize(), &["kernel_queue_wait"]),
            Error::DeviceLost { .. }
        ));
    }
}

/// Uses every kind of object.
fn everything(rig: &Rig) -> Result<()> {
    let device = Device::open(&rig.bundle, Selector::Gpu)?;
    let (mut stream, values) = (device.stream()?, device.shared_buffer::<u32>(64)?);
    npu_kernel(&device, &npu_image())?;
    let spill = device.load(&artifact("gfx1151", "spill"))?;
    stream.fill(&values, 1)?;
    unsafe { stream.dispatch(&spill, 1, args![&values, 15u32]) }?;
    stream.timestamp()?;
    assert_eq!(stream.download(&values)?, [2; 64]);
    Ok(())
}

#[test]
fn whichever_call_fails_the_rest_is_torn_down_in_order() {
    let rig = Rig::new("");
    let calls = "instance_create endpoint_enumerate gpu.device_create xdna.device_create \
        instance_enumerate_memory_scopes device_enumerate_memory_scopes memory_scope_query_info \
        memory_scope_query_device_profile memory_create memory_query_address memory_map \
        host_mapping_query_info host_mapping_cache_control user_queue_create user_queue_map \
        user_queue_mapping_query_info device_query_queue_clock_info xdna.device_query_info \
        context_create context_enumerate_memory_scopes kernel_queue_create";
    for call in calls.split_whitespace() {
        for successes in 0.. {
            rig.sim.set(&format!("fail={call} fail-after={successes}"));
            let result = everything(&rig);
            assert_eq!(
                (rig.misuse(), rig.sim.count("live")),
                (String::new(), 0),
                "{call} {successes}"
            );
            match result {
                Ok(()) if successes == 0 => panic!("{call} was never made"),
                Ok(()) => break,
                failed => drop(refused(failed, &["failed with INTERNAL"])),
            }
        }
    }
}

#[test]
fn after_a_failed_destruction_what_the_object_needs_is_kept() {
    let calls = "user_queue_wait_consumed user_queue_mapping_destroy user_queue_destroy \
        host_mapping_destroy memory_destroy kernel_queue_destroy context_destroy device_destroy \
        endpoint_close";
    let rig = Rig::new("").leaking();
    for call in calls.split_whitespace() {
        rig.sim.set(&format!("fail={call}"));
        everything(&rig).unwrap();
        assert_eq!((rig.misuse(), rig.sim.count("instance_destroy")), (String::new(), 0), "{call}");
    }
}
