//! The flash-attention prefill for gfx942: its results on the simulator, and its machine code.

use std::fs;

use expect_test::expect;
use hrx::exec::Device;
use hrx_install::Digest;
use hrx_test_support::{Run, World, repository};
use hrx_tools::corpus::{Case, Corpus, Shape};

use crate::rig::*;

const CODE: &str = "manifests/native/clang/attention-gfx942.hsaco";
const ENTRIES: [&str; 4] =
    ["attention_f16_64", "attention_f16_128", "attention_bf16_64", "attention_bf16_128"];

fn corpus() -> Corpus {
    Corpus::read(&repository().join("manifests/native")).unwrap()
}

fn passes(rig: &Rig, device: &Device, case: &Case) {
    assert_eq!(case.supports(device.info()).unwrap(), Ok(()), "{case}");
    let (compiler, mut stream) = (rig.compiler(), device.stream().unwrap());
    let artifact = case.compile(&compiler, "gfx942").unwrap();
    let (kernel, problem) = (device.load(&artifact).unwrap(), case.problem(&mut stream).unwrap());
    let grid = case.grid(&compiler, &artifact).unwrap();
    unsafe { stream.dispatch(&kernel, grid, &problem.args().unwrap()) }.unwrap();
    assert_eq!(problem.check(&mut stream).unwrap().fault, None, "{case}");
}

#[test]
fn each_variant_passes_its_oracle_with_and_without_a_causal_mask() {
    let (rig, corpus) = (Rig::new("devices=gfx942"), corpus());
    let is_small = |case: &Case| !case.to_string().contains("tokens=512");
    let ours = corpus.cases().filter(|case| case.kernel().starts_with("attention-mfma"));
    let (cases, device) = (Vec::from_iter(ours.filter(is_small)), rig.gpu());
    assert_eq!(cases.len(), 16);
    cases.iter().for_each(|case| passes(&rig, &device, case));
}

#[test]
fn supports_accepts_what_runs_and_nothing_else() {
    let (rig, corpus) = (Rig::new("devices=gfx942"), corpus());
    let device = rig.gpu();
    let case_with = |sizes: [u64; 6], (name, value): (&str, u64)| {
        let names = ["tokens", "heads", "kv_heads", "dim", "causal", "groups"].map(String::from);
        let shape = Shape::from_iter(names.into_iter().zip(sizes).chain([(name.into(), value)]));
        corpus.case("attention-mfma-f16-64-persistent", shape).unwrap()
    };
    let case = |sizes| case_with(sizes, ("batch", 1));
    // Scores so large that a softmax which did not subtract the peak would overflow.
    passes(&rig, &device, &case_with([70, 1, 1, 64, 0, 1], ("gain", 32)));
    assert!(case_with([9, 1, 1, 64, 0, 1], ("batch", 2)).supports(device.info()).unwrap().is_err());
    // Lengths around each tile's edge, and grids with too few workgroups and too many.
    for (tokens, groups) in [(1, 9), (32, 1), (33, 2), (64, 3), (65, 1), (128, 1), (257, 2)] {
        for causal in [0, 1] {
            let heads = if tokens < 128 { 3 } else { 1 };
            passes(
                &rig,
                &device,
                &case([tokens, heads, 1 + causal * (heads - 1), 64, causal, groups]),
            );
        }
    }
    for sizes in [
        [0, 1, 1, 64, 0, 1],
        [9, 3, 2, 64, 0, 1],
        [9, 1, 0, 64, 0, 1],
        [9, 1, 1, 96, 0, 1],
        [9, 1, 1, 64, 0, 0],
        // A packet counts threads in 32 bits.
        [9, 1, 1, 64, 0, 1 << 24],
    ] {
        assert!(case(sizes).supports(device.info()).unwrap().is_err(), "{sizes:?}");
    }
}

#[test]
fn nothing_spills_lds_fits_and_each_barrier_follows_a_wait_for_lds() {
    let path = repository().join(CODE);
    // With labels, so that a branch cannot go around a wait unseen.
    let (world, flags) = (World::new(), ["--disassemble", "--symbolize-operands"]);
    let listing = world.command("llvm-objdump-19").args(flags).arg(&path).ok().stdout;
    for entry in ENTRIES {
        let artifact = hrx_conformance::artifact(fs::read(&path).unwrap(), Some(entry)).unwrap();
        let used = &artifact.report().resources;
        assert_eq!(["scratch_bytes", "scalar_spills", "vector_spills"].map(|it| used[it]), [0; 3]);
        assert!((1..=64 << 10).contains(&used["shared_bytes"]));

        let (_, rest) = listing.split_once(&format!("<{entry}>:")).unwrap();
        let listing = rest.split("<attention").next().unwrap();
        assert!(listing.contains(" <L"));
        let lines = Vec::from_iter(listing.lines().map(str::trim));
        let barriers =
            Vec::from_iter((0..lines.len()).filter(|at| lines[*at].starts_with("s_barrier")));
        assert!(barriers.len() >= 2);
        for at in barriers {
            let is_wait = |line: &str| line.starts_with("s_waitcnt") && line.contains("lgkmcnt(0)");
            let matters =
                |line: &&&str| is_wait(line) || line.starts_with("ds_") || line.ends_with(">:");
            let before = lines[..at].iter().rfind(matters).unwrap();
            assert!(is_wait(before), "in {entry}, a barrier follows `{before}`");
        }
        let mfma = format!("v_mfma_f32_32x32x8_{} ", entry.split('_').nth(1).unwrap());
        let products = Vec::from_iter(lines.iter().filter(|line| line.starts_with("v_mfma")));
        assert!(!products.is_empty() && products.iter().all(|line| line.starts_with(&mfma)));
    }
}

/// Another test shows that these are the bytes that clang builds from the source.
#[test]
fn the_code_has_its_golden_digest() {
    let digest = Digest::of(fs::read(repository().join(CODE)).unwrap());
    expect!["ee23f767c69e976dfef87fc746701e86296e8189f608c124623c46dd430f67c2"]
        .assert_eq(&digest.to_string());
}
