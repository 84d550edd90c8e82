//! hrx-rs 0.12.0 examines our bindings and our simulators. Its own ran on real hardware.

use hrx_peer_layouts::fabric::{Engine, Fabric, PreparedGpu};
use hrx_peer_layouts::layout;
use hrx_test_support::{Run, noise, peer};

use crate::rig::*;

#[test]
fn every_layout_constant_and_signature_is_the_peers() {
    for (facts, least) in
        [(layout::amdf(), [70, 35, 300, 40]), (layout::loomc(), [28, 23, 110, 44])]
    {
        let wrong: Vec<_> = facts.iter().filter(|fact| !fact.holds()).collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
        let counts = ["constant", "structure", "field", "function"]
            .map(|kind| facts.iter().filter(|fact| fact.kind == kind).count());

        assert!(counts.iter().zip(least).all(|(count, least)| *count >= least), "{counts:?}");
    }
}

#[test]
fn its_doctor_accepts_both_simulators() {
    let rig = Rig::new("");
    let mut doctor = rig.world.command(peer());
    doctor.arg("doctor").env("AMDF_SIM", "devices=gfx1151+gfx942+npu");
    doctor.env("HRX_RUNTIME_DIR", rig.bundle.path().join("lib"));
    // It exits 0 whatever it finds.
    doctor.ok().says(&[
        "Gpu: Simulated gfx1151 (gfx1151)",
        "Gpu: Simulated gfx942 (gfx942)",
        &format!("Xdna: Simulated npu ({NPU})"),
        "queue 2: Aql v1 user=true kernel=false system-release=true system-acquire=true",
        "Loom compiler: loaded",
    ]);
    doctor.env("AMDF_SIM", "abi=11").ok().says(&["native device discovery: "]);
}

#[test]
fn its_memory_and_queue_calls_succeed() {
    // It opens no GPU that really has memory of its own.
    let rig = Rig::new("local-memory=1");
    let fabric = Fabric::load(rig.bundle.library("device").unwrap().path()).unwrap();
    let devices: Vec<_> =
        fabric.endpoints().unwrap().iter().map(|endpoint| endpoint.open().unwrap()).collect();
    let [gpu, npu] = &devices[..] else { panic!() };
    assert_eq!([gpu, npu].map(|device| device.endpoint().engine()), [Engine::Gpu, Engine::Xdna]);

    let both = fabric.allocate(1000, &devices).unwrap();
    assert_ne!(both.device_address(gpu).unwrap(), both.device_address(npu).unwrap());
    let coherent = fabric.allocate_shared(1000, &devices[..1]).unwrap();
    let local = unsafe { fabric.allocate_device_local(1000, gpu) }.unwrap();
    drop((gpu.queue().unwrap(), gpu.aql_queue(0).unwrap(), gpu.aql_queue(256).unwrap()));

    // Through memory that is not coherent, memory that the host cannot see, and back.
    let (queue, mut expected) = (gpu.sdma_queue().unwrap(), noise(1, 1000));
    let run = |work: PreparedGpu| unsafe { work.dispatch() }.unwrap().wait().unwrap();
    both.write(0, &expected).unwrap();
    run(queue.prepare_copy(&local, 0, &both, 0, 1000).unwrap());
    run(queue.prepare_fill(&local, 100, 200, 0x5a).unwrap());
    expected[100..300].fill(0x5a);
    for buffer in [&both, &coherent] {
        let mut found = vec![0; 1000];
        run(queue.prepare_copy(buffer, 0, &local, 0, 1000).unwrap());
        buffer.read(0, &mut found).unwrap();
        assert_eq!(found, expected);
    }
}
