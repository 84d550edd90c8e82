//! The loader of code objects, on clang's output and beside `llvm-readobj`.

use std::collections::BTreeMap;
use std::fs;

use hrx::exec::{Error, ImageError};
use hrx_exec::code::amd::arguments::ArgumentKind;
use hrx_exec::code::amd::hsaco::Hsaco;
use hrx_test_support::{Run, World, repository};
use serde_json::Value;

use crate::rig::*;

type Fields = BTreeMap<String, String>;

/// What `llvm-readobj` says of a code object.
struct Llvm {
    json: Value,
    /// Each kernel's fields, and those of its arguments.
    kernels: Vec<(Fields, Vec<Fields>)>,
    notes: String,
}

fn llvm(code: &[u8]) -> Llvm {
    let world = World::new();
    world.write("code", code);
    let read = |flags: &[&str]| world.command("llvm-readobj-19").args(flags).arg("code").ok();
    let json = read(&["--elf-output-style=JSON", "-l", "-S", "-r", "--dyn-syms"]).json()[0].take();
    let (notes, mut kernels) = (read(&["--notes"]).stdout, Vec::<(Fields, Vec<Fields>)>::new());
    for line in notes.lines() {
        let text = line.trim_start_matches([' ', '-']);
        let Some((key, value)) = text.strip_prefix('.').and_then(|text| text.split_once(':'))
        else {
            continue;
        };
        let (depth, is_new) = (line.len() - text.len(), line.trim_start().starts_with('-'));
        kernels.extend((depth == 4 && is_new).then(Default::default));
        let (kernel, arguments) = kernels.last_mut().unwrap();
        arguments.extend((depth == 8 && is_new).then(Fields::new));
        let fields = if depth == 4 { kernel } else { arguments.last_mut().unwrap() };
        fields.insert(key.into(), value.trim().trim_matches('\'').into());
    }
    Llvm { json, kernels, notes }
}

impl Llvm {
    /// The entries of a list, each of which LLVM wraps in an object with one key.
    fn list(&self, name: &str, key: &str) -> Vec<&Value> {
        self.json[name].as_array().unwrap().iter().map(|entry| &entry[key]).collect()
    }

    fn symbol(&self, name: &str) -> u64 {
        let symbols = self.list("DynamicSymbols", "Symbol");
        number(&symbols.iter().find(|symbol| symbol["Name"]["Name"] == name).unwrap()["Value"])
    }

