//! What a client does for each kernel: index, link and compile.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use hrx_exec::code::amd::hsaco::Hsaco;

use crate::abi::{self, Allocator};
use crate::objects::*;
use crate::results::Verdict;
use crate::setup::{Compiler, Context, Linker, NPU, Pipeline, Profile};
use crate::text::{Kernel, Note, Symbols};
use crate::{launch, twins, wheel};

const ARTIFACT_KIND_EXECUTABLE: u32 = 0;
const ARTIFACT_KIND_REPORT: u32 = 2;

struct Workspace;

struct Source {
    name: String,
    text: String,
}

struct Builder {
    context: Arc<Context>,
    /// Gone once it has finished.
    sources: Mutex<Option<Vec<Arc<Source>>>>,
}

struct Index {
    context: Arc<Context>,
    sources: Vec<Arc<Source>>,
    symbols: Symbols,
}

struct Module {
    index: Arc<Index>,
    workspace: usize,
    root: String,
    values: BTreeMap<String, String>,
}

/// Its memory is its workspace's.
impl Drop for Module {
    fn drop(&mut self) {
        answer("releasing a module", (), || get::<Workspace>(self.workspace).map(drop));
    }
}

fn finished() -> Failure {
    Failure::Misuse("the builder has finished".into())
}

/// Gives the caller a result, and the object too if that is a success.
fn conclude<T: Send + Sync + 'static>(
    notes: Vec<Note>,
    object: T,
    out: *mut usize,
    result: *mut usize,
) -> Outcome {
    let verdict = Verdict::new(notes, Vec::new());
    put(out, if verdict.succeeded() { add(object) } else { 0 })?;
    put(result, add(verdict))
}

fn only_root(roots: *const abi::StringView, count: usize) -> Outcome<String> {
    ensure!(count == 1, "only one root is modelled");
    string(array(roots, 1)?[0])
}

/// The kernel's code, if it compiles, and what there is to say about it.
fn build(module: &Module, kernel: &Kernel, profile: &Profile) -> (Option<Vec<u8>>, Vec<Note>) {
    let (Module { index, root, values, .. }, target) = (module, &*profile.target);
    let refuse = |message| (None, vec![Note::error("TARGET/1", message, &kernel.place)]);
    if kernel.is_npu != (target == NPU) {
        return refuse(format!("@{root} was not written for {target}"));
    }
    if kernel.is_npu {
        return match twins::npu(&kernel.export, values) {
            None => refuse(format!("the stand-in has no twin of @{root}")),
            image => (image, Vec::new()),
        };
    }
    let files: Vec<_> = index.sources.iter().map(|file| (&*file.name, &*file.text)).collect();
    let (mut code, notes) = match twins::gpu(&kernel.export, values, target) {
        None => wheel::compile(&files, root, &kernel.place, values, target),
        twin => (twin, Vec::new()),
    };
    if let Some(code) = code.as_mut().filter(|_| profile.mode != 0) {
        set_processor_mode(code, profile.mode);
    }
    (code, notes)
}

/// The wheel's Loom lacks the patch for the processor mode, so this sets the descriptor's bit. That
/// shows that the option arrived; a patched compiler would fit the code to the mode as well.
fn set_processor_mode(code: &mut [u8], mode: u32) {
    const WGP_MODE: u8 = 1 << 5;
    let image = Hsaco::parse(code, None).unwrap();
    let descriptor = image.kernel.descriptor;
    let segment =
        image.segments.iter().find(|segment| segment.range.contains(&descriptor)).unwrap();
    let in_file = segment.bytes.as_ptr() as usize - code.as_ptr() as usize;
    let at = in_file + (descriptor - segment.range.start) as usize + 51;
    code[at] =
        code[at] & !WGP_MODE | if mode == abi::AMDGPU_PROCESSOR_MODE_WGP { WGP_MODE } else { 0 };
}

