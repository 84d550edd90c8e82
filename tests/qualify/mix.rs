//! A code object's instruction mix, against LLVM's disassembler.

use std::collections::BTreeMap;

use hrx::exec::Report;
use hrx_test_support::{Run, World, repository};

use crate::lab::{Lab, data};

fn class(mnemonic: &str) -> &'static str {
    match mnemonic.split('_').collect::<Vec<_>>()[..] {
        ["v", "wmma" | "mfma", ..] => "matrix",
        ["v", ..] => "vector",
        ["ds", ..] => "lds",
        ["s", "waitcnt" | "wait", ..] => "waits",
        ["s", "barrier", ..] => "barriers",
        ["s", "load", ..] | ["global" | "buffer" | "scratch" | "flat", ..] => "memory",
        _ => "scalar",
    }
}

#[test]
fn each_class_has_as_many_instructions_as_llvm_objdump_shows() {
    let world = World::new();
    let sources = [data("mix.cl"), world.read(repository().join("tests/amd/kernels.cl"))];
    for target in ["gfx1151", "gfx942", "gfx1201"] {
        let mut seen = BTreeMap::<_, u64>::new();
        for source in &sources {
            let code = hrx_loomc_sim::clang::build(source, target, &[]).unwrap();
            let file = world.write("kernels.hsaco", &code);
            let symbols =
                world.command("llvm-nm-19").args(["-S", "--defined-only"]).arg(&file).ok().stdout;
            for line in symbols.lines() {
                let [start, size, "T", name] = line.split(' ').collect::<Vec<_>>()[..] else {
                    continue;
                };
                let [start, size] = [start, size].map(|hex| u64::from_str_radix(hex, 16).unwrap());
                let range = [
                    format!("--start-address={start}"),
                    format!("--stop-address={}", start + size),
                ];
                let listing =
                    world.command("llvm-objdump-19").arg("-d").args(range).arg(&file).ok().stdout;
                let mut expected = BTreeMap::new();
                for line in listing.lines().filter(|line| line.starts_with('\t')) {
                    let class = class(line.split_whitespace().next().unwrap());
                    *expected.entry(class.to_owned()).or_default() += 1;
                    *seen.entry(class).or_default() += 1;
                }
                let mut report = Report::from_code(&code, Some(name)).unwrap();
                report.instructions.retain(|_, count| *count > 0);
                assert_eq!(
                    (report.instructions, report.resources["code_bytes"]),
                    (expected, size),
                    "{name} for {target}"
                );
                if (name, target) == ("mix", "gfx1151") {
                    assert!(report.resources["vector_spills"] > 0);
                }
            }
        }
        assert_eq!(seen.len(), 7, "{seen:?}");
    }
}