    fn section(&self, name: &str) -> usize {
        let sections = self.list("Sections", "Section");
        number(&sections.iter().find(|section| section["Name"]["Name"] == name).unwrap()["Offset"])
            as usize
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn the_loader_agrees_with_llvm_on_every_kernel() {
    let builds: [(&str, &[&str]); 6] = [
        ("gfx1201", &[]),
        ("gfx1151", &[]),
        ("gfx1151", &["-mwavefrontsize64", "-mcumode", "-Wl,-s"]),
        ("gfx1151", &["-mcode-object-version=4", "-g"]),
        ("gfx942", &[]),
        ("gfx942", &["-mcode-object-version=6", "-cl-kernel-arg-info"]),
    ];
    for (target, flags) in builds {
        let code = clang(KERNELS, target, flags);
        let llvm = llvm(&code);
        assert_eq!(llvm.kernels.len(), 9);
        for (fields, arguments) in &llvm.kernels {
            let image = Hsaco::parse(&code, Some(&fields["name"])).unwrap();
            let kernel = &image.kernel;
            assert!(llvm.notes.contains(&format!("amdgcn-amd-amdhsa--{}", image.target)));
            assert_eq!(kernel.descriptor, llvm.symbol(&fields["symbol"]));
            assert_eq!(kernel.wgp_mode, target != "gfx942" && !flags.contains(&"-mcumode"));
            assert_eq!(kernel.workgroup.is_some(), fields.contains_key("reqd_workgroup_size"));
            for (name, ours) in [
                ("kernarg_segment_size", kernel.kernarg_bytes),
                ("kernarg_segment_align", kernel.kernarg_align),
                ("group_segment_fixed_size", kernel.lds_bytes),
                ("private_segment_fixed_size", kernel.private_bytes),
                ("max_flat_workgroup_size", kernel.max_workgroup),
                ("wavefront_size", kernel.wave_size),
                ("sgpr_count", kernel.scalar_registers.unwrap()),
                ("vgpr_count", kernel.vector_registers.unwrap()),
            ] {
                assert_eq!(ours.to_string(), fields[name], "{name} of {}", kernel.name);
            }
            let ours = kernel.arguments.iter().map(|argument| {
                let kind =
                    if argument.kind == ArgumentKind::Value { "by_value" } else { "global_buffer" };
                [argument.offset.to_string(), argument.size.to_string(), kind.into()]
            });
            let theirs = arguments
                .iter()
                .map(|fields| ["offset", "size", "value_kind"].map(|key| fields[key].clone()));
            assert_eq!(Vec::from_iter(ours), Vec::from_iter(theirs));
        }
        compare_layout(&Hsaco::parse(&code, Some("globals")).unwrap(), &code, &llvm);
    }
}

/// Lays the image out from LLVM's account of it, and compares every byte with the loader's.
fn compare_layout(image: &Hsaco, code: &[u8], llvm: &Llvm) {
    const ADDRESS: u64 = 0x7f12_3456_0000;
    let mut expected = vec![0; image.loaded_bytes as usize];
    for header in llvm.list("ProgramHeaders", "ProgramHeader") {
        let [at, offset, len, size] = ["VirtualAddress", "Offset", "FileSize", "MemSize"]
            .map(|key| number(&header[key]) as usize);
        if header["Type"]["Value"] == 1 {
            expected[at..][..len].copy_from_slice(&code[offset..][..len]);
            assert!(at + size + 192 <= expected.len());
        }
    }
    let mut count = 0;
    for row in llvm.json["Relocations"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|table| table["Relocs"].as_array().unwrap())
    {
        let row = &row["Relocation"];
        let symbol = match row["Type"]["Name"].as_str().unwrap() {
            "R_AMDGPU_RELATIVE64" => 0,
            "R_AMDGPU_ABS64" => llvm.symbol(row["Symbol"]["Name"].as_str().unwrap()),
            other => panic!("{other}"),
        };
        let value = ADDRESS + symbol + number(&row["Addend"]);
        expected[number(&row["Offset"]) as usize..][..8].copy_from_slice(&value.to_le_bytes());
        count += 1;
    }
    let mut loaded = vec![0xff; expected.len()];
    image.load(&mut loaded, ADDRESS).unwrap();
    assert!(count > 0 && loaded == expected);
}

#[test]
fn each_kind_of_relocation_writes_its_own_part_of_the_address() {
    let mut code = clang(KERNELS, "gfx942", &["-fvisibility=default"]);
    let llvm = llvm(&code);
    let (table, primes, third) =
        (llvm.section(".rela.dyn"), llvm.symbol("primes"), llvm.symbol("third"));
    let row = (table..).step_by(24).find(|&row| code[row..][..8] == third.to_le_bytes()).unwrap();
    let (high, low) = (0x7f00_8000_0000, 0x8000_0000);
    for (kind, address, expected) in [
        (3, high, Some(high + primes + 8)),
        (1, high, Some(low + primes + 8)),
        (2, high, Some(0x7f00)),
        (6, low, Some(low + primes + 8)),
        (6, high, None),
        (13, high, Some(high + 8)),
    ] {
        code[row + 8] = kind;
        let image = Hsaco::parse(&code, Some("globals")).unwrap();
        let mut memory = vec![0; image.loaded_bytes as usize];
        let loaded = image.load(&mut memory, address).ok();
        let field = u64::from_le_bytes(memory[third as usize..][..8].try_into().unwrap());
        assert_eq!(loaded.map(|()| field), expected, "kind {kind}");
    }
}

fn refusal(code: Vec<u8>, entry: Option<&str>) -> ImageError {
    match refused(hrx_conformance::artifact(code, entry), &[]) {
        Error::Image(error) => error,
        other => panic!("{other}"),
    }
}

#[test]
fn a_damaged_code_object_gets_its_own_error() {
    use ImageError::*;
    let (code, llvm) = (code("gfx1151"), llvm(code("gfx1151")));
    let headers = llvm.list("ProgramHeaders", "ProgramHeader");
    let load = 64 + 56 * headers.iter().rposition(|header| header["Type"]["Value"] == 1).unwrap();
    let (relocation, descriptor) = (llvm.section(".rela.dyn"), llvm.symbol("add.kd") as usize);
    let start = number(&headers[(load - 64) / 56]["VirtualAddress"]);
    let cases: [(usize, &[u8], ImageError); 9] = [
        (18, &[62], Format { expected: "a linked AMDGPU code object (HSACO)" }),
        (load + 16, &64u64.to_le_bytes(), Overlap { parts: "segments" }),
        (
            load + 40,
            &(1u64 << 40).to_le_bytes(),
            Oversized { part: "segments", size: start + (1 << 40), limit: 1 << 30 },
        ),
        (load + 40, &[0; 8], Invalid { field: "segment size" }),
        (relocation + 8, &[4], Relocation { kind: 4 }),
        (relocation + 4, &[1], OutOfBounds { part: "relocated field" }),
        (descriptor + 20, &[1], OutOfBounds { part: "kernel entry" }),
        (descriptor + 16, &[4], Invalid { field: "kernel entry" }),
        (
            descriptor + 8,
            &[0, 0, 1],
            Oversized { part: "argument block", size: 65536, limit: 4096 },
        ),
    ];
    for (at, bytes, expected) in cases {
        let mut damaged = code.to_vec();
        damaged[at..][..bytes.len()].copy_from_slice(bytes);
        assert_eq!(refusal(damaged, Some("add")), expected);
    }
    let mut damaged = code.to_vec();
    damaged[llvm.section(".note") + 20] = 0xc1;
    assert!(matches!(refusal(damaged, Some("add")), Metadata { .. }));
    assert!(
        matches!(refusal(code.to_vec(), None), Entry { wanted: None, available } if available.len() == 9)
    );
}

#[test]
fn any_of_a_librarys_many_long_names_can_be_found_from_the_error() {
    let name = |number| format!("{}_{number}_", "template".repeat(40));
    let source: String = (0..20).map(|it| format!("kernel void {}() {{}}", name(it))).collect();
    let code = clang(&source, "gfx942", &[]);
    let asking = |entry| hrx_conformance::artifact(&*code, entry);
    refused(asking(None), &[&format!("{:?}] and 4 more", name(15))]);
    refused(asking(Some("absent")), &["it holds", "and 4 more"]);
    refused(asking(Some("_19_")), &[&format!("names: [{:?}]\n", name(19))]);
}

#[test]
fn kernels_that_need_more_than_hrx_supplies_are_refused() {
    let source = "
        kernel void two_tiles(local int *a, local int *b) { *a = *b; }
        kernel void hidden(global uint *out, uint at) { *out = ((constant uint *)__builtin_amdgcn_implicitarg_ptr())[at]; }
        #pragma OPENCL EXTENSION __cl_clang_function_pointers : enable
        kernel void indirect(ulong address) { ((void (*)(void))address)(); }";
    let code = clang(source, "gfx1151", &[]);
    for (entry, words) in [
        (
            "two_tiles",
            "argument 1 of \"two_tiles\" is of the unsupported kind \"dynamic_shared_pointer\"",
        ),
        ("hidden", "\"hidden\" is of the unsupported kind \"hidden_hostcall_buffer"),
        ("indirect", "a stack of unknown size"),
    ] {
        refused(hrx_conformance::artifact(code.clone(), Some(entry)), &[words]);
    }
    let source =
        "extern global int elsewhere; kernel void needy(global int *out) { *out = elsewhere; }";
    let code =
        clang(source, "gfx942", &["-fvisibility=default", "-Wl,--unresolved-symbols=ignore-all"]);
    assert_eq!(refusal(code, None), ImageError::Undefined { name: "elsewhere".into() });
    assert!(matches!(refusal(clang(source, "gfx942", &["-c"]), None), ImageError::Format { .. }));
}

/// Reading each name to its end would read four terabytes.
#[test]
fn many_symbols_with_one_endless_name_are_refused() {
    let mut code = clang(KERNELS, "gfx942", &["-Wl,-s"]);
    let (llvm, headers) = (llvm(&code), u64::from_le_bytes(code[40..48].try_into().unwrap()));
    let mut symbol = [0; 24];
    symbol[6] = 1;
    for (name, bytes) in [(".dynsym", symbol.repeat(1 << 18)), (".dynstr", vec![b'a'; 16 << 20])] {
        let sections = llvm.list("Sections", "Section");
        let index = sections.iter().position(|section| section["Name"]["Name"] == name).unwrap();
        let place = [code.len(), bytes.len()].map(|word| (word as u64).to_le_bytes());
        code[headers as usize + 64 * index + 24..][..16].copy_from_slice(place.as_flattened());
        code.extend(bytes);
    }
    assert_eq!(refusal(code, Some("add")), ImageError::Undefined { name: "add.kd".into() });
}

#[test]
fn a_code_object_cut_anywhere_is_truncated() {
    let whole = code("gfx942");
    for len in 5..whole.len() {
        let result = hrx_conformance::artifact(&whole[..len], Some("add"));
        assert!(matches!(result, Err(Error::TruncatedArtifact { .. })), "{len}: {result:?}");
    }
}

/// With `HRX_BLESS=1` this writes them first.
#[test]
fn the_shipped_code_objects_are_what_clang_builds_from_their_source() {
    let families = ["gfx942", "gfx11-generic", "gfx12-generic"];
    for (source, entry, prefix, targets) in [
        ("runtime/exec/src/backends/amdf/gpu/transfer/kernels.cl", "mark", "", &families[..]),
        ("manifests/native/clang/add.cl", "add", "", &families),
        ("manifests/native/clang/add.cl", "add", "", &["gfx950", "gfx1151"]),
        ("manifests/native/clang/atomic-max.cl", "atomic_max", "atomic-max-", &families[1..]),
        ("manifests/native/clang/attention.cl", "attention_f16_64", "attention-", &["gfx942"]),
    ] {
        let source = repository().join(source);
        // What is loaded, past the ELF header. The linker writes its own version into the rest.
        let loaded = |code: &[u8]| {
            let segments = Hsaco::parse(code, Some(entry)).unwrap().segments;
            Vec::from_iter(segments.iter().flat_map(|segment| segment.bytes).skip(64).copied())
        };
        for target in targets {
            let path = source.with_file_name(format!("{prefix}{target}.hsaco"));
            let built = clang(&fs::read_to_string(&source).unwrap(), target, &["-s"]);
            if std::env::var_os("HRX_BLESS").is_some() {
                fs::write(&path, &built).unwrap();
            }
            assert!(loaded(&fs::read(&path).unwrap()) == loaded(&built), "{path:?} is out of date");
        }
    }
}
