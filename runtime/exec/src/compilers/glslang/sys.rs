//! The part of glslang 15's C interface that is used here, as in `glslang_c_interface.h`.

use std::ffi::{c_char, c_int, c_void};

use hrx_install::Library;

pub const SOURCE_GLSL: c_int = 1;
pub const STAGE_COMPUTE: c_int = 5;
pub const CLIENT_VULKAN: c_int = 1;
pub const TARGET_SPV: c_int = 1;
pub const NO_PROFILE: c_int = 1;
pub const MSG_SPV_RULES: c_int = 1 << 3;
pub const MSG_VULKAN_RULES: c_int = 1 << 4;
pub const MSG_DEBUG_INFO: c_int = 1 << 10;

pub type Shader = c_void;
pub type Program = c_void;

#[repr(C)]
pub struct IncludeResult {
    pub name: *const c_char,
    pub data: *const c_char,
    pub length: usize,
}

/// Takes the context, the header's name, its includer's name and the depth.
pub type Include =
    unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char, usize) -> *const IncludeResult;

#[repr(C)]
pub struct Input {
    pub language: c_int,
    pub stage: c_int,
    pub client: c_int,
    pub client_version: u32,
    pub target_language: c_int,
    pub target_language_version: u32,
    pub code: *const c_char,
    pub default_version: c_int,
    pub default_profile: c_int,
    pub force_default_version_and_profile: c_int,
    pub forward_compatible: c_int,
    pub messages: c_int,
    pub resource: *const c_void,
    pub include_system: Option<Include>,
    pub include_local: Option<Include>,
    pub free_include_result: Option<unsafe extern "C" fn(*mut c_void, *mut IncludeResult) -> c_int>,
    pub callbacks_context: *mut c_void,
}

#[repr(C)]
#[derive(Default)]
pub struct SpvOptions {
    pub generate_debug_info: bool,
    pub strip_debug_info: bool,
    pub disable_optimizer: bool,
    pub optimize_size: bool,
    pub disassemble: bool,
    pub validate: bool,
    pub emit_nonsemantic_shader_debug_info: bool,
    pub emit_nonsemantic_shader_debug_source: bool,
    pub compile_only: bool,
    pub optimize_allow_expanded_id_bound: bool,
}

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $(pub $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: Library,
        }

        impl Api {
            /// Looks the functions up in a library whose ABI is `glslang-15`.
            pub fn bind(library: &Library) -> hrx_install::Result<Self> {
                // SAFETY: each type is the one that the header declares for that symbol.
                unsafe { Ok(Self { $($field: library.symbol($symbol)?,)* _library: library.clone() }) }
            }
        }
    };
}

functions! {
    initialize_process = c"glslang_initialize_process"() -> c_int;
    default_resource = c"glslang_default_resource"() -> *const c_void;
    shader_create = c"glslang_shader_create"(*const Input) -> *mut Shader;
    shader_delete = c"glslang_shader_delete"(*mut Shader);
    shader_preprocess = c"glslang_shader_preprocess"(*mut Shader, *const Input) -> c_int;
    shader_parse = c"glslang_shader_parse"(*mut Shader, *const Input) -> c_int;
    shader_text = c"glslang_shader_get_preprocessed_code"(*mut Shader) -> *const c_char;
    shader_log = c"glslang_shader_get_info_log"(*mut Shader) -> *const c_char;
    program_create = c"glslang_program_create"() -> *mut Program;
    program_delete = c"glslang_program_delete"(*mut Program);
    program_add_shader = c"glslang_program_add_shader"(*mut Program, *mut Shader);
    program_link = c"glslang_program_link"(*mut Program, c_int) -> c_int;
    program_log = c"glslang_program_get_info_log"(*mut Program) -> *const c_char;
    generate = c"glslang_program_SPIRV_generate_with_options"(*mut Program, c_int, *mut SpvOptions);
    spirv_size = c"glslang_program_SPIRV_get_size"(*mut Program) -> usize;
    spirv_get = c"glslang_program_SPIRV_get"(*mut Program, *mut u32);
    spirv_log = c"glslang_program_SPIRV_get_messages"(*mut Program) -> *const c_char;
}
