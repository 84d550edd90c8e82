//! `hrx compile`, and the flags that `hrx run` shares with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use hrx::Bundle;
use hrx::exec::{
    self, Artifact, Compiler, DeviceInfo, KernelCache, Request, Selector, Severity, Source,
};
use hrx_exec::api::device::devices_or_fault;
use hrx_tools::terminal::{self, Outcome};

use super::limits::Limits;
use super::output;
use crate::Context;

/// Compile a kernel with the bundle's compiler, and print the path of its code
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hrx compile matmul.comp -D M=64 -D N=64 -D K=64 --target vulkan1.3 --report matmul.json"
)]
pub struct Args {
    /// The kernel's source
    #[arg(required_unless_present = "corpus")]
    source: Option<PathBuf>,
    /// Check that the bundle's test kernels compile for its targets; this needs no device
    #[arg(long, conflicts_with_all = ["source", "out", "report", "json", "device", "entry", "constants", "options"])]
    corpus: bool,
    /// Where to write the code [default: the source's name with the code's ending, here]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Write the compile report to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print the compile report as JSON, in place of the path
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct Flags {
    /// The device: gpu, npu, cpu, an index or a target [default: the first GPU, or else the CPU]
    #[arg(long, short)]
    pub device: Option<Selector>,
    /// What to compile for, such as vulkan1.3 or gfx1151 [default: the device's target]
    #[arg(long, short, value_parser = |text: &str| Ok::<_, String>(text.trim().to_ascii_lowercase()))]
    pub target: Option<String>,
    /// The kernel's name, where the file has several
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// Set a constant: a macro in GLSL, which may have parameters, or a configuration value in Loom
    #[arg(long = "define", short = 'D', value_name = "NAME[=VALUE]", value_parser = setting)]
    constants: Vec<(String, String)>,
    /// Set one of the compiler's options; spec.ID=VALUE sets a specialisation constant, also in SPIR-V
    #[arg(long = "option", value_name = "NAME=VALUE", value_parser = setting)]
    options: Vec<(String, String)>,
    /// Say that the kernel needs this feature of the bundle's capability table
    #[arg(long, value_name = "FEATURE")]
    needs: Vec<String>,
    /// Also look for included files in this directory
    #[arg(long = "include", short = 'I', value_name = "DIR")]
    includes: Vec<PathBuf>,
    /// Neither read nor fill the kernel cache
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("found no device to take the target from\nhint: name one, as in `--target vulkan1.3`")]
    NoTarget,
    #[error("{} is the source, and would be overwritten\nhint: name another file", .0.display())]
    OverSource(PathBuf),
}

fn setting(text: &str) -> Result<(String, String), String> {
    match text.split_once('=').unwrap_or((text, "1")) {
        (name, _) if name.trim().is_empty() => Err("the name is missing".into()),
        (name, value) => Ok((name.trim().into(), value.trim().into())),
    }
}

impl Flags {
    pub fn selector(&self) -> Selector {
        self.device.clone().unwrap_or(Selector::GpuOrCpu)
    }

    /// Whether any flag is set that only a compiler can heed.
    pub fn needs_source(&self) -> bool {
        !self.constants.is_empty()
            || self.options.iter().any(|(name, _)| !name.starts_with("spec."))
    }

    /// Takes compiled code, and sets the specialisation constants that the options name.
    pub fn precompiled(&self, code: Vec<u8>) -> exec::Result<Artifact> {
        // SAFETY: whoever names code to run vouches for it, as for any program.
        #[allow(unsafe_code)]
        let artifact = unsafe { Artifact::from_trusted_code(code, self.entry.as_deref()) }?;
        let options = self.options.iter();
        let constants: Vec<_> = options
            .filter_map(|(name, value)| Some((name.strip_prefix("spec.")?, value)))
            .collect();
        if constants.is_empty() { Ok(artifact) } else { artifact.specialise(constants) }
    }

    /// Compiles, and shows the compiler's warnings.
    pub fn compile(
        &self,
        bundle: &Bundle,
        path: &Path,
        target: &str,
        device: Option<&DeviceInfo>,
    ) -> exec::Result<(Compiler, Artifact)> {
        let mut request = Request::new(Source::read_with_includes(path, &self.includes)?, target);
        if let Some(entry) = &self.entry {
            request = request.entry(entry);
        }
        for (name, value) in &self.constants {
            request = request.constant(name, value);
        }
        for (name, value) in &self.options {
            request = request.option(name, value);
        }
        request = self.needs.iter().map(|name| name.trim()).fold(request, Request::needs);
        if let Some(device) = device {
            request = request.device(device);
        }
        let mut compiler = Compiler::new(bundle)?;
        if self.no_cache {
            compiler = compiler.with_cache(KernelCache::none());
        }
        let artifact = self.limits.apply("compiling", path, || compiler.compile(&request))?;
        for diagnostic in artifact.diagnostics() {
            match (diagnostic.severity, &diagnostic.file) {
                // The capability check's warnings name no file, and show even with --quiet.
                (Severity::Warning, None) => terminal::warn(&diagnostic.message),
                _ => terminal::note(diagnostic),
            }
        }
        Ok((compiler, artifact))
    }
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let Args { source, corpus, out, report, json, flags } = args;
    let bundle = context.bundle()?;
    let Some(source) = source.filter(|_| !corpus) else {
        return super::compile_corpus::run(&bundle, &flags);
    };
    let (target, device) = match &flags.target {
        Some(target) => (target.clone(), None),
        None => match flags.selector().pick(&devices_or_fault(&bundle)?) {
            Err(_) if flags.device.is_none() => return Err(Failure::NoTarget.into()),
            device => device.map(|device| (device.target.clone(), Some(device.clone())))?,
        },
    };
    let (_, artifact) = flags.compile(&bundle, &source, &target, device.as_ref())?;
    let named = Path::new(source.file_name().unwrap_or_default());
    let out = out.unwrap_or_else(|| named.with_extension(artifact.format().extension()));
    let original = fs::canonicalize(&source).ok();
    for path in report.iter().chain([&out]) {
        if original.is_some() && fs::canonicalize(path).ok() == original {
            return Err(Failure::OverSource(path.clone()).into());
        }
    }
    let mut files = vec![(out.as_path(), artifact.code().to_vec())];
    files.extend(report.as_deref().map(|path| (path, output::json(artifact.report()))));
    output::write_all(&files)?;
    let how = if artifact.was_cached() { "found in the cache" } else { "compiled" };
    terminal::note(format_args!("{} for {target}: {how}", source.display()));
    match json {
        true => terminal::json(artifact.report()),
        false if files.iter().any(|(path, _)| output::is_stdout(path)) => {}
        false => terminal::out(out.display()),
    }
    Ok(ExitCode::SUCCESS)
}
