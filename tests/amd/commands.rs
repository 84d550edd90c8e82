//! The commands, with the simulated devices and the native bundle's corpus.

use std::fs;
use std::process::Command;

use hrx_test_support::{Run, World, repository};
use hrx_tools::corpus::Corpus;

use crate::launch::launch_code;
use crate::loom::SCALE;
use crate::offload::bundle;
use crate::rig::*;

/// Puts the corpus where the native recipe does.
fn add_corpus(world: &World) {
    let (ours, peers) = (repository().join("manifests/native"), hrx_peer_layouts::SOURCE);
    let code = fs::read_dir(ours.join("clang")).unwrap();
    let code = code.map(|file| format!("clang/{}", file.unwrap().file_name().display()));
    for name in code.chain(["corpus.toml", "add.loom"].map(String::from)) {
        world.write(format!("stage/share/corpus/{name}"), fs::read(ours.join(&name)).unwrap());
    }
    let recipe = fs::read_to_string(ours.with_extension("toml")).unwrap();
    let is_peers = |word: &&str| word.ends_with(".loom") && !word.ends_with("/add.loom");
    for path in recipe.split([' ', '"', '\n']).filter(is_peers) {
        let name = path.rsplit('/').next().unwrap();
        world.write(
            format!("stage/share/corpus/{name}"),
            fs::read(format!("{peers}/{path}")).unwrap(),
        );
    }
}

fn hrx(rig: &Rig, line: &str) -> Command {
    rig.world.hrx(&Vec::from_iter(line.split_whitespace()))
}

#[test]
fn info_and_doctor_say_that_this_has_not_run_on_hardware() {
    let rig = Rig::new("");
    hrx(&rig, "info").ok().says(&["has not yet run on AMD hardware", "amdf-10"]);
    // Its status depends on whether this machine has AMD's device nodes.
    hrx(&rig, "doctor").run().says(&[
        "Simulated gfx1151 (GPU, gfx1151",
        "Simulated npu (NPU",
        "not yet run on AMD hardware",
    ]);
    hrx(&rig, "doctor")
        .env("AMDF_SIM", "abi=20")
        .run()
        .exits(1)
        .says(&["version 20, and hrx needs version 10"]);
}

#[test]
fn compile_report_and_run_work_with_loom_source() {
    let rig = Rig::new("");
    rig.world.write("scale.loom", SCALE);
    let scale = "scale.loom -D scale.factor=1.5 -D scale.threads=64";
    hrx(&rig, &format!("compile {scale} --report wgp.json")).ok().says(&["scale.hsaco"]);
    hrx(&rig, &format!("compile {scale} --option processor-mode=cu -o cu.hsaco")).ok();
    hrx(&rig, "report show wgp.json").ok().says(&["gfx1151", "vector_registers", "wave_size"]);
    hrx(&rig, "report diff scale.hsaco cu.hsaco").ok().says(&["wgp_mode"]);
    hrx(&rig, "compile scale.loom").fails(&["scale.loom:15:13: error: @scale.factor has no value"]);
    let mut stock = hrx(&rig, &format!("compile {scale} --option processor-mode=wgp"));
    stock.env("LOOMC_SIM", "stock").fails(&["processor-mode=wgp is not supported"]);

    numpy(&rig, "np.save('x.npy', np.arange(100, dtype='f4'))");
    let mut run = hrx(&rig, &format!("run {scale} --workload 100 u32:100 inout:x.npy"));
    run.env("AMDF_SIM", "devices=gfx942").ok();
    numpy(&rig, "assert (np.load('x.npy') == np.arange(100) * 1.5).all()");
}

#[test]
fn run_takes_offload_bundles_and_dynamic_lds() {
    let rig = Rig::new("");
    rig.world.write("put.hipfb", bundle("put", &["gfx942", "gfx1151"], &["--compress"]));
    hrx(&rig, "report show put.hipfb").ok().says(&["gfx1151, gfx942"]);
    let put = "run put.hipfb --grid 1 out:-:1";
    assert_eq!(hrx(&rig, put).ok().stdout.trim(), "2");
    hrx(&rig, put).env("AMDF_SIM", "devices=gfx1201").fails(&["compiled for gfx1151, gfx942"]);

    rig.world.write("launch.hsaco", launch_code("gfx1151", 5));
    numpy(&rig, "np.save('x.npy', np.arange(3, dtype='u4'))");
    let reverse = "run launch.hsaco --entry reverse --grid 1 --workgroup 3 inout:x.npy 2";
    hrx(&rig, reverse).fails(&["--shared"]);
    hrx(&rig, &format!("{reverse} --shared 65536")).fails(&["the limit is 65532"]);
    hrx(&rig, &format!("{reverse} --shared 12")).ok();
    numpy(&rig, "assert list(np.load('x.npy')) == [9, 8, 7]");
}

fn numpy(rig: &Rig, script: &str) {
    rig.world
        .command("/usr/bin/python3")
        .args(["-c", &format!("import numpy as np; {script}")])
        .ok();
}

