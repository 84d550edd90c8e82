//! What a client makes once for each target.

use std::sync::Arc;

use hrx_exec::code::amd::targets::Family;

use crate::abi::{self, Allocator, StringView};
use crate::objects::*;
use crate::results::Verdict;

pub const NPU: &str = "amd.xdna.strix_halo.17f0_11";

pub struct Environment {
    is_npu: bool,
}

pub struct Context(pub Arc<Environment>);
pub struct Linker(pub Arc<Context>);
pub struct Compiler(pub Arc<Context>);
pub struct Pipeline(pub Arc<Context>);

pub struct Profile {
    pub environment: Arc<Environment>,
    pub target: String,
    pub mode: u32,
}

fn profile(environment: usize, is_npu: bool, target: StringView, mode: u32) -> Outcome<Profile> {
    let (environment, target) = (get::<Environment>(environment)?, string(target)?);
    ensure!(environment.is_npu == is_npu, "the environment is for another family");
    let family = Family::of(&target);
    let is_known = if is_npu { target == NPU } else { family.is_some() };
    if !is_known {
        return Err(Failure::Status(NOT_FOUND, format!("unknown target '{target}'")));
    }
    if mode != 0 && family == Some(Family::Gfx94) {
        return Err(Failure::Status(
            INVALID_ARGUMENT,
            format!("{target} has no workgroup processors"),
        ));
    }
    Ok(Profile { environment, target, mode })
}

entries! {
    fn loomc_target_environment_create_amdgpu(allocator: Allocator, out: *mut usize) {
        create(allocator, out, Environment { is_npu: false })
    }

    fn loomc_target_environment_create_xdna(allocator: Allocator, out: *mut usize) {
        create(allocator, out, Environment { is_npu: true })
    }

    fn loomc_context_create(info: *const abi::ContextOptions, allocator: Allocator, out: *mut usize) {
        let chained: abi::ContextTargetOptions = options(options(info)?.next.cast())?;
        create(allocator, out, Context(get(chained.target_environment as usize)?))
    }

    fn loomc_target_profile_create_amdgpu(
        environment: usize,
        info: *const abi::AmdgpuProfileOptions,
        allocator: Allocator,
        out: *mut usize,
    ) {
        let (info, mut mode) = (options(info)?, 0);
        if !info.next.is_null() {
            if is_set("stock") {
                return Err(Failure::Status(UNIMPLEMENTED, "no extension is supported".into()));
            }
            mode = options::<abi::AmdgpuProfileExecutionOptions>(info.next.cast())?.processor_mode;
            ensure!(mode <= abi::AMDGPU_PROCESSOR_MODE_WGP, "no processor mode {mode}");
        }
        create(allocator, out, profile(environment, false, info.identity.target, mode)?)
    }

    fn loomc_target_profile_create_xdna(
        environment: usize,
        target: StringView,
        allocator: Allocator,
        out: *mut usize,
    ) {
        create(allocator, out, profile(environment, true, target, 0)?)
    }

    fn loomc_linker_create(context: usize, info: usize, allocator: Allocator, out: *mut usize) {
        ensure!(info == 0, "options are not modelled");
        create(allocator, out, Linker(get(context)?))
    }

    fn loomc_compiler_create(context: usize, info: usize, allocator: Allocator, out: *mut usize) {
        ensure!(info == 0, "options are not modelled");
        create(allocator, out, Compiler(get(context)?))
    }

    fn loomc_pass_program_create_from_target_pipeline(
        context: usize,
        info: *const abi::TargetPipelineOptions,
        allocator: Allocator,
        out: *mut usize,
        result: *mut usize,
    ) {
        let info = options(info)?;
        ensure!((info.kind, info.control_flow_lowering) == (0, 0), "that pipeline is not modelled");
        create(allocator, out, Pipeline(get(context)?))?;
        put(result, add(Verdict::new(Vec::new(), Vec::new())))
    }
}

releases! {
    loomc_target_environment_release: Environment,
    loomc_context_release: Context,
    loomc_target_profile_release: Profile,
    loomc_linker_release: Linker,
    loomc_compiler_release: Compiler,
    loomc_pass_program_release: Pipeline,
}
