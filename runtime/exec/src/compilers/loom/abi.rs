//! The part of libloomc's C interface that hrx uses.
//!
//! The names are the C names less their `loomc_` and `_t`. The file stands alone, because the
//! layout test and the stand-in compiler compile it too.

use std::ffi::{CStr, c_char, c_void};

use crate::c_types::{handles, plain};

/// Null is success. The caller frees any other.
pub type Status = *mut IreeStatusHandle;

pub const SOURCE_FORMAT_TEXT: u32 = 1;
pub const SOURCE_STORAGE_COPY: u32 = 1;
pub const SOURCE_RETENTION_METADATA_ONLY: u32 = 1;
pub const TARGET_PIPELINE_KIND_PREPARED_LOW: u32 = 0;
pub const TARGET_CONTROL_FLOW_LOWERING_CFG: u32 = 0;
pub const LINK_MODE_LINK: u32 = 1;
pub const LINK_FLAG_ALLOW_UNRESOLVED_SYMBOLS: u32 = 2;
pub const CONFIG_POLICY_FLAG_REQUIRE_RESOLVED: u32 = 1;
pub const EMIT_ARTIFACT_FLAG_PRIMARY: u32 = 1;
pub const COMPILE_ARTIFACT_FLAG_LAUNCH_CONFIG: u32 = 8;
pub const COMPILE_REPORT_MODE_SUMMARY: u32 = 1;
pub const COMPILE_REPORT_FORMAT_JSON: u32 = 0;
pub const ARTIFACT_KIND_LAUNCH_CONFIG: u32 = 4;
pub const DIAGNOSTIC_SEVERITY_NOTE: u32 = 0;
pub const DIAGNOSTIC_SEVERITY_WARNING: u32 = 1;
pub const AMDGPU_PROCESSOR_MODE_CU: u32 = 1;
pub const AMDGPU_PROCESSOR_MODE_WGP: u32 = 2;
pub const ARTIFACT_FORMAT_AMDGPU_HSACO: &str = "amdgpu-hsaco";
pub const ARTIFACT_FORMAT_XDNA: &str = "xdna";
pub const ARTIFACT_FORMAT_LOOM_BYTECODE: &str = "loombc";
pub const ARTIFACT_FORMAT_COMPILE_REPORT_JSON: &str = "loom-compile-report-json";

/// An options structure, which opens with its type, its size and an extension chain.
///
/// `Default` fills in the first two and zeroes the rest.
pub trait Tagged: Default {
    const TYPE: u32;
}

// Unlike libamdf's, the size in these headers is a `size_t`.
macro_rules! tagged {
    ($($name:ident = $tag:literal { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name {
            pub type_: u32,
            pub structure_size: usize,
            pub next: *const c_void,
            $(pub $field: $type),*
        }

        impl Tagged for $name {
            const TYPE: u32 = $tag;
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: the fields are integers and raw pointers.
                let zero = unsafe { std::mem::zeroed() };
                Self { type_: Self::TYPE, structure_size: size_of::<Self>(), ..zero }
            }
        }
    )*};
}

handles! {
    IreeStatusHandle ByteSequence Source Context Result Workspace Module PassProgram
    TargetEnvironment TargetProfile Compiler Linker LinkIndexBuilder LinkIndex LaunchConfigProgram
}

plain! {
    StringView { data: *const c_char, size: usize }
    ByteSpan { data: *const u8, data_length: usize }
    Dimension3 { x: u32, y: u32, z: u32 }
    Allocator { self_: *mut c_void, ctl: *mut c_void }
    Artifact { kind: u32, format: StringView, identifier: StringView, contents: *mut ByteSequence }
    ConfigBinding { key: StringView, value: StringView }
    ConfigOptions {
        bindings: *const ConfigBinding, binding_count: usize, json_object: StringView, flags: u32,
    }
    SourceRange {
        source: *const Source, start: usize, end: usize, start_line: u32, start_column: u32,
        end_line: u32, end_column: u32,
    }
    DiagnosticRelatedLocation { label: StringView, range: SourceRange }
    Diagnostic {
        severity: u32, code: StringView, message: StringView, formatted_text: StringView,
        range: SourceRange, related_locations: *const DiagnosticRelatedLocation,
        related_location_count: usize, related_location_omitted_count: usize,
        parameters: *const c_void, parameter_count: usize,
    }
    AmdgpuTargetIdentity { target: StringView, amdhsa_features: [u32; 2] }
    LaunchConfigFunction { value: u64 }
}

tagged! {
    SourceOptions = 1 {
        format: u32, identifier: StringView, contents: ByteSpan, storage: u32,
        release: *mut c_void, release_user_data: *mut c_void,
    }
    ContextOptions = 3 { source_retention: u32 }
    LinkOptions = 6 {
        link_index: *mut LinkIndex, module_name: StringView, mode: u32,
        root_symbols: *const StringView, root_symbol_count: usize, flags: u32,
        config: ConfigOptions, root_provider_ordinals: *const usize, root_provider_count: usize,
        module_providers: *const c_void, module_provider_count: usize,
    }
    ContextTargetOptions = 12 { target_environment: *mut TargetEnvironment }
    TargetPipelineOptions = 13 {
        identifier: StringView, kind: u32, control_flow_lowering: u32,
        source_to_low_max_errors: u32,
    }
    EmitOptions = 18 { artifact_format: StringView, identifier: StringView, artifact_flags: u32 }
    AmdgpuProfileOptions = 28 { identifier: StringView, identity: AmdgpuTargetIdentity }
    CompileReportOptions = 31 { mode: u32, format: u32, identifier: StringView }
    LaunchConfig = 34 {
        workgroup_count: Dimension3, workgroup_size: Dimension3,
        workgroup_cluster_size: Dimension3, subgroup_size: u32, workgroup_storage_bytes: u64,
    }
    CompileArtifactOptions = 42 {
        roots: *const StringView, root_count: usize, excluded_roots: *const StringView,
        excluded_root_count: usize, target_profile: *mut TargetProfile,
        config: *const ConfigOptions, emit_options: *const EmitOptions, artifact_flags: u32,
    }
    // Not upstream's: a patch in the `native` bundle adds it.
    AmdgpuProfileExecutionOptions = 44 { processor_mode: u32 }
}

