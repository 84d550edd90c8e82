//! What a device offers to kernels: its features, and the size of its subgroups.

use hrx::exec::{Error, Request, Result, Source, args};

use crate::Lab;

const OUT: &str = "layout(binding = 0) writeonly buffer Out { uint x[]; };";

/// Runs one workgroup of a SPIR-V 1.6 kernel, and gives the first value that it wrote.
fn first_value(lab: &Lab, head: &str, body: &str) -> Result<u32> {
    let text = format!(
        "#version 460\n{head}\nlayout(local_size_x = 64) in; {OUT}\nvoid main() {{ {body} }}"
    );
    let request = Request::new(Source::new("k.comp", text), "vulkan1.3");
    let device = lab.device();
    let (kernel, mut stream) = (device.load(&lab.compiler().compile(&request)?)?, device.stream()?);
    let out = stream.buffer_from(&[0u32])?;
    // SAFETY: each of these kernels writes only the first value.
    unsafe { stream.dispatch(&kernel, 1, args![&out]) }?;
    Ok(stream.download(&out)?[0])
}

#[test]
fn extensions_that_the_device_has_are_enabled() -> Result<()> {
    let lab = Lab::new();
    assert_eq!(
        first_value(&lab, "", "x[0] = allInvocations(gl_LocalInvocationIndex < 64) ? 7 : 1;")?,
        7
    );
    let ballot = "#extension GL_ARB_shader_ballot : require";
    assert_eq!(first_value(&lab, ballot, "x[0] = readFirstInvocationARB(9u);")?, 9);
    Ok(())
}

#[test]
fn a_missing_feature_is_blamed_on_whichever_lacks_it() {
    let lab = Lab::new();
    let nvidia = "#extension GL_NV_shader_sm_builtins : require";
    let error = first_value(&lab, nvidia, "x[0] = gl_SMCountNV;").unwrap_err();
    assert!(matches!(error, Error::MissingFeature { unknown_to_hrx: false, .. }), "{error}");
    assert!(error.message().ends_with("lacks"), "{error}");

    let rays = "#extension GL_EXT_ray_query : require";
    let error = first_value(&lab, rays, "rayQueryEXT ray; rayQueryProceedEXT(ray);").unwrap_err();
    assert!(error.message().contains("which hrx does not enable"), "{error}");
}

#[test]
fn a_kernel_runs_at_the_published_subgroup_size_or_at_one_that_it_asks_for() -> Result<()> {
    let lab = Lab::new();
    let limits = lab.device().info().limits;
    let subgroups = "#extension GL_KHR_shader_subgroup_arithmetic : require";
    let count = "x[0] = subgroupAdd(1u);";
    assert_eq!(first_value(&lab, subgroups, count)?, limits.subgroup_size);
    let asking = |size: u32| {
        let head =
            format!("{subgroups}\nlayout(constant_id = 0) const uint hrx_subgroup_size = {size};");
        first_value(&lab, &head, count)
    };
    for size in [limits.min_subgroup_size, limits.max_subgroup_size] {
        assert_eq!(asking(size)?, size);
    }
    for size in [0, limits.subgroup_size + 1, 2 * limits.max_subgroup_size] {
        let error = asking(size).unwrap_err();
        assert!(error.message().contains("the subgroup sizes of"), "{error}");
    }
    Ok(())
}
