//! One run of glslang, from text to SPIR-V words.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::thread;

use super::sys::{self, Api};
use crate::artifact::Source;

/// Includes nest no deeper than this, which ends a file that includes itself.
const MAX_INCLUDE_DEPTH: usize = 64;
/// The preprocessor may read this much of included files, each counted as at least a KiB every time
/// it is included. Without that, files that each include the next twice would take for ever.
const MAX_INCLUDED_BYTES: usize = 64 << 20;
const TOO_DEEP: &str = "includes nest over 64 deep; a header may lack its guard";
const TOO_MUCH: &str = "includes add up to over 64 MiB; a header may lack its guard";
/// glslang recurses once for each operator of an expression. So a statement may have this many, and
/// it runs on a stack with room for them, of which only what is used takes memory.
const MAX_OPERATORS: usize = 200_000;
const STACK_BYTES: usize = 256 << 20;

pub(super) struct Job<'a> {
    /// The main file as it is to be compiled. It holds no NUL.
    pub text: &'a str,
    pub source: &'a Source,
    pub vulkan_minor: u32,
    pub spirv_minor: u32,
    pub debug: bool,
}

pub(super) struct Output {
    /// Absent if the source was refused.
    pub words: Option<Vec<u32>>,
    pub log: String,
}

/// The files that the preprocessor may ask for. They outlive it, so it has nothing to free.
struct Includes<'a> {
    source: &'a Source,
    results: HashMap<&'a str, (CString, sys::IncludeResult)>,
    /// A result with no name is an error, with its text for the message.
    too_deep: sys::IncludeResult,
    too_much: sys::IncludeResult,
    /// What has been included so far, or `usize::MAX` once the nesting has been too deep.
    bytes: Cell<usize>,
}

impl<'a> Includes<'a> {
    fn new(source: &'a Source) -> Self {
        let result = |(name, text): (&'a str, &'a str)| {
            let label = CString::new(super::text::label(name)).unwrap_or_default();
            let result = sys::IncludeResult {
                name: label.as_ptr(),
                data: text.as_ptr().cast(),
                length: text.len(),
            };
            (name, (label, result))
        };
        let [too_deep, too_much] = [TOO_DEEP, TOO_MUCH].map(|text| sys::IncludeResult {
            name: c"".as_ptr(),
            data: text.as_ptr().cast(),
            length: text.len(),
        });
        let results = source.files().map(result).collect();
        Self { source, results, too_deep, too_much, bytes: 0.into() }
    }

    fn find(&self, includer: &str, header: &str, depth: usize) -> Option<&sys::IncludeResult> {
        let (name, text) = self.source.include(includer, header)?;
        // glslang goes on after a refusal, so every later include is refused too.
        if depth > MAX_INCLUDE_DEPTH || self.bytes.get() == usize::MAX {
            self.bytes.set(usize::MAX);
            return Some(&self.too_deep);
        }
        if self.bytes.get() > MAX_INCLUDED_BYTES {
            return Some(&self.too_much);
        }
        self.bytes.set(self.bytes.get() + text.len().max(1024));
        self.results.get(name).map(|(_, result)| result)
    }
}

unsafe extern "C" fn include(
    context: *mut c_void,
    header: *const c_char,
    includer: *const c_char,
    depth: usize,
) -> *const sys::IncludeResult {
    // SAFETY: glslang passes back the context that `run` gave it, and two C strings.
    let (includes, header, includer) =
        unsafe { (&*context.cast::<Includes<'_>>(), string(header), string(includer)) };
    includes.find(&includer, &header, depth).map_or(std::ptr::null(), |result| result)
}

/// # Safety
///
/// `text` is null or a C string.
unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// A glslang object, and the function that deletes it.
struct Owned(*mut c_void, unsafe extern "C" fn(*mut c_void));

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: each object is paired with its own deleter, which also takes null.
        unsafe { self.1(self.0) }
    }
}

/// A refusal, if any statement of `text` has too many operators.
fn too_long(text: &str) -> Option<Output> {
    let operators = |statement: &str| statement.bytes().filter(u8::is_ascii_punctuation).count();
    text.split(';').any(|statement| operators(statement) > MAX_OPERATORS).then(|| Output {
        words: None,
        log: format!("ERROR: a statement has over {MAX_OPERATORS} operators and other marks"),
    })
}

/// Compiles. The process has been initialised, after which runs are independent.
pub(super) fn run(api: &Api, job: &Job<'_>) -> Output {
    if let Some(refusal) = job.source.files().find_map(|(_, text)| too_long(text)) {
        return refusal;
    }
    thread::scope(|scope| {
        let roomy = thread::Builder::new().name("hrx-glslang".into()).stack_size(STACK_BYTES);
        match roomy.spawn_scoped(scope, || run_here(api, job)) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            // Where threads or addresses are scarce, any ordinary kernel still compiles.
            Err(_) => run_here(api, job),
        }
    })
}

fn run_here(api: &Api, job: &Job<'_>) -> Output {
    let code = CString::new(job.text).unwrap_or_default();
    let includes = Includes::new(job.source);
    let messages = sys::MSG_SPV_RULES
        | sys::MSG_VULKAN_RULES
        | if job.debug { sys::MSG_DEBUG_INFO } else { 0 };
    let input = sys::Input {
        language: sys::SOURCE_GLSL,
        stage: sys::STAGE_COMPUTE,
        client: sys::CLIENT_VULKAN,
        client_version: 1 << 22 | job.vulkan_minor << 12,
        target_language: sys::TARGET_SPV,
        target_language_version: 1 << 16 | job.spirv_minor << 8,
        code: code.as_ptr(),
        // glslang takes this as the version of the Vulkan dialect too.
        default_version: 100,
        default_profile: sys::NO_PROFILE,
        force_default_version_and_profile: 0,
        forward_compatible: 0,
        messages,
        // SAFETY: it takes nothing and returns a static table.
        resource: unsafe { (api.default_resource)() },
        include_system: Some(include),
        include_local: Some(include),
        free_include_result: None,
        callbacks_context: (&raw const includes).cast_mut().cast(),
    };
    let mut options = sys::SpvOptions {
        generate_debug_info: job.debug,
        disable_optimizer: true,
        ..Default::default()
    };
    // SAFETY: the calls come in the order that the interface requires, each only if the one before
    // succeeded. `input` and all that it points to outlive the shader, the program is deleted before
    // the shader, logs are copied while their owner lives, and `words` has the size that was asked for.
    unsafe {
        let shader = Owned((api.shader_create)(&input), api.shader_delete);
        let expanded = (api.shader_preprocess)(shader.0, &input) != 0;
        if expanded && let Some(refusal) = too_long(&string((api.shader_text)(shader.0))) {
            return refusal;
        }
        let parsed = expanded && (api.shader_parse)(shader.0, &input) != 0;
        let mut log = string((api.shader_log)(shader.0));
        if !parsed {
            return Output { words: None, log };
        }
        let program = Owned((api.program_create)(), api.program_delete);
        (api.program_add_shader)(program.0, shader.0);
        let linked = (api.program_link)(program.0, messages) != 0;
        log += &string((api.program_log)(program.0));
        if !linked {
            return Output { words: None, log };
        }
        (api.generate)(program.0, sys::STAGE_COMPUTE, &mut options);
        log += &string((api.spirv_log)(program.0));
        let mut words = vec![0; (api.spirv_size)(program.0)];
        (api.spirv_get)(program.0, words.as_mut_ptr());
        Output { words: Some(words), log }
    }
}
