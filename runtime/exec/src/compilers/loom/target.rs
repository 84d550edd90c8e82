//! Loom set up for one target, and a compilation with it.

use std::ffi::c_void;
use std::ptr;

use super::abi;
use super::api::{Api, Failure, Output, Owned, view};
use crate::artifact::Request;
use crate::error::{Error, Result};
use crate::types::diagnostic::Diagnostic;
use crate::types::format::Format;

/// Everything here is immutable once made. Fields are released in order, users first.
pub struct Target {
    pub format: Format,
    pipeline: Owned<abi::PassProgram>,
    compiler: Owned<abi::Compiler>,
    linker: Owned<abi::Linker>,
    profile: Owned<abi::TargetProfile>,
    context: Owned<abi::Context>,
    _environment: Owned<abi::TargetEnvironment>,
}

// SAFETY: Loom lets threads share these objects. What it doesn't, each compilation makes for itself.
unsafe impl Send for Target {}
// SAFETY: as above.
unsafe impl Sync for Target {}

impl Target {
    /// `mode` is a processor mode, by its name and its number.
    pub fn new(api: &Api, name: &str, mode: Option<(&str, u32)>) -> Result<Self> {
        let (call, allocator) = (&api.call, api.allocator());
        let format = if name.starts_with("amd.xdna.") { Format::Xdna } else { Format::Hsaco };
        let lacks_target = |why: &str| Error::Unsupported {
            what: format!("the target {name:?}"),
            by: format!("this Loom ({why})"),
        };
        let lacks_mode = |mode: &str, why: &str| Error::Unsupported {
            what: format!("the option {}={mode}", super::PROCESSOR_MODE),
            by: format!("this Loom for {name} ({why})"),
        };
        let xdna = match (format, &api.xdna, mode) {
            (Format::Xdna, _, Some((mode, _))) => return Err(lacks_mode(mode, "it is for GPUs")),
            (Format::Xdna, None, _) => {
                return Err(lacks_target("it was built without its XDNA interface"));
            }
            (_, xdna, _) => xdna.as_ref().filter(|_| format == Format::Xdna),
        };

        let new_environment = xdna.map_or(call.target_environment_create_amdgpu, |xdna| {
            xdna.target_environment_create_xdna
        });
        // SAFETY: each call here gets live handles, and options and views that outlive it.
        let environment = unsafe {
            api.create("loomc_target_environment_create", call.target_environment_release, |out| {
                new_environment(allocator, out)
            })?
        };

        let chained =
            abi::ContextTargetOptions { target_environment: environment.raw, ..Default::default() };
        let options = abi::ContextOptions {
            next: (&raw const chained).cast(),
            source_retention: abi::SOURCE_RETENTION_METADATA_ONLY,
            ..Default::default()
        };
        // SAFETY: as above.
        let context = unsafe {
            api.create("loomc_context_create", call.context_release, |out| {
                (call.context_create)(&options, allocator, out)
            })?
        };

        let new_profile = |next: *const c_void| {
            let options = abi::AmdgpuProfileOptions {
                next,
                identifier: view(name),
                identity: abi::AmdgpuTargetIdentity { target: view(name), ..Default::default() },
                ..Default::default()
            };
            // SAFETY: as above.
            unsafe {
                api.create("loomc_target_profile_create", call.target_profile_release, |out| {
                    match xdna {
                        Some(xdna) => (xdna.target_profile_create_xdna)(
                            environment.raw,
                            view(name),
                            allocator,
                            out,
                        ),
                        None => (call.target_profile_create_amdgpu)(
                            environment.raw,
                            &options,
                            allocator,
                            out,
                        ),
                    }
                })
            }
        };
        let mut profile =
            new_profile(ptr::null()).map_err(|failure| lacks_target(&failure.message))?;
        // An unpatched Loom refuses any chain here, so the mode is sent only on request, and only
        // once the target is known to work without it.
        if let Some((mode, processor_mode)) = mode {
            let chained =
                abi::AmdgpuProfileExecutionOptions { processor_mode, ..Default::default() };
            profile = new_profile((&raw const chained).cast())
                .map_err(|failure| lacks_mode(mode, &failure.message))?;
        }

        let options = abi::TargetPipelineOptions {
            kind: abi::TARGET_PIPELINE_KIND_PREPARED_LOW,
            control_flow_lowering: abi::TARGET_CONTROL_FLOW_LOWERING_CFG,
            source_to_low_max_errors: 20,
            ..Default::default()
        };
        let mut log = Vec::new();
        // SAFETY: as above.
        let (linker, compiler, pipeline) = unsafe {
            (
                api.create("loomc_linker_create", call.linker_release, |out| {
                    (call.linker_create)(context.raw, ptr::null(), allocator, out)
                })?,
                api.create("loomc_compiler_create", call.compiler_release, |out| {
                    (call.compiler_create)(context.raw, ptr::null(), allocator, out)
                })?,
                api.attempt(
                    "loomc_pass_program_create_from_target_pipeline",
                    call.pass_program_release,
                    &mut log,
                    |out, result| {
                        (call.pass_program_create_from_target_pipeline)(
                            context.raw,
                            &options,
                            allocator,
                            out,
                            result,
                        )
                    },
                )?,
            )
        };
        let pipeline = pipeline.ok_or_else(|| {
            lacks_target(log.first().map_or("it has no pipeline for it", |first| &first.message))
        })?;
        Ok(Self { format, pipeline, compiler, linker, profile, context, _environment: environment })
    }

