//! The NPU alone, and between two GPU kernels.

use std::time::Duration;

use hrx::exec::{Buffer, Device, Error, Kernel, args};
use hrx_loomc_sim::xdna::Image;

use crate::rig::*;

fn run_once(device: &Device, image: &Image) -> Vec<u32> {
    let (mut stream, kernel) = (device.stream().unwrap(), npu_kernel(device, image).unwrap());
    let (input, out) =
        (stream.buffer_from(&words(1, 64)).unwrap(), device.buffer::<u32>(64).unwrap());
    unsafe { stream.dispatch(&kernel, 1, args![&input, &input, &out]) }.unwrap();
    stream.download(&out).unwrap()
}

#[test]
fn one_kernel_runs_on_changing_bindings_from_two_threads() {
    let rig = Rig::new("");
    let device = rig.npu();
    let kernel = npu_kernel(&device, &npu_image()).unwrap();
    std::thread::scope(|scope| {
        for seed in 1..3 {
            let (mut stream, kernel) = (device.stream().unwrap(), &kernel);
            scope.spawn(move || {
                let values = words(seed, 640);
                let (input, out) =
                    (stream.buffer_from(&values).unwrap(), stream.buffer_from(&values).unwrap());
                for at in (0..640).step_by(64) {
                    let [input, out] =
                        [&input, &out].map(|buffer| buffer.slice(at..at + 64).unwrap());
                    unsafe { stream.dispatch(kernel, 1, args![input, input, out]) }.unwrap();
                }
                assert_eq!(
                    stream.download(&out).unwrap(),
                    Vec::from_iter(values.chunks(64).flat_map(npu_result))
                );
            });
        }
    });
    assert_eq!(rig.sim.count("gpu.device_create"), 0);
}

#[test]
fn a_wrong_relocation_or_a_missing_cache_call_gives_a_wrong_result() {
    let rig = Rig::new("");
    let (device, expected) = (rig.npu(), npu_result(&words(1, 64)));
    assert_eq!(run_once(&device, &npu_image()), expected);

    let (mut fixed, mut bound) = (npu_image(), npu_image());
    fixed.fixed[0].addend -= 4;
    bound.bound[0].addend += 4;
    assert_ne!(run_once(&device, &fixed), expected);
    assert_ne!(run_once(&device, &bound), expected);

    rig.sim.set("ignore=invalidate");
    assert_ne!(run_once(&device, &npu_image()), expected);
    rig.sim.set("ignore=");

    let (mut stream, kernel) =
        (device.stream().unwrap(), npu_kernel(&device, &npu_image()).unwrap());
    let (input, out) = (device.buffer::<u32>(64).unwrap(), device.buffer::<u32>(64).unwrap());
    for ignore in ["", "flush"] {
        rig.sim.set(&format!("ignore={ignore}"));
        stream.upload(&input, &words(u32::from(ignore.is_empty()), 64)).unwrap();
        unsafe { stream.dispatch(&kernel, 1, args![&input, &input, &out]) }.unwrap();
        // The second time, the NPU still sees the first input.
        assert_eq!(stream.download(&out).unwrap(), expected);
    }
    assert!(rig.misuse().contains("missing flush"));
}

#[test]
fn one_graph_runs_gpu_then_npu_then_gpu_with_no_copy() {
    let rig = Rig::new("");
    let device = rig.gpu();
    let (triple, shift) = (kernel(&device, "triple"), npu_kernel(&device, &npu_image()).unwrap());
    let [input, out] = [(); 2].map(|()| device.buffer::<u32>(64).unwrap());
    let snooped = rig.sim.count("snooped");
    let [to_npu, from_npu] = [(); 2].map(|()| device.shared_buffer::<u32>(64).unwrap());
    assert_eq!(rig.sim.count("snooped"), snooped, "coherence is slow, and breaks some atomics");
    let mut graph = device.graph();
    unsafe {
        graph.dispatch(&triple, 1, args![&input, &to_npu]).unwrap();
        graph.dispatch(&shift, 1, args![&to_npu, &to_npu, &from_npu]).unwrap();
        graph.dispatch(&triple, 1, args![&from_npu, &out]).unwrap();
    }
    let (graph, mut stream) = (graph.finish().unwrap(), device.stream().unwrap());

    // Several rounds are queued before the NPU may start, so nothing can depend on timing.
    rig.sim.set("hold-npu=1");
    let round = |seed| {
        stream.upload(&input, &words(seed, 64)).unwrap();
        stream.launch(&graph).unwrap();
        stream.read(&out).unwrap()
    };
    let results: Vec<_> = (0..4).map(round).collect();
    eventually(|| rig.sim.count("kernel_queue_submit") == 1);
    assert!(matches!(
        results[0].event().wait_timeout(Duration::from_millis(20)),
        Err(Error::Timeout { .. })
    ));
    assert_eq!(rig.sim.count("dispatches"), 2);
    rig.sim.set("hold-npu=");

    let triple = |words: Vec<u32>| Vec::from_iter(words.iter().map(|word| word * 3));
    for (seed, result) in (0..).zip(results) {
        assert_eq!(result.wait().unwrap(), triple(npu_result(&triple(words(seed, 64)))));
    }
    // Each round is an upload, the two kernels and a read.
    assert_eq!((rig.sim.count("dispatches"), rig.sim.count("npu-runs")), (16, 4));
}

