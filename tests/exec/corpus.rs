//! The corpus: its `supports` checks, its compiled bytes, its oracles, and `hrx selftest`.

use std::fs;

use hrx_test_support::{Run, repository};
use hrx_tools::corpus::{Corpus, Shape};

use crate::Lab;

/// Runs every combination of these sizes, whatever `supports` says, and compares the two.
pub fn supports_is_exact(kernel: &str, grids: &[&[(&str, &[u64])]]) {
    let lab = Lab::new();
    let (corpus, compiler) = (Corpus::of(&lab.bundle).unwrap().unwrap(), lab.compiler());
    let mut stream = lab.device().stream().unwrap();
    let shapes = grids.iter().flat_map(|grid| {
        grid.iter().fold(vec![Shape::new()], |shapes, &(name, sizes)| {
            let with = |shape: &Shape, size| {
                shape.clone().into_iter().chain([(name.into(), size)]).collect()
            };
            shapes
                .iter()
                .flat_map(|shape| sizes.iter().map(move |&size| with(shape, size)))
                .collect()
        })
    });
    let mut sides = [0, 0];
    for shape in shapes {
        let case = corpus.case(kernel, shape).unwrap();
        let claim = case.supports(stream.device().info()).unwrap();
        if claim.as_ref().is_err_and(|reason| reason.contains("cpu == 0")) {
            // Past its limit on loops, lavapipe runs a kernel and gives wrong numbers.
            continue;
        }
        // SAFETY: each kernel refuses to compile for a shape that it would overrun.
        let result = unsafe { case.run(&compiler, &mut stream) };
        assert_eq!(claim.is_ok(), result.is_ok(), "{case}: {claim:?}, but {result:?}");
        assert_eq!(result.ok().and_then(|verdict| verdict.fault), None, "{case}");
        sides[usize::from(claim.is_ok())] += 1;
    }
    assert!(sides[0] >= 2 && sides[1] >= 2, "{sides:?}");
}

#[test]
fn add_supports_what_runs() {
    supports_is_exact("add", &[&[("n", &[0, 1, 63, 64, 65, 64 * 65535 + 1])]]);
}

#[test]
fn sum_supports_what_runs() {
    let small = [("rows", &[0, 1, 5][..]), ("n", &[0, 1, 127, 129])];
    let long = [("rows", &[1][..]), ("n", &[1 << 20, (1 << 20) + 1])];
    supports_is_exact("sum", &[&small, &long, &[("rows", &[65535, 65536]), ("n", &[2])]]);
}

fn product_supports_what_runs(kernel: &str) {
    let small = [("m", &[0, 1, 33][..]), ("n", &[1, 47]), ("k", &[0, 3, 4, 34, 36])];
    let deep = [("m", &[2][..]), ("n", &[3]), ("k", &[16384, 16388])];
    supports_is_exact(kernel, &[&small, &deep]);
}

#[test]
fn matmul_supports_what_runs() {
    product_supports_what_runs("matmul");
}

#[test]
fn gemm_f16_supports_what_runs() {
    product_supports_what_runs("gemm-f16");
}

#[test]
fn gemm_i8_supports_what_runs() {
    product_supports_what_runs("gemm-i8");
}

#[test]
fn attention_supports_what_runs() {
    let grid = |tokens, heads, kv_heads, dim, causal| -> [(_, &[u64]); 5] {
        [
            ("tokens", tokens),
            ("heads", heads),
            ("kv_heads", kv_heads),
            ("dim", dim),
            ("causal", causal),
        ]
    };
    let groups = grid(&[17], &[3, 4], &[0, 1, 2, 4], &[32], &[1]);
    let sizes = grid(&[0, 1, 35], &[2], &[1], &[48, 96], &[0, 1]);
    // On lavapipe, a head of 192 needs too much shared memory.
    let widths = grid(&[20], &[1], &[1], &[160, 192], &[0]);
    let long = grid(&[2048, 2049], &[1], &[1], &[32], &[1]);
    supports_is_exact("attention", &[&groups, &sizes, &widths, &long]);
}

#[test]
fn the_compiled_bytes_are_golden_and_valid() {
    let lab = Lab::new();
    let (corpus, compiler) = (Corpus::of(&lab.bundle).unwrap().unwrap(), lab.compiler());
    let mut digests = String::new();
    for case in corpus.cases() {
        let artifact = case.compile(&compiler, "vulkan1.3").unwrap();
        digests += &format!("{}  {case}\n", artifact.report().digest);
        let file = lab.world.write("case.spv", artifact.code());
        // Debian 12's validator is older than cooperative matrices, so `matrix` covers those.
        if !artifact.report().features.contains("CooperativeMatrixKHR") {
            lab.world.command("spirv-val").args(["--target-env", "vulkan1.3"]).arg(file).ok();
        }
    }
    let golden = fs::read_to_string(repository().join("tests/exec/golden.txt")).unwrap();
    assert!(digests == golden, "if the change is meant, put this in golden.txt:\n{digests}");
}

