//! Each row of the table of GPUs, and what must agree with that table.

use std::fs;

use hrx::exec::{Request, Source, args};
use hrx_exec::code::amd::targets::TARGETS;
use hrx_test_support::{noise, repository};

use crate::rig::{Rig, clang};

#[test]
fn real_looms_code_for_each_gpu_runs_on_it() {
    let rig = Rig::new("");
    let source = Source::read(repository().join("manifests/native/add.loom")).unwrap();
    for target in &TARGETS {
        rig.sim.set(&format!("devices={}", target.name));
        let (compiler, device) = (rig.compiler(), rig.gpu());
        for name in [target.name, target.family.generic()] {
            let artifact = compiler.compile(&Request::new(source.clone(), name)).unwrap();
            // This target is read from the number that Loom put in the code.
            assert_eq!(
                hrx_conformance::artifact(artifact.code(), None).unwrap().report().target,
                name
            );
            assert!(artifact.report().instructions["memory"] >= 3);
            let mut stream = device.stream().unwrap();
            let [x, y, sum] =
                [1f32, 2.0, 0.0].map(|value| stream.buffer_from(&[value; 99]).unwrap());
            let (kernel, grid) = (device.load(&artifact), compiler.launch_grid(&artifact, &[98]));
            unsafe { stream.dispatch(&kernel.unwrap(), grid.unwrap(), args![98u32, &x, &y, &sum]) }
                .unwrap();
            assert_eq!(stream.download(&sum).unwrap(), [&[3.0; 98][..], &[0.0]].concat(), "{name}");
        }
    }
}

#[test]
fn the_recipe_the_corpus_and_the_manual_have_every_row() {
    let read = |path| fs::read_to_string(repository().join(path)).unwrap();
    let names = Vec::from_iter(TARGETS.iter().map(|target| target.name));
    let recipe = read("manifests/native.toml");
    assert!(recipe.contains(&format!("'-DLOOM_TARGET_AMDGPU_TARGETS={}'", names.join(";"))));
    let gpus = |table: &toml::Value| {
        let targets = table["targets"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        Vec::from_iter(targets.filter(|target| target.starts_with("gfx")).map(str::to_owned))
    };
    assert_eq!(gpus(&toml::from_str(&recipe).unwrap()), names);
    let corpus: toml::Value = toml::from_str(&read("manifests/native/corpus.toml")).unwrap();
    let mut kernels = corpus["kernel"].as_array().unwrap().iter();
    assert_eq!(gpus(kernels.find(|it| it["name"].as_str() == Some("add-loom")).unwrap()), names);
    let manual = read("docs/amd.md");
    for name in names {
        assert!(manual.lines().any(|line| line.starts_with('|') && line.contains(name)), "{name}");
    }
}

#[test]
fn on_strix_halo_a_float_atomic_max_reaches_buffers_and_a_kernels_variables() {
    let source = r#"
        global float variable = 1;
        #define RAISE(at) __asm__ volatile("global_atomic_max_f32 %0, %1, off" : : "v"(at), "v"(5.0f) : "memory")
        kernel __attribute__((reqd_work_group_size(1, 1, 1))) void raise(global float *out) {
            RAISE(out);
            RAISE(&variable);
            out[1] = variable;
        }"#;
    let artifact = hrx_conformance::artifact(clang(source, "gfx1151", &[]), None).unwrap();
    let rig = Rig::new("devices=gfx1151");
    for (settings, expected) in [("", [5.0, 5.0]), ("stock=1", [1.0, 1.0])] {
        rig.sim.set(settings);
        let device = rig.gpu();
        let mut stream = device.stream().unwrap();
        let out = stream.buffer_from(&[1f32, 0.0]).unwrap();
        unsafe { stream.dispatch(&device.load(&artifact).unwrap(), 1, args![&out]) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), expected);
    }
}

#[test]
fn an_integrated_gpu_reads_a_file_in_place_and_a_discrete_one_copies_it() {
    let (rig, bytes) = (Rig::new(""), noise(1, 1001));
    for (target, copies) in [("gfx1151", false), ("gfx1100", true)] {
        rig.sim.set(&format!("devices={target}"));
        let (mut stream, before) = (rig.gpu().stream().unwrap(), rig.sim.count("dispatches"));
        let buffer = stream.buffer_from_reader::<u8>(bytes.len(), &bytes[..]).unwrap();
        stream.synchronize().unwrap();
        assert_eq!(rig.sim.count("dispatches") > before, copies);
        assert_eq!(stream.download(&buffer).unwrap(), bytes);
    }
}
