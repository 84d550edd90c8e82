//! The Loom bindings, against the stand-in for libloomc and the real compiler behind it.

use std::fs;

use hrx::exec::{Error, Format, Grid, Request, Severity, Source, args};
use hrx_loomc_sim::wheel;

use crate::rig::*;

pub const SCALE: &str = include_str!("scale.loom");

fn scale(target: &str) -> Request {
    let request = Request::new(Source::new("scale.loom", SCALE), target);
    request.constant("scale.factor", 2.5).constant("scale.threads", 64)
}

fn npu_copy() -> Request {
    let path = format!("{}/tests/kernels/copy.xdna.loom", hrx_peer_layouts::SOURCE);
    Request::new(Source::read(path).unwrap(), NPU).constant("copy.packets", 2)
}

#[test]
fn a_kernel_compiles_gives_its_grid_and_runs_from_the_cache() {
    on_each_gpu(|rig, device| {
        let request = scale(&device.info().target);
        let fresh = rig.compiler().compile(&request).unwrap();
        let compiler = rig.compiler();
        let artifact = compiler.compile(&request).unwrap();
        assert!(
            !fresh.was_cached() && artifact.was_cached() && fresh.report() == artifact.report()
        );

        let report = artifact.report();
        assert_eq!((report.format, &*report.signature.entry), (Format::Hsaco, "scale"));
        assert_eq!(report.resources["code_bytes"], report.size);
        assert_eq!(report.details.as_ref().unwrap()["kind"], "loom.compile_report");

        let grid = compiler.launch_grid(&artifact, &[130]).unwrap();
        assert_eq!(grid, Grid::from(3).with_workgroup([64, 1, 1]));
        let mut stream = device.stream().unwrap();
        let values = stream.buffer_from(&[2f32; 131]).unwrap();
        unsafe { stream.dispatch(&device.load(&artifact).unwrap(), grid, args![130u32, &values]) }
            .unwrap();
        assert_eq!(stream.download(&values).unwrap(), [&[5.0; 130][..], &[2.0]].concat());

        refused(
            compiler.launch_grid(&artifact, &[1, 2]),
            &["workload", "expected 1 workload values"],
        );
        let bare = hrx_conformance::artifact(artifact.code(), None).unwrap();
        refused(compiler.launch_grid(&bare, &[1]), &["a launch configuration is not supported"]);
    });
}

#[test]
fn a_launch_that_needs_more_lds_than_its_code_declares_gets_it() {
    let rig = Rig::new("");
    let compiler = rig.compiler();
    let artifact = compiler.compile(&scale("gfx1151")).unwrap();
    rig.set_loom("record more-lds");
    assert_eq!(compiler.launch_grid(&artifact, &[64]).unwrap().shared_bytes, Some(1024));
}

/// The kernels of the Qwen model in AMD's wheel, with the constants that the model gives itself.
#[test]
fn the_loader_takes_every_kernel_that_loom_makes_of_amds_model() {
    let rig = Rig::new("");
    let (compiler, device) = (rig.compiler(), rig.gpu());
    let model = wheel::directory().join("hrx_solutions/loom-pipeline/llm/qwen");
    let read = |name| fs::read_to_string(model.join(name)).unwrap();
    let list = read("sources.txt");
    let (mut source, mut roots) = (Source::new("empty.loom", ""), Vec::new());
    for name in list.lines() {
        let text = read(name);
        let definitions = text.lines().filter_map(|line| line.strip_prefix("kernel.def"));
        roots
            .extend(definitions.map(|line| {
                line.rsplit_once('@').unwrap().1.split('(').next().unwrap().to_owned()
            }));
        source = source.with_file(name, text);
    }
    let mut with_wmma = 0;
    for root in &roots {
        let mut request = Request::new(source.clone(), "gfx1151").entry(root);
        for (name, value) in RUN_BOUNDS {
            request = request.constant(name, value);
        }
        let artifact = compiler.compile(&request).unwrap();
        device.load(&artifact).unwrap();
        with_wmma += usize::from(artifact.report().instructions["matrix"] > 0);
    }
    assert_eq!((roots.len(), with_wmma), (122, 33));
}

/// The bounds that the model's server chooses when it starts. Any within the declared ranges do.
const RUN_BOUNDS: [(&str, u32); 9] = [
    ("ggml.linear_q4k_q8_1_x4.token_capacity", 512),
    ("ggml.linear_q5k_q8_1_x4.token_capacity", 512),
    ("ggml.linear_q6k_q8_1_x4.token_capacity", 512),
    ("ggml.linear_q8_0_q8_1_x4.token_capacity", 512),
    ("ggml.linear_q8_0_q8_1_x4.output_capacity", 5120),
    ("ggml.quantize_q8_1_x4.group_capacity", 69632),
    ("qwen38.attention.cache_capacity", 4096),
    ("qwen38.attention.pool_capacity", 0),
    ("runner.qwen38.span_capacity", 8),
];

#[test]
fn an_npu_kernel_compiles_and_runs() {
    let rig = Rig::new("");
    let (compiler, device) = (rig.compiler(), rig.npu());
    let artifact = compiler.compile(&npu_copy()).unwrap();
    let (mut stream, grid) =
        (device.stream().unwrap(), compiler.launch_grid(&artifact, &[]).unwrap());
    let (input, out) =
        (stream.buffer_from(&words(1, 2048)).unwrap(), device.buffer::<u32>(2048).unwrap());
    unsafe { stream.dispatch(&device.load(&artifact).unwrap(), grid, args![&input, &out]) }
        .unwrap();
    assert_eq!(stream.download(&out).unwrap(), words(1, 2048));
}

