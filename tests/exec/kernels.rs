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
fn structures_are_passed_as_push_constants_and_in_buffers() -> Result<()> {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Constants {
        scale: f32,
        padding: [u32; 3],
        shift: [f32; 3],
        tail: u32,
    }
    impl hrx::exec::Plain for Constants {}

    let lab = Lab::new();
    let device = lab.device();
    let kernel = device.load(&lab.compile(
        "layout(binding = 0) buffer B { vec3 points[]; };
         layout(push_constant) uniform P { float scale; vec3 shift; };
         void main() { points[1] = points[0] * scale + shift; }",
    )?)?;
    let mut stream = device.stream()?;
    let points = stream.buffer_from(&[[1f32, 2.0, 3.0, 0.0], [0.0; 4]])?;
    let mut launch = |args: &[Arg<'_>]| {
        // SAFETY: it touches two points.
        unsafe { stream.dispatch(&kernel, 1, args)? };
        Ok(stream.download(&points)?[1])
    };
    let whole = Constants { scale: 2.0, padding: [0; 3], shift: [10.0, 20.0, 30.0], tail: 0 };
    assert_eq!(launch(args![&points, Arg::value(&whole)])?, [12.0, 24.0, 36.0, 0.0]);
    assert_eq!(launch(args![&points, 3f32, Arg::value(&[1f32; 3])])?, [4.0, 7.0, 10.0, 0.0]);
    // Without its padding, cut inside a number, and far too long.
    refused!(launch(args![&points, Arg::value(&[1f32; 4])]), ArgumentCount { .. });
    refused!(launch(args![&points, Arg::bytes(&[0; 26])]), ArgumentType { index: 1, .. });
    refused!(launch(args![&points, Arg::bytes(&[0; 48])]), ArgumentType { index: 1, .. });
    // The wrong numbers, and points that lack the padding of a `vec3[]`.
    let (whole, integers) = (Arg::value(&whole), points.view().cast::<[i32; 4]>()?);
    refused!(launch(args![integers, whole]), ArgumentType { index: 0, .. });
    let packed = launch(args![&device.buffer::<[f32; 3]>(4)?, whole]).unwrap_err();
    assert!(packed.message().contains("16 bytes apart"), "{packed}");
    assert_eq!(packed.kernel(), Some("k.comp"));
    Ok(())
}

#[test]
fn a_size_that_is_a_remainder_has_its_divisors_sign() -> Result<()> {
    let source = "layout(constant_id = 0) const int BY = 4; shared uint s[8 + 7 % BY];
        void main() { s[0] = 1; }";
    let artifact = Lab::new().compile(source)?;
    assert_eq!(artifact.report().resources["shared_bytes"], 4 * 11);
    assert_eq!(artifact.specialise([(0, -4)])?.report().resources["shared_bytes"], 4 * 7);
    Ok(())
}

#[test]
fn every_kind_of_parameter_reaches_the_kernel() -> Result<()> {
    let lab = Lab::new();
    let request = request(EVERY_KIND).option("spec.0", 4).option("spec.SHIFT", -1);
    let artifact = lab.compiler().compile(&request)?;
    assert_eq!(artifact.report().resources["shared_bytes"], 32);
    let device = lab.device();
    #[allow(deprecated, reason = "programs that call it must keep working")]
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