#[test]
fn run_takes_code_objects_and_npu_images() {
    let rig = Rig::new("");
    rig.world.write("kernels.hsaco", code("gfx1151"));
    rig.world.write("shift.xdna", npu_image().to_bytes());
    numpy(&rig, "np.save('x.npy', np.arange(64, dtype='u4'))");
    let triple = "run kernels.hsaco --entry triple --grid 1 x.npy out:y.npy:64";
    hrx(&rig, triple).ok();
    numpy(&rig, "assert (np.load('y.npy') == np.arange(64) * 3).all()");
    hrx(&rig, triple).env("AMDF_SIM", "devices=gfx942").fails(&["compiled for gfx1151"]);
    hrx(&rig, triple).env("AMDF_SIM", "fault=gpu").fails(&["the device was lost"]);

    for device in ["npu", "gpu"] {
        hrx(
            &rig,
            &format!("run shift.xdna -d {device} --grid 1 x.npy x.npy out:{device}.npy:64:u32"),
        )
        .ok();
        numpy(
            &rig,
            &format!("assert list(np.load('{device}.npy')[29:33]) == [2029, 3030, 31, 32]"),
        );
    }
    hrx(&rig, "report show shift.xdna").ok().says(&[NPU, "columns"]);
}

#[test]
fn selftest_passes_each_kernel_of_the_corpus_and_writes_one_report() {
    let rig = Rig::with_stage("", add_corpus);
    let corpus = Corpus::of(&rig.bundle).unwrap().unwrap();
    let mut cases = Vec::from_iter(corpus.cases());
    // The MFMA kernels have tests of their own.
    cases.retain(|case| !case.kernel().starts_with("attention-mfma"));
    cases.dedup_by(|later, first| later.kernel() == first.kernel());
    let only: String = cases.iter().map(|case| format!(" --only {case}")).collect();
    let mut selftest = hrx(&rig, &format!("selftest --report report.json {only}"));
    selftest
        .env("AMDF_SIM", "devices=gfx1151+gfx942+gfx950+gfx1201+npu")
        .env("HRX_OFFLINE", "1")
        .ok();

    let report: serde_json::Value =
        serde_json::from_slice(&fs::read(rig.world.path("report.json")).unwrap()).unwrap();
    let passed = [0, 1, 2, 3, 4].map(|device| {
        let cases = report["devices"][device]["cases"].as_array().unwrap().iter();
        let names = cases
            .filter(|case| case["status"] == "passed")
            .map(|case| case["name"].as_str().unwrap());
        Vec::from_iter(names.map(|name| name.split('/').next().unwrap())).join(" ")
    });
    let npu = "npu-copy npu-gemm-bf16";
    let loom = "add-loom gemm-f16 gemm-i8 attention attention-query32 conv";
    let gfx1151 = format!("add-gfx1151 add-gfx11 atomic-max-gfx11 {loom} {npu}");
    let others =
        ["add-gfx942 add-loom", "add-gfx950 add-loom", "add-gfx12 atomic-max-gfx12 add-loom"];
    assert_eq!(passed, [&gfx1151, others[0], others[1], others[2], npu]);
    assert_eq!(report["devices"][0]["device"]["notes"][0], "simulated, not hardware");
    assert_eq!(report["bundle"]["verified"], true);
}

#[test]
fn looms_matrix_kernels_pass_on_a_discrete_gfx11_gpu_too() {
    let rig = Rig::with_stage("", add_corpus);
    let corpus = Corpus::of(&rig.bundle).unwrap().unwrap();
    let mut selftest = hrx(&rig, "selftest");
    for kernel in ["gemm-f16", "gemm-i8", "attention", "conv"] {
        let smallest = corpus.cases().find(|case| case.kernel() == kernel).unwrap();
        selftest.arg(format!("--only={smallest}"));
    }
    selftest.env("AMDF_SIM", "devices=gfx1100").ok().says(&["4 passed"]);
}

#[test]
fn selftest_needs_no_compiler_for_precompiled_kernels() {
    let rig = Rig::with_stage("", add_corpus);
    let selftest = |only: &str| {
        let mut command = hrx(&rig, &format!("selftest -d gpu --only {only}"));
        command.env("HRX_LOOM_LIBRARY", rig.world.path("absent.so")).run()
    };
    selftest("add-gfx1151").exits(0).says(&["ok      add-gfx1151"]);
    selftest("add-loom").exits(1).says(&["absent.so"]);
}

#[test]
fn selftest_fails_on_a_faulty_device_and_exits_3_with_none() {
    let rig = Rig::with_stage("", add_corpus);
    let selftest =
        |settings| hrx(&rig, "selftest --only npu-copy -d npu").env("AMDF_SIM", settings).run();
    selftest("ignore=invalidate").exits(1).says(&["FAILED", "values are wrong"]);
    selftest("fault=npu").exits(1).says(&["the device was lost", "1 passed, 1 failed"]);
    selftest("devices=none").exits(3);
    let mut unpatched = hrx(&rig, "selftest --only atomic-max-gfx11");
    unpatched.env("AMDF_SIM", "devices=gfx1151 stock=1").run().exits(1).says(&["values are wrong"]);
}

#[test]
#[ignore = "the larger shapes take a minute or more on the simulator"]
fn selftest_passes_the_whole_corpus() {
    let rig = Rig::with_stage("", add_corpus);
    let mut selftest = hrx(&rig, "selftest --timeout 3000");
    eprintln!("{}", selftest.env("AMDF_SIM", "devices=gfx1151+gfx942+npu").ok().stdout);
}