macro_rules! functions {
    ($($table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*) => {$(
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?),*
        }

        impl $table {
            /// Looks up every function.
            ///
            /// # Safety
            /// `find` returns the non-null address of libloomc's symbol of that name.
            pub unsafe fn load<E>(
                find: impl Fn(&CStr) -> std::result::Result<*const c_void, E>,
            ) -> std::result::Result<Self, E> {
                Ok(Self {$(
                    // SAFETY: the name ends in its only NUL; the signature is that of the header.
                    $name: unsafe {
                        let name = concat!("loomc_", stringify!($name), "\0").as_bytes();
                        let address = find(CStr::from_bytes_with_nul_unchecked(name))?;
                        std::mem::transmute_copy(&address)
                    }
                ),*})
            }
        }
    )*};
}

// `*const c_void` and `*mut c_void` stand for optional arguments that hrx leaves null.
functions! {
    Functions {
        allocator_system() -> Allocator;
        allocator_free(Allocator, *mut c_void);
        status_format(Status, usize, *mut c_char, *mut usize) -> bool;
        status_free(Status);
        byte_sequence_create_copy(ByteSpan, Allocator, *mut *mut ByteSequence) -> Status;
        byte_sequence_clone(*const ByteSequence, Allocator, *mut ByteSpan) -> Status;
        byte_sequence_release(*mut ByteSequence);
        source_create(*const SourceOptions, Allocator, *mut *mut Source) -> Status;
        source_identifier(*const Source) -> StringView;
        source_release(*mut Source);
        result_succeeded(*const Result) -> bool;
        result_diagnostic_count(*const Result) -> usize;
        result_diagnostic_at(*const Result, usize) -> *const Diagnostic;
        result_artifact_count(*const Result) -> usize;
        result_artifact_at(*const Result, usize) -> *const Artifact;
        result_release(*mut Result);
        target_environment_create_amdgpu(Allocator, *mut *mut TargetEnvironment) -> Status;
        target_environment_release(*mut TargetEnvironment);
        target_profile_create_amdgpu(
            *mut TargetEnvironment, *const AmdgpuProfileOptions, Allocator, *mut *mut TargetProfile
        ) -> Status;
        target_profile_release(*mut TargetProfile);
        context_create(*const ContextOptions, Allocator, *mut *mut Context) -> Status;
        context_release(*mut Context);
        linker_create(*mut Context, *const c_void, Allocator, *mut *mut Linker) -> Status;
        linker_release(*mut Linker);
        compiler_create(*mut Context, *const c_void, Allocator, *mut *mut Compiler) -> Status;
        compiler_release(*mut Compiler);
        pass_program_create_from_target_pipeline(
            *mut Context, *const TargetPipelineOptions, Allocator, *mut *mut PassProgram,
            *mut *mut Result
        ) -> Status;
        pass_program_release(*mut PassProgram);
        workspace_create(*const c_void, Allocator, *mut *mut Workspace) -> Status;
        workspace_release(*mut Workspace);
        link_index_builder_allocate(
            *mut Context, *const c_void, Allocator, *mut *mut LinkIndexBuilder
        ) -> Status;
        link_index_builder_add_source(
            *mut LinkIndexBuilder, *mut Source, *const c_void, *mut c_void
        ) -> Status;
        link_index_builder_finish(
            *mut LinkIndexBuilder, *mut *mut LinkIndex, *mut *mut Result
        ) -> Status;
        link_index_builder_free(*mut LinkIndexBuilder);
        link_index_release(*mut LinkIndex);
        link_module(
            *mut Linker, *mut Workspace, *const LinkOptions, *mut *mut Module, *mut *mut Result
        ) -> Status;
        module_release(*mut Module);
        compile_artifact(
            *mut Compiler, *mut Workspace, *const PassProgram, *mut Module,
            *const CompileArtifactOptions, Allocator, *mut *mut Result
        ) -> Status;
        launch_config_program_load(
            *const Artifact, Allocator, *mut *mut LaunchConfigProgram
        ) -> Status;
        launch_config_program_lookup_function(
            *const LaunchConfigProgram, StringView, *mut LaunchConfigFunction
        ) -> Status;
        launch_config_program_invoke(
            *mut LaunchConfigProgram, LaunchConfigFunction, *const u64, usize, *mut LaunchConfig
        ) -> Status;
        launch_config_program_release(*mut LaunchConfigProgram);
    }

    // An unpatched build leaves these out.
    XdnaFunctions {
        target_environment_create_xdna(Allocator, *mut *mut TargetEnvironment) -> Status;
        target_profile_create_xdna(
            *mut TargetEnvironment, StringView, Allocator, *mut *mut TargetProfile
        ) -> Status;
    }
}