#[test]
fn a_small_mistake_in_any_kernel_fails() {
    let lab = Lab::new();
    let attention = "attention/tokens=128,heads=4,kv_heads=2,dim=64,causal=1";
    let mistakes = [
        ("add", "add.comp", "i < n", "i + 1 < n"),
        ("sum", "sum.comp", "i < N;", "i + 1 < N;"),
        ("matmul", "matmul.comp", "b_tile[i][x]", "b_tile[x][i]"),
        ("gemm-f16/m=70,n=45,k=100", "gemm_f16.comp", "DOT dot", "DOT(p, q) dot(p, q) * 1.003"),
        ("gemm-i8/m=70,n=45,k=100", "gemm_i8.comp", "p.w * q.w", "p.w * (q.w | 1)"),
        (attention, "attention.comp", "key <= query", "key <= query + 1"),
        (attention, "attention.comp", "head / (HEADS / KV_HEADS)", "head % KV_HEADS"),
        (attention, "attention.comp", "float(DIM)", "float(DIM + 1)"),
    ];
    for (case, file, right, wrong) in mistakes {
        let text = fs::read_to_string(lab.world.path(file)).unwrap();
        assert!(text.contains(right), "{right}");
        lab.world.write(file, text.replace(right, wrong));
        let ran = lab.hrx(&format!("selftest -d cpu --corpus . --only {case}")).run();
        ran.exits(1).says(&["FAILED", "values are wrong; value "]);
        lab.world.write(file, text);
    }
}

#[test]
fn selftest_says_when_it_falls_back_to_lavapipe() {
    let lab = Lab::new();
    let mut command = lab.hrx("--quiet selftest --only MatMul");
    command.env("HRX_OFFLINE", "1").env("VK_LOADER_DRIVERS_SELECT", "lvp*");
    command.ok().says(&["found no GPU", "lavapipe", "ok      matmul/", "1 passed, 0 failed"]);
    lab.hrx("selftest --only matmull").fails(&["\"matmull\"", "sum, matmul, gemm-"]);
}

#[test]
fn selftest_exits_3_if_it_ran_no_kernel() {
    let lab = Lab::new();
    let ran = lab.hrx("selftest --json").env("VK_DRIVER_FILES", "/nonexistent").run().exits(3);
    assert_eq!(ran.says(&["no kernel was run", "hint: "]).json()["passed"], 0);
    lab.hrx("selftest --device npu").run().exits(3).says(&["found no NPU"]);

    let index = fs::read_to_string(lab.world.path("corpus.toml")).unwrap();
    let index = index.replace("\ntargets =", "\n# targets =");
    lab.world.write("corpus.toml", index.replace("oracle =", "targets = [\"gfx1151\"]\noracle ="));
    let ran = lab.hrx("selftest -d cpu --corpus .").run().exits(3);
    ran.says(&["ok      transfers", "it is for gfx1151", "32 skipped"]);
    lab.hrx("selftest -d cpu --corpus . --only transfers").ok();

    lab.world.write("plain/notes.txt", "no libraries");
    let plain =
        lab.world.publish(lab.world.path("plain"), &["--name", "plain", "--version", "1.0.0"]);
    lab.world.install(&plain);
    let mut selftest = lab.hrx("selftest");
    selftest.env("HRX_BUNDLE_SHA256", plain.digest()).run().exits(3).says(&["no device library"]);
}

#[test]
fn a_faulty_index_is_explained() {
    let lab = Lab::new();
    let index = fs::read_to_string(lab.world.path("corpus.toml")).unwrap();
    let selftest = || lab.hrx("selftest -d cpu --corpus . --only add/n=1").run();
    lab.world.write("corpus.toml", format!("\u{feff}{}", index.replace('\n', "\r\n")));
    selftest().exits(0);
    let faults = [
        ("schema = 1", "schema = 2", "it has schema 2"),
        ("oracle = \"add\"", "oracle = \"mul\"", "unknown variant `mul`"),
        ("grid = [\"(n + 63)", "grid = [\"(m + 63)", "\"m\" is not a number or a dimension"),
        ("\"y:f32\", ", "", "its args must have y"),
        ("\"u32={n}\"", "\"z:f32\"", "\"z:f32\" is neither"),
        ("add.comp", "gone.comp", "gone.comp"),
        ("add.comp", "/dev/zero", "256"),
    ];
    for (right, wrong, message) in faults {
        lab.world.write("corpus.toml", index.replace(right, wrong));
        selftest().exits(1).says(&[message, "hint: "]);
    }
}
