//! The kernels that use matrix units, the call that selects among them, and `hrx bench`.
//!
//! Debian 12's Mesa has no cooperative matrices, so those tests use the drivers from `ci/mesa`.

use std::path::PathBuf;
use std::{env, fs};

use hrx::exec::{DeviceKind, Error, Result, Variant, args, f16};
use hrx_test_support::{Run, mesa, portable_stage};
use hrx_tools::corpus::Corpus;

use crate::Lab;
use crate::corpus::supports_is_exact;

fn lavapipe() -> PathBuf {
    let name = format!("share/vulkan/icd.d/lvp_icd.{}.json", env::consts::ARCH);
    mesa().join(name)
}

/// A process keeps its first drivers, so this runs the calling test again in one that has the
/// newer lavapipe. It is true in that process.
fn is_on_newer_lavapipe() -> bool {
    if env::var_os("VK_DRIVER_FILES").is_some_and(|chosen| lavapipe() == chosen) {
        return true;
    }
    let mut again = std::process::Command::new(env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]);
    again.env("VK_DRIVER_FILES", lavapipe()).ok().says(&["1 passed"]);
    false
}

fn attention(tokens: u64, dim: u64) -> [(&'static str, u64); 6] {
    [("batch", 2), ("tokens", tokens), ("heads", 2), ("kv_heads", 1), ("dim", dim), ("causal", 1)]
}

/// As an application would: one kernel for two lengths. With keys of zero, each output is the mean
/// of the values so far in its own sequence.
fn attend(lab: &Lab, variant: &str) -> Result<()> {
    let device = lab.device();
    let select =
        |tokens| Variant::select(&lab.bundle, device.info(), "attention", &attention(tokens, 64));
    let first = select(1)?;
    assert_eq!(first.name, variant);
    let (kernel, mut stream) =
        (device.load(&lab.compiler().compile(&first.request)?)?, device.stream()?);
    for tokens in [1, 70] {
        let chosen = select(tokens as u64)?;
        assert!(chosen.request == first.request);
        let q = stream.buffer_from(&vec![f16::ONE; 2 * tokens * 128])?;
        let k = stream.buffer_from(&vec![f16::ZERO; 2 * tokens * 64])?;
        let rows = (0..2 * tokens * 64).map(|index| f16::from_f32((index / 64) as f32));
        let (v, out) = (stream.buffer_from(&Vec::from_iter(rows))?, device.buffer::<f16>(q.len())?);
        // SAFETY: the buffers have the shape that the variant was selected for.
        unsafe { stream.dispatch(&kernel, chosen.grid, args![&q, &k, &v, &out, tokens as u32]) }?;
        for (index, value) in stream.download(&out)?.iter().enumerate() {
            let row = index / 128;
            assert_eq!(value.to_f32(), row as f32 - (row % tokens) as f32 / 2.0, "{index}");
        }
    }
    Ok(())
}

#[test]
fn a_device_with_matrix_units_gets_a_matrix_variant() -> Result<()> {
    if !is_on_newer_lavapipe() {
        return Ok(());
    }
    let lab = Lab::new();
    let info = lab.device().info().clone();
    assert!(info.matrix_shapes.iter().any(|shape| [shape.m, shape.n, shape.k] == [8; 3]));
    let gemm =
        |m, k| Variant::select(&lab.bundle, &info, "gemm", &[("m", m), ("n", 1024), ("k", k)]);
    let names = [gemm(4096, 64)?.name, gemm(32, 64)?.name, gemm(32, 68)?.name];
    assert_eq!(names, ["gemm-khr", "gemm-khr-small", "gemm-f16"]);

    // Too little shared memory for the large tiles, and too many rows for the fallback's grid.
    let mut cramped = info.clone();
    cramped.limits.shared_bytes = 18432;
    let tall = [("m", 64 * 65535), ("n", 8), ("k", 8)];
    assert_eq!(Variant::select(&lab.bundle, &cramped, "gemm", &tall)?.name, "gemm-khr-small");
    attend(&lab, "attention-khr")
}

#[test]
fn a_device_without_them_gets_the_fallback_or_the_reasons() -> Result<()> {
    let lab = Lab::new();
    let mut info = lab.device().info().clone();
    let variant = if info.matrix_shapes.is_empty() { "attention" } else { "attention-khr" };
    attend(&lab, variant)?;

    info.matrix_shapes.clear();
    let select = |name, shape: &[_]| Variant::select(&lab.bundle, &info, name, shape);
    assert_eq!(select("attention", &attention(9, 64))?.name, "attention");
    let message = select("attention", &attention(9, 48)).unwrap_err().message();
    assert!(
        message.contains("attention-khr: the device") && message.contains("dim % 32 == 0"),
        "{message}"
    );
    assert!(select("attention", &attention(2049, 64)).is_err(), "lavapipe's loops end early");
    assert!(select("attention", &attention(0, 64)).is_err());
    assert!(matches!(
        select("gemm", &[("m", 1), ("n", 1), ("j", 4)]),
        Err(Error::InvalidSetting { .. })
    ));
    assert!(select("conv", &[]).unwrap_err().message().contains(r#"["attention", "gemm"]"#));
    Ok(())
}

#[test]
fn the_khr_variants_pass_their_oracles_and_a_mistake_fails() {
    let lab = Lab::new();
    let selftest = |only: &str| {
        let mut command = lab.hrx(&format!("selftest -d cpu --corpus . --only {only}"));
        command.env("VK_DRIVER_FILES", lavapipe()).run()
    };
    let ran = selftest("gemm-khr --only gemm-khr-small --only attention-khr --only gemm-nv2");
    ran.exits(0).says(&["8 passed, 0 failed, 3 skipped"]);

    // Only sharp scores move a row's maximum after the first step.
    let text = fs::read_to_string(lab.world.path("attention_loop.glsl")).unwrap();
    lab.world.write("attention_loop.glsl", text.replace("totals[i] *= rescale;", ""));
    let sharp = "attention-khr/tokens=300,heads=2,kv_heads=1,dim=128,causal=0,gain=16";
    selftest(sharp).exits(1).says(&["values are wrong"]);
}

#[test]
fn the_khr_variants_support_what_runs() {
    if !is_on_newer_lavapipe() {
        return;
    }
    let ragged = [("m", &[0, 1, 129][..]), ("n", &[131]), ("k", &[0, 12, 40])];
    supports_is_exact("gemm-khr", &[&ragged, &[("m", &[2]), ("n", &[8]), ("k", &[4096])]]);
    supports_is_exact("gemm-khr-small", &[&ragged]);
    let grid = |tokens, kv_heads, dim| -> [(_, &[u64]); 5] {
        [
            ("tokens", tokens),
            ("heads", &[1]),
            ("kv_heads", kv_heads),
            ("dim", dim),
            ("causal", &[1]),
        ]
    };
    let lengths = grid(&[0, 1, 33, 64], &[1], &[128]);
    supports_is_exact(
        "attention-khr",
        &[&lengths, &grid(&[9], &[0, 1, 2], &[32, 96]), &grid(&[9], &[2], &[64])],
    );
}

#[test]
fn each_variant_is_valid_and_declares_the_features_that_it_uses() -> Result<()> {
    let lab = Lab::new();
    let (corpus, compiler) = (Corpus::of(&lab.bundle)?.unwrap(), lab.compiler());
    let info = lab.device().info().clone();
    for case in corpus.cases().filter(|case| !case.targets().is_empty()) {
        let oldest = case.targets().last().unwrap();
        let artifact = case.compile(&compiler, oldest)?;
        let file = lab.world.write("case.spv", artifact.code());
        lab.world
            .command(mesa().join("bin/spirv-val"))
            .args(["--target-env", oldest])
            .arg(file)
            .ok();
        for feature in artifact.report().features.iter().filter(|name| *name != "Shader") {
            let mut lacking = info.clone();
            lacking.features = artifact.report().features.clone();
            lacking.features.remove(feature);
            assert_eq!(
                case.supports(&lacking)?,
                Err(format!("the device lacks {feature}")),
                "{case}"
            );
        }
    }
    Ok(())
}

/// No driver in CI runs these, so this shows only that they are selected and that they build.
#[test]
fn the_nv2_variants_support_what_builds() -> Result<()> {
    if !is_on_newer_lavapipe() {
        return Ok(());
    }
    let lab = Lab::new();
    let (corpus, compiler) = (Corpus::of(&lab.bundle)?.unwrap(), lab.compiler());
    let mut nvidia = lab.device().info().clone();
    nvidia.kind = DeviceKind::Gpu;
    (nvidia.limits.subgroup_size, nvidia.limits.shared_bytes) = (32, 48 << 10);
    for mut shape in std::mem::take(&mut nvidia.matrix_shapes) {
        for threads in [None, Some(256)] {
            (shape.m, shape.n, shape.k, shape.workgroup_threads) = (16, 16, 16, threads);
            nvidia.matrix_shapes.push(shape);
        }
    }
    for case in corpus.cases().filter(|case| case.kernel().ends_with("-nv2")) {
        nvidia.features.extend(case.compile(&compiler, "vulkan1.3")?.report().features.clone());
    }
    let select = |name, shape: &[_]| Variant::select(&lab.bundle, &nvidia, name, shape);
    assert_eq!(select("attention", &attention(9000, 128))?.name, "attention-nv2");
    assert_eq!(select("gemm", &[("m", 3), ("n", 5), ("k", 7)])?.name, "gemm-nv2");

    for (kv_heads, dim) in [(1, 32), (1, 64), (1, 96), (2, 128), (3, 128), (1, 256)] {
        let shape = [("tokens", 9), ("heads", 4), ("kv_heads", kv_heads), ("dim", dim)];
        let shape = shape.map(|(name, size)| (name.to_owned(), size)).into();
        let case = corpus.case("attention-nv2", shape).unwrap().on(&nvidia);
        let builds = case.compile(&compiler, "vulkan1.3").is_ok();
        assert_eq!(case.supports(&nvidia)?.is_ok(), builds, "{case}");
    }
    Ok(())
}

#[test]
fn qualify_times_the_matrix_variants() {
    let lab = Lab::new();
    let case = "gemm-khr-small/m=70,n=45,k=104";
    let mut qualify = lab.world.bundler(&["qualify", "--device", "cpu", "--only", case]);
    qualify.args([portable_stage(), portable_stage()]).env("VK_DRIVER_FILES", lavapipe());
    // A loaded machine may make the run void, but its pairs are recorded even then.
    let ran = qualify.run();
    assert!(ran.code == 0 || ran.mentions("The run is void"), "{}", ran.stderr);
    let record = fs::read(lab.world.path("qualification/pairs.json")).unwrap();
    let row =
        &serde_json::from_slice::<serde_json::Value>(&record).unwrap()["comparisons"][0]["rows"][0];
    assert_eq!(row["case"], case);
    assert_eq!(row["pairs"].as_array().unwrap().len(), 50);
}

#[test]
fn radv_turns_the_khr_variants_into_wmma() {
    let lab = Lab::new();
    let wide_heads = "attention-khr/tokens=203,heads=2,kv_heads=1,dim=128,batch=2,causal=1";
    for kernel in ["gemm-khr", "gemm-khr-small", "attention-khr", wide_heads] {
        let mut capture =
            lab.hrx(&format!("report capture --family navi31 --case {kernel} --json"));
        let packet = capture.env("VK_DRIVER_FILES", mesa().join("radv/icd.json")).ok().json();
        let listing = packet["listing"]["text"].as_str().unwrap();
        assert!(listing.contains("v_wmma_f32_16x16x16_f16"), "{kernel}");
        assert_eq!(packet["resources"]["scratch_bytes"], 0, "{kernel} spills");
    }
}

#[test]
fn bench_times_only_what_is_right() {
    let lab = Lab::new();
    let index = fs::read_to_string(lab.world.path("corpus.toml")).unwrap();
    lab.world.write(
        "corpus.toml",
        index.replace("m = 4096, n = 4096, k = 4096", "m = 1000, n = 8, k = 16"),
    );
    let bench = |only: &str| lab.hrx(&format!("bench -d cpu --corpus . --only {only}")).run();
    let report = bench("gemm-f16 --only gemm-nv2 --json").exits(0).json();
    let [skipped, timed] = [0, 1].map(|index| &report["cases"][index]);
    assert_eq!([&skipped["status"], &timed["status"]], ["skipped", "timed"]);
    let operations = timed["tflops"].as_f64().unwrap() * timed["seconds"].as_f64().unwrap() * 1e12;
    assert_eq!((operations.round(), timed["checked"].as_u64()), (256e3, Some(128 * 8)));

    bench("gemm-nv2").exits(3).says(&["skipped: the device lacks", "no kernel was timed"]);
    bench("gem").exits(1).says(&["\"gem\"", "gemm-khr"]);
    // One row that is never written, and that is not among those compared.
    let text = fs::read_to_string(lab.world.path("gemm.glsl")).unwrap();
    lab.world.write("gemm.glsl", text.replace("row < M &&", "row < M && row != 1 &&"));
    bench("gemm-f16").exits(1).says(&["FAILED: value 8 is not a finite number"]);
}
