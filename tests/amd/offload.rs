//! Offload bundles, as `clang-offload-bundler` writes them.

use std::fs;
use std::io::Write;

use hrx::exec::{Device, Error, args};
use hrx_exec::code::amd::{hsaco::Hsaco, offload::Offload};
use hrx_test_support::{Run, World};

use crate::rig::*;

/// Bundles a kernel `name` for each target, which stores that target's position plus one.
pub fn bundle(name: &str, targets: &[&str], flags: &[&str]) -> Vec<u8> {
    let source = "kernel __attribute__((reqd_work_group_size(1, 1, 1))) void NAME(global uint *out) { *out = N; }";
    let world = World::new();
    let mut bundler = world.command("clang-offload-bundler-19");
    bundler.args(["--type=o", "--bundle-align=4096", "--output=bundle", "--input=/dev/null"]);
    let mut ids = "--targets=host-x86_64-unknown-linux-gnu".to_owned();
    for (number, target) in (1..).zip(targets) {
        let defines = [format!("-DN={number}"), format!("-DNAME={name}")];
        world.write(number.to_string(), clang(source, target, &[&defines[0], &defines[1]]));
        bundler.arg(format!("--input={number}"));
        ids += &format!(",hipv4-amdgcn-amd-amdhsa--{target}");
    }
    bundler.arg(ids).args(flags).ok();
    fs::read(world.path("bundle")).unwrap()
}

fn stored(device: &Device, code: &[u8], entry: Option<&str>) -> hrx::exec::Result<u32> {
    let kernel = device.load(&hrx_conformance::artifact(code, entry)?)?;
    let (mut stream, out) = (device.stream()?, device.buffer::<u32>(1)?);
    unsafe { stream.dispatch(&kernel, 1, args![&out]) }?;
    Ok(stream.download(&out)?[0])
}

/// The forms that older and newer Clangs write, with zlib.
fn with_zlib(plain: &[u8], version: u8) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
    encoder.write_all(plain).unwrap();
    let packed = encoder.finish().unwrap();
    let sizes = match version {
        1 => (plain.len() as u32).to_le_bytes().to_vec(),
        _ => [packed.len() as u64 + 32, plain.len() as u64].map(u64::to_le_bytes).concat(),
    };
    [&b"CCOB"[..], &[version, 0, 0, 0], &sizes, &[0; 8], &packed].concat()
}

#[test]
fn each_gpu_gets_the_code_that_suits_it_best_or_the_list_of_targets() {
    let targets = ["gfx11-generic", "gfx1151", "gfx942:xnack+", "gfx942:xnack-", "gfx1030"];
    let [plain, zstd] = [&[][..], &["--compress"]].map(|flags| bundle("put", &targets, flags));
    assert!(zstd.starts_with(b"CCOB\x02\0\x01\0"));
    let listed = "gfx1030, gfx11-generic, gfx1151, gfx942:xnack+, gfx942:xnack-";
    let rig = Rig::new("");
    for code in [&plain, &zstd, &with_zlib(&plain, 1), &with_zlib(&plain, 3)] {
        assert_eq!(hrx_conformance::artifact(&**code, None).unwrap().report().target, listed);
        let on = |target| {
            rig.sim.set(&format!("devices={target}"));
            stored(&rig.gpu(), code, None)
        };
        assert_eq!(["gfx1100", "gfx1151", "gfx942"].map(|target| on(target).unwrap()), [1, 2, 4]);
        assert!(matches!(refused(on("gfx1201"), &[listed, "gfx1201"]), Error::WrongTarget { .. }));
    }
}

#[test]
fn a_librarys_run_of_bundles_is_searched_for_the_kernel() {
    let first = bundle("first", &["gfx942", "gfx1151"], &["--compress"]);
    let (second, third) = (bundle("second", &["gfx1151"], &[]), bundle("third", &["gfx1201"], &[]));
    let section = [first, vec![0; 999], second, third, vec![0; 9]].concat();
    let rig = Rig::new("devices=gfx1151+gfx1201");
    let device = rig.gpu();
    assert_eq!(stored(&device, &section, Some("first")).unwrap(), 2);
    assert_eq!(stored(&device, &section, Some("second")).unwrap(), 1);
    refused(stored(&device, &section, Some("third")), &["compiled for gfx1201,"]);
    refused(stored(&device, &section, None), &[r#"["first", "second", "third"]"#]);
}

#[test]
fn a_bundle_that_states_no_length_does_not_hide_those_after_it() {
    let newer = bundle("second", &["gfx1151"], &["--compress"]);
    let zstd = [&b"CCOB\x01\0\x01\0"[..], &newer[12..]].concat();
    let [first, third] = ["first", "third"].map(|name| bundle(name, &["gfx1151"], &[]));
    let section = [with_zlib(&first, 1), vec![0; 99], zstd, with_zlib(&third, 1)].concat();
    refused(hrx_conformance::artifact(section, None), &[r#"["first", "second", "third"]"#]);
}

#[test]
fn a_damaged_bundle_is_refused_before_it_takes_memory() {
    let plain = bundle("put", &["gfx942"], &[]);
    let packed = with_zlib(&plain, 3);
    let change = |bytes: &[u8], at: usize, new: &[u8]| {
        [&bytes[..at], new, &bytes[at + new.len()..]].concat()
    };
    for (code, words) in [
        (plain[..plain.len() - 1].to_vec(), "truncated"),
        (packed[..packed.len() - 1].to_vec(), "truncated"),
        (change(&plain, 24, &[0xff; 8]), ""),
        (change(&plain, 24, &[1]), "belong to no bundle"),
        (bundle("put", &[], &[]), "no code for an AMD GPU"),
        (change(&packed, 4, &[9]), "version 9"),
        (change(&packed, 6, &[7]), "compression method 7"),
        (change(&packed, 16, &(1u64 << 40).to_le_bytes()), "the limit is 1073741824"),
        (change(&packed, 16, &100u64.to_le_bytes()), "the 100 bytes that it states"),
    ] {
        refused(hrx_conformance::artifact(code, None), &[words]);
    }
}

#[test]
#[ignore = "HRX_TEST_FATBIN must name the .hip_fatbin section of a HIP library"]
fn a_librarys_kernels_for_gfx1100_load() {
    let section = fs::read(std::env::var_os("HRX_TEST_FATBIN").unwrap()).unwrap();
    let (rig, offload) = (Rig::new("devices=gfx1100"), Offload::parse(&section).unwrap().unwrap());
    let (device, mut total, mut loaded) = (rig.gpu(), 0, 0);
    for (_, code) in offload.objects().filter(|(target, _)| *target == "gfx1100") {
        for name in Hsaco::names(code).unwrap() {
            total += 1;
            match hrx_conformance::artifact(code, Some(&name)).and_then(|it| device.load(&it)) {
                Ok(_) => loaded += 1,
                Err(error) => eprintln!("{error}"),
            }
        }
    }
    eprintln!("{loaded} of {total} kernels load");
    assert!(total > 0 && loaded * 100 >= total * 95);
}
