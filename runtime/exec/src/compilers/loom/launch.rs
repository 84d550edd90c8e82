//! Launch programs, which turn a workload's sizes into a grid.

use super::abi;
use super::api::{Api, Failure, view};
use crate::artifact::Artifact;
use crate::error::{Error, Result};
use crate::types::grid::Grid;

/// A loaded program is for one thread at a time, so each evaluation loads its own.
pub fn evaluate(api: &Api, kernel: &Artifact, workload: &[u64]) -> Result<Grid> {
    let (program, report) = (&kernel.launch[..], kernel.report());
    let entry = &report.signature.entry;
    let (call, allocator) = (&api.call, api.allocator());
    let (mut function, mut config) =
        (abi::LaunchConfigFunction::default(), abi::LaunchConfig::default());
    // SAFETY: each call gets live handles, and slices and views that outlive it.
    let invoked = unsafe {
        let bytes =
            api.create("loomc_byte_sequence_create_copy", call.byte_sequence_release, |out| {
                (call.byte_sequence_create_copy)(
                    abi::ByteSpan { data: program.as_ptr(), data_length: program.len() },
                    allocator,
                    out,
                )
            })?;
        let artifact = abi::Artifact {
            kind: abi::ARTIFACT_KIND_LAUNCH_CONFIG,
            format: view(abi::ARTIFACT_FORMAT_LOOM_BYTECODE),
            contents: bytes.raw,
            ..Default::default()
        };
        let program = api.create(
            "loomc_launch_config_program_load",
            call.launch_config_program_release,
            |out| (call.launch_config_program_load)(&artifact, allocator, out),
        )?;
        let status =
            (call.launch_config_program_lookup_function)(program.raw, view(entry), &mut function);
        api.check("loomc_launch_config_program_lookup_function", status)?;
        let status = (call.launch_config_program_invoke)(
            program.raw,
            function,
            workload.as_ptr(),
            workload.len(),
            &mut config,
        );
        api.check("loomc_launch_config_program_invoke", status)
    };
    invoked.map_err(|Failure { message, .. }| Error::InvalidSetting {
        name: "workload".into(),
        value: format!("{workload:?}"),
        reason: message,
    })?;

    let sides = |size: abi::Dimension3| [size.x, size.y, size.z];
    if sides(config.workgroup_cluster_size).iter().any(|side| *side > 1) {
        return Err(Error::Unsupported {
            what: "a cluster of workgroups".into(),
            by: "hrx".into(),
        });
    }
    let grid =
        Grid::from(sides(config.workgroup_count)).with_workgroup(sides(config.workgroup_size));
    // Loom gives the total, and a grid what is needed beyond the code's own LDS.
    let declared = report.resources.get("shared_bytes").copied().unwrap_or(0);
    Ok(match config.workgroup_storage_bytes.saturating_sub(declared) {
        0 => grid,
        more => grid.with_shared_bytes(more.try_into().unwrap_or(u32::MAX)),
    })
}
