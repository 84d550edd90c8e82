//! clang's machine code, run by the simulator on each family of GPU.

use std::time::Duration;

use hrx::exec::{Arg, Error, Grid, args};
use hrx_exec::code::amd::hsaco::Hsaco;
use hrx_test_support::noise;

use crate::rig::*;

#[test]
fn a_vector_add_on_views_gives_the_right_sums() {
    on_each_gpu(|_, device| {
        let mut stream = device.stream().unwrap();
        let values: Vec<_> = (0..2000).map(|at| (at * at % 101) as f32 / 4.0).collect();
        let (input, out) =
            (stream.buffer_from(&values).unwrap(), stream.buffer_from(&[-1f32; 1002]).unwrap());
        let (a, b) = (input.slice(3..1003).unwrap(), input.slice(999..1999).unwrap());
        let args = args![a, b, out.slice(1..1001).unwrap(), 1000u32];
        unsafe { stream.dispatch(&kernel(device, "add"), 16, args) }.unwrap();
        let sums = (0..1000).map(|at| values[at + 3] + values[at + 999]);
        let expected: Vec<_> = [-1.0].into_iter().chain(sums).chain([-1.0]).collect();
        assert_eq!(stream.download(&out).unwrap(), expected);
    });
}

#[test]
fn arguments_of_every_size_land_at_their_offsets() {
    on_each_gpu(|_, device| {
        let (mut stream, out) = (device.stream().unwrap(), device.buffer::<u32>(7).unwrap());
        let triple = [5u32, 6, 7].map(u32::to_le_bytes);
        let args = args![1u8, &out, 0x202u16, 0x4_0000_0003u64, Arg::bytes(triple.as_flattened())];
        unsafe { stream.dispatch(&kernel(device, "mixed"), 1, args) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), [1, 0x202, 3, 4, 5, 6, 7]);
    });
}

#[test]
fn a_grid_of_three_dimensions_runs_each_thread_once() {
    on_each_gpu(|_, device| {
        let (mut stream, places) = (device.stream().unwrap(), kernel(device, "places"));
        let out = stream.buffer_from(&[0u32; 96]).unwrap();
        let grid = Grid::from([2, 3, 4]);
        assert!(matches!(
            unsafe { stream.dispatch(&places, grid, args![&out]) },
            Err(Error::NoWorkgroup)
        ));
        unsafe { stream.dispatch(&places, grid.with_workgroup([2, 2, 1]), args![&out]) }.unwrap();
        let expected: Vec<_> = (0..96).map(|at| at % 4 + at / 4 % 6 * 10 + at / 24 * 100).collect();
        assert_eq!(stream.download(&out).unwrap(), expected);
    });
}

#[test]
fn lds_and_relocated_globals_work() {
    on_each_gpu(|_, device| {
        let mut stream = device.stream().unwrap();
        let mut expected = words(1, 128);
        let values = stream.buffer_from(&expected).unwrap();
        unsafe { stream.dispatch(&kernel(device, "reverse"), 2, args![&values]) }.unwrap();
        expected.chunks_mut(64).for_each(<[_]>::reverse);
        assert_eq!(stream.download(&values).unwrap(), expected);

        unsafe { stream.dispatch(&kernel(device, "globals"), 1, args![&values]) }.unwrap();
        assert_eq!(stream.download(values.slice(..64).unwrap()).unwrap(), [5; 64]);
    });
}

#[test]
fn more_scratch_takes_a_new_ring_and_keeps_the_order() {
    on_each_gpu(|rig, device| {
        let (mut stream, before) = (device.stream().unwrap(), rig.sim.count("user_queue_create"));
        let values = stream.buffer_from(&words(1, 64)).unwrap();
        rig.sim.set("hold=1");
        for (name, last) in [("spill", 15u32), ("spill_more", 299), ("spill", 15)] {
            stream.flush().unwrap();
            unsafe { stream.dispatch(&kernel(device, name), 1, args![&values, last]) }.unwrap();
        }
        stream.flush().unwrap();
        rig.sim.set("hold=");
        let expected: Vec<_> = words(1, 64).iter().map(|word| word + 3).collect();
        assert_eq!(stream.download(&values).unwrap(), expected);
        assert_eq!(rig.sim.count("user_queue_create") - before, 2);
    });
}