#[test]
fn between_gpu_kernels_a_wrong_relocation_or_a_missing_flush_gives_a_wrong_result() {
    let rig = Rig::new("");
    let device = rig.gpu();
    let (triple, mut stream) = (kernel(&device, "triple"), device.stream().unwrap());
    let (input, out) =
        (stream.buffer_from(&words(1, 64)).unwrap(), device.buffer::<u32>(64).unwrap());
    let [to_npu, first, second, third] =
        [(); 4].map(|()| device.shared_buffer::<u32>(128).unwrap());
    let mut chain = |shift: &Kernel, from_npu: &Buffer<u32>| {
        let mut graph = device.graph();
        unsafe {
            graph.dispatch(&triple, 1, args![&input, &to_npu]).unwrap();
            graph.dispatch(shift, 1, args![&to_npu, &to_npu, from_npu]).unwrap();
            graph.dispatch(&triple, 1, args![from_npu, &out]).unwrap();
        }
        stream.launch(&graph.finish().unwrap()).unwrap();
        stream.download(&out).unwrap()
    };
    let (shift, mut damaged) = (npu_kernel(&device, &npu_image()).unwrap(), npu_image());
    damaged.bound[0].addend += 4;
    assert_ne!(chain(&npu_kernel(&device, &damaged).unwrap(), &first), chain(&shift, &first));

    let right = chain(&shift, &first);
    assert_eq!(chain(&shift, &second), right);
    // The NPU does not see its commands' new addresses, and writes to the second buffer again.
    rig.sim.set("ignore=flush");
    assert_ne!(chain(&shift, &third), right);
    assert!(rig.misuse().contains("missing flush"));
}

#[test]
fn bindings_are_checked_before_anything_is_submitted() {
    let rig = Rig::new("");
    let (device, mut image) = (rig.gpu(), npu_image());
    image.bindings[2].offsets = [0, 64];
    let (mut stream, kernel) = (device.stream().unwrap(), npu_kernel(&device, &image).unwrap());
    let [input, out] = [(); 2].map(|()| device.shared_buffer::<u32>(128).unwrap());
    let private = device.buffer::<u32>(64).unwrap();
    for (out, groups, words) in [
        (private.view(), 1, "a buffer from `Device::shared_buffer`"),
        (out.slice(..63).unwrap(), 1, "at least 256 bytes"),
        (out.slice(1..).unwrap(), 1, "a multiple of 64 bytes"),
        (out.slice(32..).unwrap(), 1, "starts between bytes 0 and 64"),
        (out.view(), 2, "workgroups of an NPU kernel"),
    ] {
        refused(unsafe { stream.dispatch(&kernel, groups, args![&input, &input, out]) }, &[words]);
    }
    stream.synchronize().unwrap();
    assert_eq!(rig.sim.count("kernel_queue_submit"), 0);
}

#[test]
fn an_image_that_does_not_fit_the_npu_is_refused() {
    let rig = Rig::new("");
    let device = rig.npu();
    let cases: [(Spoil, &str); 5] = [
        (|image| image.profile = *b"STRIX\0\0\x01", "compiled for amd.xdna.strix.17f0_10"),
        (|image| image.profile[7] = 2, "compiled for NPU profile 0x535848414c4f0002"),
        (|image| image.columns = 9, "NPU columns is 9, and the limit is 8"),
        (|image| image.allocations[0].alignment = 4096, "command alignment"),
        (|image| image.bindings[0].kinds[1] = 2, "a host-coherent binding"),
    ];
    for (spoil, words) in cases {
        let mut image = npu_image();
        spoil(&mut image);
        refused(npu_kernel(&device, &image), &[words]);
    }
    refused(device.load(&artifact("gfx1151", "add")), &["compiled for gfx1151"]);
    assert_eq!(rig.sim.count("context_create"), 0);
}
