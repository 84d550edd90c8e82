//! The simulators catch the mistakes that the other tests rely on them to catch.

use std::ptr::{null, null_mut};

use hrx_amdf_sim::abi::*;
use hrx_amdf_sim::client::{Bare, Page};
use hrx_loomc_sim::abi as loom;

use crate::rig::*;

/// A barrier that counts down the signal at `address`.
fn barrier(address: u64) -> [u32; 16] {
    let mut packet = [0; 16];
    (packet[0], packet[14], packet[15]) = (0x1503, address as u32, (address >> 32) as u32);
    packet
}

fn signal(gpu: &Bare) -> Page {
    let page = gpu.page(MEMORY_FLAG_HOST_COHERENT);
    unsafe { page.host.cast::<[u64; 8]>().write([1, 1, 0, 0, 0, 0, 0, 0]) };
    page
}

#[track_caller]
fn caught(rig: &Rig, words: &str) {
    let mut misuse = String::new();
    eventually(|| {
        misuse = rig.misuse();
        !misuse.is_empty()
    });
    assert!(misuse.contains(words), "{misuse}");
}

#[test]
fn libamdf_catches_wrong_sizes_and_a_wrong_teardown_order() {
    let rig = Rig::new("").leaking();
    let gpu = rig.sim.bare();
    let (core, page, ring) = (gpu.core, gpu.page(0), gpu.ring());
    unsafe {
        let mut info = EndpointInfo::default();
        info.structure_size -= 8;
        core.endpoint_query_info.unwrap()(gpu.endpoint, &mut info);
        caught(&rig, "EndpointInfo has the wrong size");
        core.host_mapping_cache_control.unwrap()(page.mapping, HOST_CACHE_OPERATION_FLUSH, 1, 4096);
        caught(&rig, "wrong size: 4096 bytes at 1");

        core.endpoint_close.unwrap()(gpu.endpoint);
        caught(&rig, "wrong teardown order: a device is still live");
        core.device_destroy.unwrap()(gpu.device);
        caught(&rig, "wrong teardown order: a user queue is still live");
        core.user_queue_destroy.unwrap()(ring.queue);
        caught(&rig, "wrong teardown order: a queue mapping is still live");
        core.memory_destroy.unwrap()(page.memory);
        caught(&rig, "wrong teardown order: a host mapping is still live");
        (0..2).for_each(|_| _ = core.host_mapping_destroy.unwrap()(page.mapping));
        caught(&rig, "is not a live host mapping");
    }
}

#[test]
fn libamdf_catches_a_wrong_doorbell_an_early_free_and_a_missing_flush() {
    let rig = Rig::new("").leaking();
    let gpu = rig.sim.bare();
    let (mut ring, page) = (gpu.ring(), signal(&gpu));
    let index = ring.write(&[barrier(page.address)]);
    unsafe {
        gpu.core.host_mapping_destroy.unwrap()(page.mapping);
        gpu.core.memory_destroy.unwrap()(page.memory);
    }
    caught(&rig, "early free");
    ring.ring(index);
    eventually(|| unsafe { page.host.add(1).read_volatile() } == 0);
    assert_eq!(rig.misuse(), "");

    let index = ring.write(&[barrier(0)]);
    ring.ring(index + 1);
    caught(&rig, "wrong doorbell");

    let (mut ring, commands) = (gpu.ring(), gpu.page(0));
    let mut vendor = [0; 16];
    let address = commands.address;
    vendor[..6].copy_from_slice(&[
        0x1_0100,
        0xc002_3f00,
        address as u32,
        (address >> 32) as u32,
        1 << 23 | 8,
        10,
    ]);
    unsafe { commands.host.cast::<[u32; 8]>().write([0xc006_5800, 0, !0, 0xff, 0, 0, 10, 0xc3b1]) };
    let index = ring.write(&[vendor]);
    ring.ring(index);
    // The device goes on with what memory held before, and stops at that.
    eventually(|| unsafe {
        let mut status = UserQueueStatus::default();
        gpu.core.user_queue_query_status.unwrap()(ring.queue, &mut status);
        status.state != QUEUE_STATE_ACTIVE
    });
    caught(&rig, "missing flush");
}

#[test]
fn libloomc_catches_a_wrong_order_a_wrong_owner_and_a_shared_workspace() {
    let rig = Rig::new("").leaking();
    let find = |name: &std::ffi::CStr| Ok::<_, ()>(rig.loom(name.to_str().unwrap()));
    let (mut environment, mut context, mut builder, mut workspace) =
        (null_mut(), null_mut(), null_mut(), null_mut());
    unsafe {
        let call = loom::Functions::load(find).unwrap();
        let system = (call.allocator_system)();
        (call.target_environment_create_amdgpu)(Default::default(), &mut environment);
        caught(&rig, "not the system allocator");
        (call.target_environment_create_amdgpu)(system, &mut environment);
        let chained =
            loom::ContextTargetOptions { target_environment: environment, ..Default::default() };
        let options =
            loom::ContextOptions { next: (&raw const chained).cast(), ..Default::default() };
        (call.context_create)(
            &loom::ContextOptions { structure_size: 16, ..options },
            system,
            &mut context,
        );
        caught(&rig, "ContextOptions has the wrong size");
        (call.context_create)(&options, system, &mut context);

        (call.link_index_builder_allocate)(context, null(), system, &mut builder);
        (0..2).for_each(|_| {
            _ = (call.link_index_builder_finish)(builder, &mut null_mut(), &mut null_mut())
        });
        caught(&rig, "the builder has finished");
        (call.linker_release)(context.cast());
        caught(&rig, "is not a live Linker");
        (0..2).for_each(|_| (call.context_release)(context));
        caught(&rig, "is not a live Context");

        (call.workspace_create)(null(), system, &mut workspace);
        let (link, workspace) = (call.link_module, workspace as usize);
        let misuse = || link(null_mut(), workspace as *mut _, null(), null_mut(), null_mut());
        eventually(|| {
            std::thread::scope(|scope| {
                (0..4).for_each(|_| _ = scope.spawn(|| (0..2000).for_each(|_| _ = misuse())));
            });
            rig.misuse().contains("another thread is using the Workspace")
        });
    }
}