#[test]
fn scratch_is_not_rounded_up_past_what_a_queue_can_describe() {
    // With this many, 64 KiB for each thread is exactly 4 GiB.
    let rig = Rig::new("compute-units=32");
    let (device, mut code) = (rig.gpu(), code("gfx1151").to_vec());
    let descriptor = Hsaco::parse(&code, Some("spill")).unwrap().kernel.descriptor;
    code[descriptor as usize + 4..][..4].copy_from_slice(&40_000u32.to_le_bytes());
    let spill = device.load(&hrx_conformance::artifact(code, Some("spill")).unwrap()).unwrap();
    let mut stream = device.stream().unwrap();
    let values = stream.buffer_from(&[1u32; 64]).unwrap();
    unsafe { stream.dispatch(&spill, 1, args![&values, 15u32]) }.unwrap();
    assert_eq!(stream.download(&values).unwrap(), [2; 64]);
}

#[test]
fn a_kernel_that_needs_too_much_scratch_or_lds_is_refused_when_loaded() {
    on_each_gpu(|rig, device| {
        let target = &device.info().target;
        let error = refused(device.load(&artifact(target, "spill_most")), &["scratch"]);
        assert!(matches!(error, Error::OverLimit { value: 120_000.., .. }));

        // clang itself refuses this, so the descriptor is changed afterwards.
        let mut code = code(target).to_vec();
        let descriptor = Hsaco::parse(&code, Some("reverse")).unwrap().kernel.descriptor;
        code[descriptor as usize..][..4].copy_from_slice(&65537u32.to_le_bytes());
        let artifact = hrx_conformance::artifact(code, Some("reverse")).unwrap();
        refused(device.load(&artifact), &["LDS in bytes is 65537, and the limit is 65536"]);
        assert_eq!(rig.sim.count("dispatches"), 0);
    });
}

#[test]
fn code_for_another_target_is_refused_and_generic_code_runs() {
    on_each_gpu(|_, device| {
        let own = &device.info().target;
        let other = TARGETS.into_iter().find(|target| target != own).unwrap();
        let error = refused(device.load(&artifact(other, "add")), &[other, own]);
        assert!(matches!(error, Error::WrongTarget { .. }));
        refused(npu_kernel(device, &npu_image()), &[NPU, own]);

        let no_ecc = hrx_conformance::artifact(clang(KERNELS, "gfx942:sramecc-", &[]), Some("add"));
        refused(device.load(&no_ecc.unwrap()), &["compiled for gfx942:sramecc-"]);

        let generic = clang(KERNELS, "gfx11-generic", &["-mcode-object-version=6"]);
        let loaded = device.load(&hrx_conformance::artifact(generic, Some("triple")).unwrap());
        if own != "gfx1151" {
            return drop(refused(loaded, &["gfx11-generic"]));
        }
        let mut stream = device.stream().unwrap();
        let (input, out) =
            (stream.buffer_from(&[4u32; 64]).unwrap(), device.buffer::<u32>(64).unwrap());
        unsafe { stream.dispatch(&loaded.unwrap(), 1, args![&input, &out]) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), [12; 64]);
    });
}

#[test]
fn copies_and_fills_are_exact_at_every_alignment() {
    on_each_gpu(|_, device| {
        let mut stream = device.stream().unwrap();
        let (source, mut expected) = (noise(1, 128), noise(2, 128 * 17 * 7));
        let (from, to) =
            (stream.buffer_from(&source).unwrap(), stream.buffer_from(&expected).unwrap());
        let cases = (0..17).flat_map(|at| [0, 1, 2, 4, 7, 16, 20].map(|skew| (at, skew)));
        for (index, (at, skew)) in cases.enumerate() {
            let (start, len) = (index * 128 + at, 1 + index % 50);
            let (copied, filled) = (start..start + len, start + len + 1..start + 2 * len + 1);
            stream
                .copy(to.slice(copied.clone()).unwrap(), from.slice(skew..skew + len).unwrap())
                .unwrap();
            expected[copied].copy_from_slice(&source[skew..skew + len]);
            stream.fill(to.slice(filled.clone()).unwrap(), index as u8).unwrap();
            expected[filled].fill(index as u8);
        }
        assert_eq!(stream.download(&to).unwrap(), expected);

        let halves = stream.buffer_from(&[0u16; 40]).unwrap();
        stream.fill(halves.slice(1..38).unwrap(), 0x1234).unwrap();
        assert_eq!(stream.download(&halves).unwrap(), [&[0][..], &[0x1234; 37], &[0; 2]].concat());
    });
}