#[test]
fn diagnostics_have_their_files_lines_and_columns() {
    let rig = Rig::new("");
    let compiler = rig.compiler();
    let error = refused(
        compiler.compile(&scale("gfx942").constant("scale.threads", 65)),
        &[
            "scale.loom:9:14: error: @scale.threads cannot be 65 [CONFIG/2]",
            "scale.loom:4:1: note: declared here",
        ],
    );
    assert!(matches!(error, Error::Compile { diagnostics, .. } if diagnostics.len() == 2));

    let source = Source::new("scale.loom", SCALE).with_file("other.loom", "\nfunc.def @f() {");
    refused(
        compiler.compile(&Request::new(source, "gfx942")),
        &["other.loom:2:15: error: this '{' is never closed"],
    );
    refused(
        compiler.compile(&scale("gfx942").entry("@absent")),
        &["error: root symbol '@absent' was not found"],
    );
    refused(
        compiler.compile(&scale(NPU)),
        &["scale.loom:7:1: error: @scale_f32 was not written for"],
    );
    // These two come from Loom itself.
    let compile = |text: String| {
        let request = Request::new(Source::new("scale.loom", text), "gfx942");
        compiler.compile(&request.constant("scale.factor", 2.5).constant("scale.threads", 64))
    };
    refused(
        compile(SCALE.replace("index.mul ", "index.times ")),
        &["scale.loom:21:12: error: unknown op 'index.times' [PARSE/006]"],
    );
    let for_gfx11 =
        SCALE.replace("kernel.def", "amdgpu.target<gfx11-generic> @t\nkernel.def target(@t)");
    refused(compile(for_gfx11), &["scale.loom:8:1: error:", "incompatible", "gfx942"]);

    let two = Source::new("two.loom", format!("{SCALE}{}", SCALE.replace("@scale_f32", "@again")));
    refused(
        compiler.compile(&Request::new(two, "gfx942")),
        &["name the kernel", "[\"scale_f32\", \"again\"]"],
    );

    let warned = compiler.compile(&scale("gfx942").constant("scale.unused", 1)).unwrap();
    let [warning] = warned.diagnostics() else { panic!("{warned:?}") };
    assert_eq!((warning.severity, warning.line), (Severity::Warning, Some(5)));
}

#[test]
fn the_processor_mode_reaches_the_code_and_the_cache_key() {
    let rig = Rig::new("");
    let compiler = rig.compiler();
    for (mode, bit) in [("default", 1), ("cu", 0), ("WGP", 1)] {
        let artifact = compiler.compile(&scale("gfx1151").option("processor-mode", mode)).unwrap();
        assert_eq!((artifact.was_cached(), artifact.report().resources["wgp_mode"]), (false, bit));
    }
}

#[test]
fn what_the_compiler_lacks_is_refused_by_name() {
    let rig = Rig::new("");
    let compile = |request: Request| rig.compiler().compile(&request);
    let mode = |request: Request| request.option("processor-mode", "cu");
    let lacks_mode = "the option processor-mode=cu is not supported";
    refused(compile(mode(scale("gfx942"))), &[lacks_mode, "gfx942"]);
    refused(compile(mode(npu_copy())), &[lacks_mode, "it is for GPUs"]);
    refused(compile(mode(scale("gfx803"))), &["the target \"gfx803\" is not supported"]);
    refused(compile(scale("gfx1151").option("processor-mode", "fast")), &["cu, wgp or default"]);
    refused(compile(scale("gfx1151").option("debug", true)), &["the option \"debug\""]);

    rig.set_loom("record stock");
    refused(compile(mode(scale("gfx1151"))), &[lacks_mode, "no extension is supported"]);
    compile(scale("gfx1151")).unwrap();
}

#[test]
fn a_compiler_built_without_the_npu_interface_still_serves_gpus() {
    let rig = Rig::with_stage("", |world| {
        let path = world.path("stage/lib/libloomc.so");
        let (mut library, name) = (fs::read(&path).unwrap(), b"loomc_target_profile_create_xdna\0");
        let exported = library.windows(name.len()).position(|bytes| bytes == name).unwrap();
        library[exported] = b'_';
        fs::write(path, library).unwrap();
    });
    refused(rig.compiler().compile(&npu_copy()), &["built without its XDNA interface"]);
    rig.compiler().compile(&scale("gfx1151")).unwrap();
}

#[test]
fn threads_share_a_compiler_and_no_workspace() {
    let rig = Rig::new("");
    let compiler = &rig.compiler();
    std::thread::scope(|scope| {
        for factor in 0..6u32 {
            scope.spawn(move || {
                let request = scale(TARGETS[factor as usize % 3])
                    .constant("scale.factor", format!("{factor}.5"));
                let artifact = compiler.compile(&request).unwrap();
                for groups in 1..100 {
                    let grid = compiler.launch_grid(&artifact, &[u64::from(groups) * 64]).unwrap();
                    assert_eq!(grid.groups, [groups, 1, 1]);
                }
            });
        }
    });
}