entries! {
    fn loomc_workspace_create(info: usize, allocator: Allocator, out: *mut usize) {
        ensure!(info == 0, "options are not modelled");
        create(allocator, out, Workspace)
    }

    fn loomc_source_create(info: *const abi::SourceOptions, allocator: Allocator, out: *mut usize) {
        let abi::SourceOptions { format, storage, identifier, contents, .. } = options(info)?;
        ensure!((format, storage) == (1, 1), "only copied text is modelled");
        let text = String::from_utf8_lossy(&array(contents.data, contents.data_length)?).into();
        create(allocator, out, Source { name: string(identifier)?, text })
    }

    fn loomc_link_index_builder_allocate(context: usize, info: usize, allocator: Allocator, out: *mut usize) {
        ensure!(info == 0, "options are not modelled");
        create(allocator, out, Builder { context: get(context)?, sources: Some(Vec::new()).into() })
    }

    fn loomc_link_index_builder_add_source(builder: usize, source: usize, info: usize, slot: usize) {
        ensure!(info | slot == 0, "options and slots are not modelled");
        let (builder, _alone) = exclusive::<Builder>(builder)?;
        builder.sources.lock().unwrap().as_mut().ok_or_else(finished)?.push(get(source)?);
        Ok(())
    }

    fn loomc_link_index_builder_finish(builder: usize, out: *mut usize, result: *mut usize) {
        let (builder, _alone) = exclusive::<Builder>(builder)?;
        let sources = builder.sources.lock().unwrap().take().ok_or_else(finished)?;
        let mut symbols = Symbols::default();
        let notes = sources.iter().filter_map(|file| symbols.read(&file.name, &file.text)).collect();
        conclude(notes, Index { context: builder.context.clone(), sources, symbols }, out, result)
    }

    fn loomc_link_module(
        linker: usize,
        workspace: usize,
        info: *const abi::LinkOptions,
        out: *mut usize,
        result: *mut usize,
    ) {
        let (_alone, info) = (exclusive::<Workspace>(workspace)?, options(info)?);
        let index = get::<Index>(info.link_index as usize)?;
        ensure!(Arc::ptr_eq(&get::<Linker>(linker)?.0, &index.context), "the contexts differ");
        ensure!((info.mode, info.flags, info.config.flags) == (1, 2, 1), "that mode is not modelled");
        let root = only_root(info.root_symbols, info.root_symbol_count)?;
        let mut values = BTreeMap::new();
        for binding in array(info.config.bindings, info.config.binding_count)? {
            values.insert(string(binding.key)?, string(binding.value)?);
        }
        let Some(kernel) = index.symbols.kernels.get(&root) else {
            return Err(Failure::Status(NOT_FOUND, format!("root symbol '@{root}' was not found")));
        };
        let notes = index.symbols.configure(kernel, &values);
        conclude(notes, Module { index, workspace, root, values }, out, result)
    }

    fn loomc_compile_artifact(
        compiler: usize,
        workspace: usize,
        pipeline: usize,
        module: usize,
        info: *const abi::CompileArtifactOptions,
        allocator: Allocator,
        out: *mut usize,
    ) {
        let (_workspace, (module, _alone)) = (exclusive::<Workspace>(workspace)?, exclusive::<Module>(module)?);
        let (info, context) = (options(info)?, &module.index.context);
        let (emit, profile) = (options(info.emit_options)?, get::<Profile>(info.target_profile as usize)?);
        let contexts = [&get::<Compiler>(compiler)?.0, &get::<Pipeline>(pipeline)?.0];
        ensure!(contexts.iter().all(|other| Arc::ptr_eq(other, context)), "the contexts differ");
        ensure!(Arc::ptr_eq(&profile.environment, &context.0), "the environments differ");
        ensure!(only_root(info.roots, info.root_count)? == module.root, "the roots differ");
        let is_npu = profile.target == NPU;
        let format = if is_npu { "xdna" } else { "amdgpu-hsaco" };
        ensure!(string(emit.artifact_format)? == format, "the target's format is {format}");
        ensure!(emit.artifact_flags == abi::EMIT_ARTIFACT_FLAG_PRIMARY, "only the code is modelled");
        ensure!(!is_npu || info.artifact_flags == 0, "an NPU kernel has no launch program");

        let kernel = &module.index.symbols.kernels[&module.root];
        let ((code, notes), mut outputs) = (build(&module, kernel, &profile), Vec::new());
        // A report comes with a failure too. Nothing promises an order, so the code comes last.
        if !emit.next.is_null() {
            options::<abi::CompileReportOptions>(emit.next.cast())?;
            let bytes = code.as_ref().map_or(0, Vec::len);
            let row = format!(r#"{{"function":"{}","code_byte_count":{bytes}}}"#, module.root);
            let head = r#""kind":"loom.compile_report","schema_version":0"#;
            let report = format!(r#"{{{head},"entries":{{"count":1,"rows":[{row}]}}}}"#);
            outputs.push((ARTIFACT_KIND_REPORT, abi::ARTIFACT_FORMAT_COMPILE_REPORT_JSON, report.into()));
        }
        if code.is_some() && info.artifact_flags == abi::COMPILE_ARTIFACT_FLAG_LAUNCH_CONFIG {
            let program = launch::program(kernel, &module.values);
            outputs.push((abi::ARTIFACT_KIND_LAUNCH_CONFIG, abi::ARTIFACT_FORMAT_LOOM_BYTECODE, program));
        }
        outputs.extend(code.map(|code| (ARTIFACT_KIND_EXECUTABLE, format, code)));
        create(allocator, out, Verdict::new(notes, outputs))
    }
}

releases! {
    loomc_workspace_release: Workspace,
    loomc_source_release: Source,
    loomc_link_index_builder_free: Builder,
    loomc_link_index_release: Index,
    loomc_module_release: Module,
}