#[test]
fn a_graph_orders_only_what_depends_and_may_outgrow_the_ring() {
    let rig = Rig::new("");
    let (device, mut expected) = (rig.gpu(), words(1, 64));
    let (mut stream, triple) = (device.stream().unwrap(), kernel(&device, "triple"));
    let buffers: Vec<_> = (0..5).map(|_| stream.buffer_from(&expected).unwrap()).collect();
    stream.synchronize().unwrap();

    let (mut fan, before) = (device.graph(), rig.sim.count("unordered"));
    for out in &buffers[1..] {
        unsafe { fan.dispatch(&triple, 1, args![&buffers[0], out]) }.unwrap();
    }
    stream.launch(&fan.finish().unwrap()).unwrap();
    stream.synchronize().unwrap();
    assert_eq!(rig.sim.count("unordered") - before, 3);

    // The ring has 1024 slots, and a chunk of argument blocks as many.
    let mut chain = device.graph();
    for step in 0..1500 {
        unsafe { chain.dispatch(&triple, 1, args![&buffers[step % 2], &buffers[1 - step % 2]]) }
            .unwrap();
    }
    let chain = chain.finish().unwrap();
    (0..2).for_each(|_| stream.launch(&chain).unwrap());
    expected.iter_mut().for_each(|word| *word = word.wrapping_mul(3u32.wrapping_pow(3000)));
    assert_eq!(stream.download(&buffers[0]).unwrap(), expected);
}

#[test]
fn argument_blocks_are_reused_only_after_their_work() {
    let rig = Rig::new("");
    let device = rig.gpu();
    let (mut stream, out) = (device.stream().unwrap(), device.buffer::<u32>(6000).unwrap());
    for at in 0..6000 {
        stream.fill(out.slice(at..=at).unwrap(), at as u32).unwrap();
    }
    assert_eq!(stream.download(&out).unwrap(), Vec::from_iter(0..6000));
    let before = rig.sim.count("memory_create");
    for at in 0..6000 {
        stream.fill(out.slice(at..=at).unwrap(), 0).unwrap();
        if at % 100 == 0 {
            stream.synchronize().unwrap();
        }
    }
    assert!(rig.sim.count("memory_create") <= before + 1);
}

#[test]
fn argument_blocks_are_reused_when_every_batch_starts_with_a_wait() {
    let rig = Rig::new("drain=1");
    let device = rig.gpu();
    let (mut consumer, out) = (device.stream().unwrap(), device.buffer::<u32>(1).unwrap());
    rig.sim.set("drain=");
    let (mut producer, before) = (device.stream().unwrap(), rig.sim.count("memory_create"));
    for _ in 0..40 {
        rig.sim.set("hold=1");
        producer.fill(&out, 1).unwrap();
        consumer.wait_for(&producer.event().unwrap()).unwrap();
        (0..200).for_each(|_| consumer.fill(&out, 0).unwrap());
        rig.sim.set("hold=");
        producer.synchronize().unwrap();
        consumer.synchronize().unwrap();
    }
    // The producer has one chunk of 1024 blocks, and the consumer takes turns with two.
    assert_eq!(rig.sim.count("memory_create") - before, 3);
}

#[test]
fn a_gpu_with_no_memory_or_clock_of_its_own_still_works() {
    let rig = Rig::new("no-timestamps=1");
    let mut stream = rig.gpu().stream().unwrap();
    let values = stream.buffer_from(&words(1, 100)).unwrap();
    assert_eq!(stream.download(&values).unwrap(), words(1, 100));
    refused(stream.timestamp(), &["a timestamp is not supported"]);
}

#[test]
fn timestamps_span_the_work_between_them() {
    let rig = Rig::new("");
    let mut stream = rig.gpu().stream().unwrap();
    let start = stream.timestamp().unwrap();
    stream.synchronize().unwrap();
    std::thread::sleep(Duration::from_millis(5));
    assert!(stream.timestamp().unwrap().since(&start).unwrap() >= Duration::from_millis(5));
}
