//! Negotiating the tables, and finding and opening devices.

use hrx::exec::{Device, DeviceKind, Error, Selector, devices};

use crate::rig::*;

#[test]
fn another_version_is_refused_with_both_numbers() {
    let rig = Rig::new("");
    for (setting, table, found, supported) in [
        ("abi", "core", 20, 10),
        ("abi", "core", 9, 10),
        ("gpu-version", "GPU", 3, 2),
        ("xdna-version", "XDNA", 1, 2),
    ] {
        rig.sim.set(&format!("{setting}={found}"));
        let words = format!("{table} table is version {found}, and hrx needs version {supported}");
        assert!(matches!(refused(devices(&rig.bundle), &[&words]), Error::AbiVersion { .. }));
        rig.sim.set(&format!("{setting}="));
    }
    assert_eq!(rig.sim.count("instance_create"), 0);
}

#[test]
fn a_short_or_incomplete_table_is_refused_before_any_call() {
    let rig = Rig::new("");
    for (setting, words) in [
        ("short-table=core", "core table has 392 bytes, not 400"),
        ("short-table=gpu", "GPU table has 64 bytes, not 72"),
        ("short-table=xdna", "XDNA table has 144 bytes, not 152"),
        ("short-table= null-entry=1", "core table lacks memory_destroy"),
    ] {
        rig.sim.set(setting);
        assert!(matches!(refused(devices(&rig.bundle), &[words]), Error::AbiTable { .. }));
    }
    assert_eq!(rig.sim.count("instance_create"), 0);
}

#[test]
fn listing_activates_nothing_and_says_what_is_untested() {
    let rig = Rig::new("devices=npu+gfx1030+gfx942+gfx1151");
    let found = devices(&rig.bundle).unwrap();
    let targets: Vec<_> = found.iter().map(|info| (info.kind, &*info.target)).collect();
    let gpu = DeviceKind::Gpu;
    assert_eq!(
        targets,
        [(gpu, "gfx1030"), (gpu, "gfx942"), (gpu, "gfx1151"), (DeviceKind::Npu, NPU)]
    );
    assert_eq!((found[1].limits.subgroup_size, found[2].limits.subgroup_size), (64, 32));
    assert!(found[2].runs(NPU) && !found[1].runs(NPU));
    for words in ["simulated, not hardware", "has not yet run on AMD hardware"] {
        assert!(found.iter().all(|info| info.to_string().contains(words)));
    }
    assert_eq!(rig.sim.count("gpu.device_create") + rig.sim.count("xdna.device_create"), 0);

    refused(Device::open(&rig.bundle, Selector::Index(0)), &["only on gfx942, gfx950, gfx1100"]);
    assert_eq!(rig.gpu().info().target, "gfx942");
}

#[test]
fn one_device_that_cannot_be_used_hides_no_other() {
    let rig = Rig::new("devices=gfx942+gfx1151+npu no-xdna-table=1 fail=endpoint_open fail-with=8");
    let found = devices(&rig.bundle).unwrap();
    let reasons: Vec<_> = found.iter().map(|info| info.unusable.as_deref()).collect();
    let (denied, no_npu) = (
        "endpoint_open failed with PERMISSION_DENIED",
        "this libamdf was built without NPU support",
    );
    assert_eq!(reasons, [Some(denied), None, Some(no_npu)]);
    assert!(!found[1].runs(NPU));
}

#[test]
fn a_machine_with_no_device_says_so() {
    let rig = Rig::new("devices=none");
    refused(
        Device::open(&rig.bundle, Selector::GpuOrCpu),
        &["no device that the bundle can drive"],
    );
}

#[test]
fn an_old_kernel_gets_one_instance_that_lasts_until_exit() {
    let rig = Rig::new("old-kernel=1").leaking();
    for _ in 0..2 {
        let mut stream = rig.gpu().stream().unwrap();
        let buffer = stream.buffer_from(&[1u8, 2, 3]).unwrap();
        assert_eq!(stream.download(&buffer).unwrap(), [1, 2, 3]);
    }
    // The instance, its two endpoints and the GPU.
    assert_eq!(rig.sim.count("live"), 4);
}