    pub fn format_name(&self) -> &'static str {
        if self.format == Format::Xdna {
            abi::ARTIFACT_FORMAT_XDNA
        } else {
            abi::ARTIFACT_FORMAT_AMDGPU_HSACO
        }
    }

    /// Compiles the kernel `root`. `None` means that `log` says why it could not.
    pub fn compile(
        &self,
        api: &Api,
        request: &Request,
        root: &str,
        log: &mut Vec<Diagnostic>,
    ) -> Result<Option<Vec<Output>>, Failure> {
        let (call, allocator, root) = (&api.call, api.allocator(), view(root));
        // SAFETY: each call here gets live handles, and options and views that outlive it. The
        // workspace and the module stay on this thread.
        let workspace = unsafe {
            api.create("loomc_workspace_create", call.workspace_release, |out| {
                (call.workspace_create)(ptr::null(), allocator, out)
            })?
        };
        let Some(index) = self.index(api, request, log)? else { return Ok(None) };

        let bindings: Vec<_> = request
            .constants
            .iter()
            .map(|(key, value)| abi::ConfigBinding { key: view(key), value: view(value) })
            .collect();
        let options = abi::LinkOptions {
            link_index: index.raw,
            module_name: view("kernel"),
            mode: abi::LINK_MODE_LINK,
            root_symbols: &root,
            root_symbol_count: 1,
            flags: abi::LINK_FLAG_ALLOW_UNRESOLVED_SYMBOLS,
            config: abi::ConfigOptions {
                bindings: bindings.as_ptr(),
                binding_count: bindings.len(),
                flags: abi::CONFIG_POLICY_FLAG_REQUIRE_RESOLVED,
                ..Default::default()
            },
            ..Default::default()
        };
        // SAFETY: as above.
        let module = unsafe {
            api.attempt("loomc_link_module", call.module_release, log, |out, result| {
                (call.link_module)(self.linker.raw, workspace.raw, &options, out, result)
            })?
        };
        let Some(module) = module else { return Ok(None) };

        let report = abi::CompileReportOptions {
            mode: abi::COMPILE_REPORT_MODE_SUMMARY,
            format: abi::COMPILE_REPORT_FORMAT_JSON,
            ..Default::default()
        };
        let emit = abi::EmitOptions {
            next: (&raw const report).cast(),
            artifact_format: view(self.format_name()),
            artifact_flags: abi::EMIT_ARTIFACT_FLAG_PRIMARY,
            ..Default::default()
        };
        let options = abi::CompileArtifactOptions {
            roots: &root,
            root_count: 1,
            target_profile: self.profile.raw,
            emit_options: &emit,
            artifact_flags: if self.format == Format::Hsaco {
                abi::COMPILE_ARTIFACT_FLAG_LAUNCH_CONFIG
            } else {
                0
            },
            ..Default::default()
        };
        // SAFETY: as above.
        let result = unsafe {
            api.create("loomc_compile_artifact", call.result_release, |out| {
                (call.compile_artifact)(
                    self.compiler.raw,
                    workspace.raw,
                    self.pipeline.raw,
                    module.raw,
                    &options,
                    allocator,
                    out,
                )
            })?
        };
        api.succeeded(&result, log).then(|| api.outputs(&result)).transpose()
    }

    /// Indexes every file of the source, so that the kernel can use what any of them defines.
    fn index(
        &self,
        api: &Api,
        request: &Request,
        log: &mut Vec<Diagnostic>,
    ) -> Result<Option<Owned<abi::LinkIndex>>, Failure> {
        let (call, allocator) = (&api.call, api.allocator());
        // SAFETY: each call gets live handles. A source copies its text, and the builder keeps it.
        unsafe {
            let builder = api.create(
                "loomc_link_index_builder_allocate",
                call.link_index_builder_free,
                |out| {
                    (call.link_index_builder_allocate)(
                        self.context.raw,
                        ptr::null(),
                        allocator,
                        out,
                    )
                },
            )?;
            for (name, text) in request.source.files() {
                let options = abi::SourceOptions {
                    format: abi::SOURCE_FORMAT_TEXT,
                    identifier: view(name),
                    contents: abi::ByteSpan { data: text.as_ptr(), data_length: text.len() },
                    storage: abi::SOURCE_STORAGE_COPY,
                    ..Default::default()
                };
                let source = api.create("loomc_source_create", call.source_release, |out| {
                    (call.source_create)(&options, allocator, out)
                })?;
                let status = (call.link_index_builder_add_source)(
                    builder.raw,
                    source.raw,
                    ptr::null(),
                    ptr::null_mut(),
                );
                api.check("loomc_link_index_builder_add_source", status)?;
            }
            api.attempt(
                "loomc_link_index_builder_finish",
                call.link_index_release,
                log,
                |out, result| (call.link_index_builder_finish)(builder.raw, out, result),
            )
        }
    }
}
