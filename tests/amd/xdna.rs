//! The loader of NPU images, with no device.

use hrx::exec::{Access, Error, ImageError, ParameterKind};
use hrx_exec::code::amd::xdna::Xdna;
use hrx_loomc_sim::commands::CONTROL_BITS;
use hrx_test_support::{Run, World};

use crate::rig::*;

#[test]
fn llvm_reads_the_test_image_as_the_format_describes() {
    let world = World::new();
    world.write("image.xdna", npu_image().to_bytes());
    let read = world.command("llvm-readobj-19").args(["-h", "-l", "image.xdna"]).ok();
    assert_eq!((read.stdout.matches("PT_LOAD").count(), &*read.stderr), (3, ""));
    read.says(&["32-bit", "Executable (0x2)", "0x108", "0x6C584408"]);
}

#[test]
fn the_report_has_the_target_and_the_bindings() {
    let artifact = hrx_conformance::artifact(npu_image().to_bytes(), None).unwrap();
    let report = artifact.report();
    assert_eq!(
        (&*report.target, &*report.signature.entry, report.resources["columns"]),
        (NPU, "shift", 2)
    );
    let binding = |index: usize| match report.signature.parameters[index].kind {
        ParameterKind::Buffer { access, min_bytes, .. } => (access, min_bytes),
        _ => unreachable!(),
    };
    assert_eq!(
        [0, 1, 2].map(binding),
        [(Access::Read, 256), (Access::Read, 0), (Access::Write, 256)]
    );
    refused(
        hrx_conformance::artifact(npu_image().to_bytes(), Some("other")),
        &["no kernel \"other\"", "shift"],
    );
}

#[test]
fn a_relocation_writes_48_bits_and_keeps_the_rest() {
    let image = Xdna::parse(&npu_image().to_bytes(), None).unwrap();
    let mut memory = vec![0xff; image.storage[0].bytes as usize];
    let (table, input, out) = (0x1_0000, 0xfedc_ba98_7600, 0x2_0000_0000);
    image.load(0, &mut memory, &[0, table], &[input, 0, out]).unwrap();
    let field =
        |at: usize| u64::from_le_bytes(memory[at..at + 8].try_into().unwrap()) ^ CONTROL_BITS;
    assert_eq!(
        [40, 48, 56, 72, 80, 88].map(field),
        [input, out, table + 128, input + 128, out + 128, 0]
    );
    for address in [1 << 48, (1 << 48) - 128, 0x1002] {
        refused(image.check(&[address, 0, out]), &["out of range or misaligned"]);
    }
}

#[test]
fn a_damaged_image_gets_its_own_error() {
    use ImageError::*;
    let invalid = |field| Invalid { field };
    let cases: [(Spoil, ImageError); 14] = [
        (|image| image.version = 3, Version { found: 3, supported: 2 }),
        (|image| image.bound[0].kind = 2, Relocation { kind: 2 }),
        (|image| image.bound[0].offset = 96, OutOfBounds { part: "relocated field" }),
        (|image| image.bound[0].offset = 44, Overlap { parts: "relocated fields" }),
        (|image| image.bound[0].source = 1, invalid("relocation source")),
        (|image| image.fixed[0].source = 0, invalid("relocation source")),
        (|image| image.bound[0].range[1] = 1 << 48, invalid("relocation range")),
        (|image| image.allocations[0].flags = 1, invalid("relocation of immutable storage")),
        (|image| image.allocations[0].loads[1].0 = 92, Overlap { parts: "segments" }),
        (
            |image| image.allocations[1].bytes = 140,
            Oversized { part: "segment", size: 144, limit: 140 },
        ),
        (
            |image| image.allocations[1].bytes = 1 << 30,
            Oversized { part: "storage", size: (1 << 30) + 64, limit: 1 << 30 },
        ),
        (|image| image.invocations[0][2] += 4, OutOfBounds { part: "command" }),
        (|image| image.invocations[0][0] = 1, invalid("command storage")),
        (|image| image.invocations.clear(), invalid("invocation count")),
    ];
    for (spoil, expected) in cases {
        let mut image = npu_image();
        spoil(&mut image);
        match refused(hrx_conformance::artifact(image.to_bytes(), None), &[]) {
            Error::Image(found) => assert_eq!(found, expected),
            other => panic!("{other}"),
        }
    }
}

#[test]
fn an_image_cut_anywhere_is_truncated() {
    let whole = npu_image().to_bytes();
    for len in 7..whole.len() {
        let result = hrx_conformance::artifact(&whole[..len], None);
        assert!(matches!(result, Err(Error::TruncatedArtifact { .. })), "{len}: {result:?}");
    }
}
