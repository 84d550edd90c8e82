//! Four mistakes that hrx-rs made and mended on real hardware.
//!
//! Where the fix is a step that the simulator can ignore, the test also shows what happens without.

use std::sync::Barrier;

use hrx::exec::{Device, args};

use crate::rig::*;

/// Runs two kernels that differ only in a constant, the second where the first lay.
fn run_in_turn(device: &Device, codes: &[Vec<u8>]) -> Vec<u32> {
    let (mut stream, out) = (device.stream().unwrap(), device.buffer::<u32>(1).unwrap());
    stream.download(&out).unwrap();
    let run = |code: &Vec<u8>| {
        let kernel = device.load(&hrx_conformance::artifact(code.clone(), None).unwrap()).unwrap();
        unsafe { stream.dispatch(&kernel, 1, args![&out]) }.unwrap();
        stream.download(&out).unwrap()[0]
    };
    codes.iter().map(run).collect()
}

#[test]
fn stale_instructions_do_not_run_at_a_recycled_address() {
    let source = "kernel __attribute__((reqd_work_group_size(1, 1, 1))) void put(global uint *out) { *out = N; }";
    on_each_gpu(|rig, device| {
        let codes =
            ["-DN=1111", "-DN=2222"].map(|flag| clang(source, &device.info().target, &[flag]));
        assert_eq!(run_in_turn(device, &codes), [1111, 2222]);
        rig.sim.set("ignore=icache");
        assert_eq!(run_in_turn(device, &codes), [2222, 2222]);
        rig.sim.set("ignore=");
    });
}

#[test]
fn seeing_an_event_retires_all_earlier_work_of_its_stream() {
    let rig = Rig::new("");
    let device = rig.gpu();
    for through_another_stream in [false, true] {
        let (mut producer, mut consumer) = (device.stream().unwrap(), device.stream().unwrap());
        rig.sim.set("hold=1");
        for _ in 0..3 {
            producer.fill(&device.buffer::<u8>(100).unwrap(), 1).unwrap();
            producer.flush().unwrap();
        }
        let mut event = producer.event().unwrap();
        if through_another_stream {
            consumer.wait_for(&event).unwrap();
            event = consumer.event().unwrap();
        }
        assert_eq!(device.budget().used(), 300);
        rig.sim.set("hold=");
        event.wait().unwrap();
        assert_eq!(device.budget().used(), 0);
    }
}

#[test]
fn resources_are_released_before_any_waiter_is_woken() {
    let rig = Rig::new("");
    for device in [rig.gpu(), rig.npu()] {
        let mut stream = device.stream().unwrap();
        (0..3).for_each(|_| stream.fill(&device.buffer::<u8>(100).unwrap(), 1).unwrap());
        // Freeing is slow, so a waiter that was told too early finds the memory still there.
        rig.sim.set("slow=memory_destroy");
        let (event, start) = (stream.event().unwrap(), Barrier::new(4));
        let live = rig.sim.count("live");
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    event.wait().unwrap();
                    assert_eq!(device.budget().used(), 0);
                    // Each has a mapping too.
                    assert_eq!(rig.sim.count("live"), live - 6);
                });
            }
        });
        rig.sim.set("slow=");
    }
}

/// Has the NPU write a buffer, and then the host one word in the middle of a cache line.
fn write_part_of_a_line(rig: &Rig, settings: &str) -> Vec<u32> {
    let device = rig.npu();
    let (mut stream, kernel) =
        (device.stream().unwrap(), npu_kernel(&device, &npu_image()).unwrap());
    let (input, out) =
        (stream.buffer_from(&words(1, 64)).unwrap(), stream.buffer_from(&[0u32; 64]).unwrap());
    unsafe { stream.dispatch(&kernel, 1, args![&input, &input, &out]) }.unwrap();
    stream.synchronize().unwrap();
    rig.sim.set(settings);
    stream.upload(out.slice(5..6).unwrap(), &[99]).unwrap();
    stream.synchronize().unwrap();
    rig.sim.set("ignore=");
    stream.download(&out).unwrap()
}

#[test]
fn writing_part_of_a_cache_line_keeps_a_devices_results_in_the_rest() {
    let (rig, mut expected) = (Rig::new(""), npu_result(&words(1, 64)));
    expected[5] = 99;
    assert_eq!(write_part_of_a_line(&rig, ""), expected);
    expected[..16].fill(0);
    expected[5] = 99;
    assert_eq!(write_part_of_a_line(&rig, "ignore=invalidate"), expected);
}
