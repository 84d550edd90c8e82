//! How a GLSL kernel's interface becomes its arguments, and what a device refuses to load.

use std::process::Command;

use hrx::exec::{Arg, Artifact, Parameter, Result, args};
use hrx_conformance::refused;
use hrx_test_support::{Run, built, repository};

use crate::{Lab, request};

pub const EVERY_KIND: &str = "
#extension GL_EXT_buffer_reference : require
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int SHIFT = 0;
layout(buffer_reference) readonly buffer Address { int values[]; };
layout(binding = 5) writeonly buffer Out { int results[]; };
layout(binding = 2) uniform Table { ivec4 table; };
layout(push_constant) uniform Arguments { ivec2 pair; Address far; float scale; };
shared int staged[gl_WorkGroupSize.x * 2];
void main() {
    uint i = gl_LocalInvocationIndex;
    staged[i] = table[i] + far.values[i] + pair.x * pair.y + SHIFT;
    results[i] = int(scale * float(staged[i]));
}";

#[test]
fn every_kind_of_parameter_reaches_the_kernel() -> Result<()> {
    let lab = Lab::new();
    let request = request(EVERY_KIND).option("spec.0", 4).option("spec.SHIFT", -1);
    let artifact = lab.compiler().compile(&request)?;
    assert_eq!(artifact.report().resources["shared_bytes"], 32);
    let device = lab.device();
    let kernel = device.load(&Artifact::from_code(artifact.code(), None)?)?;
    let parameters: Vec<_> =
        kernel.signature().parameters.iter().map(Parameter::to_string).collect();
    let expected = [
        "table: read-only buffer of i32",
        "results: write-only buffer of i32",
        "pair[0]: i32",
        "pair[1]: i32",
        "far: read-only buffer of i32",
        "scale: f32",
    ];
    assert_eq!(parameters, expected);

    let mut stream = device.stream()?;
    let (table, results) = (stream.buffer_from(&[1, 2, 3, 4])?, device.buffer::<i32>(4)?);
    let far = stream.buffer_from(&[0, 0, 0, 0, 100, 200, 300, 400])?;
    let mut launch = |table: Arg<'_>| {
        // SAFETY: four threads touch four values of each buffer.
        unsafe { stream.dispatch(&kernel, 1, args![table, &results, 3, 7, far.slice(4..)?, 2f32]) }
    };
    refused!(launch(table.slice(..3)?.into()), ArgumentType { index: 0, .. });
    refused!(launch(Arg::write(&table)), ArgumentType { index: 0, .. });
    launch(table.view().into())?;
    assert_eq!(stream.download(&results)?, [242, 444, 646, 848]);
    Ok(())
}

#[test]
fn two_written_arguments_may_not_overlap() -> Result<()> {
    let lab = Lab::new();
    let device = lab.device();
    let kernel = device.load(&lab.compile(
        "layout(binding = 0) buffer A { uint a; }; layout(binding = 1) buffer B { uint b; };
         void main() { a = 1; b = 2; }",
    )?)?;
    let (buffer, mut graph) = (device.buffer::<u32>(128)?, device.graph());
    let (low, high) = (buffer.slice(..64)?, buffer.slice(64..)?);
    // SAFETY: the kernel writes one value to each.
    unsafe {
        refused!(graph.dispatch(&kernel, 1, args![&buffer, high]), Overlap { .. });
        refused!(device.stream()?.dispatch(&kernel, 1, args![low, low]), Overlap { .. });
        graph.dispatch(&kernel, 1, args![low, high])
    }
}

#[test]
fn a_kernel_that_needs_too_much_is_not_loaded() -> Result<()> {
    let lab = Lab::new();
    let device = lab.device();
    let load = |body: &str| device.load(&lab.compile(body)?);
    refused!(
        load("layout(local_size_x = 1024, local_size_y = 2) in; void main() {}"),
        OverLimit { value: 2048, .. }
    );
    refused!(load("shared float big[1 << 20]; void main() { big[0] = 1; }"), OverLimit { .. });
    refused!(
        load("layout(push_constant) uniform P { float p[1000]; }; void main() {}"),
        OverLimit { .. }
    );
    refused!(
        load("layout(set = 1, binding = 0) buffer B { int b; }; void main() {}"),
        InvalidArtifact { .. }
    );
    refused!(
        load("layout(binding = 0) uniform sampler2D image; void main() {}"),
        InvalidArtifact { .. }
    );
    let clock = "#extension GL_EXT_shader_realtime_clock : require\nvoid main() { clockRealtime2x32EXT(); }";
    refused!(load(clock), MissingFeature { .. });
    Ok(())
}

/// As a doctest it is only compiled, because it needs a bundle.
#[test]
fn the_readmes_example_runs() {
    let lab = Lab::new();
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let (_, rest) = readme.split_once("```rust,no_run\n").unwrap();
    let source = lab.world.write("example.rs", rest.split_once("```").unwrap().0);
    let library = built("libhrx.rlib");
    Command::new("rustc")
        .args(["--edition=2024", &format!("--extern=hrx={}", library.display()), "-L"])
        .args([library.with_file_name("deps"), source, "-o".into(), lab.world.path("example")])
        .ok();
    lab.world.command(lab.world.path("example")).env("HRX_OFFLINE", "1").ok();
}
