//! `hrx selftest`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use hrx::exec::corpus::{self, Case, Corpus, Verdict};
use hrx::exec::{
    self, Compiler, CompilerId, Device, DeviceInfo, DeviceKind, KernelCache, Selector,
};
use hrx::internal::terminal::{self, NOTHING_CHECKED, Outcome};
use hrx::{Bundle, Digest};
use serde::Serialize;

use crate::Context;

/// The version of the report's format.
const SCHEMA: u32 = 1;

/// Compile the bundle's test kernels, run them on this machine's devices, and check them against the CPU
///
/// Exits 1 if a kernel fails, and 3 if none could be run.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hrx selftest --only matmul\n  hrx selftest --report selftest.json"
)]
pub struct Args {
    /// Run only this kernel, or this case of one
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Use only this device: gpu, npu, cpu, an index or a target
    #[arg(long, short)]
    device: Option<Selector>,
    /// Take the kernels from this directory's corpus.toml, in place of the bundle's
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    /// Give up on a kernel after this long
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = super::run::seconds)]
    timeout: Duration,
    /// Write the results, with the bundle's and the devices' identities, to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print that report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the corpus has no kernel called {name:?}\nhint: choose from {}", known.join(", "))]
struct UnknownKernel {
    name: String,
    known: Vec<String>,
}

#[derive(Serialize)]
struct Report {
    schema: u32,
    hrx: &'static str,
    linux: Option<String>,
    bundle: Identity,
    compiler: Option<CompilerId>,
    devices: Vec<Tested>,
    passed: usize,
    failed: usize,
    skipped: usize,
}

#[derive(Serialize)]
struct Identity {
    name: String,
    version: String,
    digest: Digest,
    verified: bool,
}

#[derive(Serialize)]
struct Tested {
    device: DeviceInfo,
    cases: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    #[serde(flatten)]
    status: Status,
}

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Status {
    Passed { checked: usize, largest_error: f64 },
    Failed { reason: String },
    Skipped { reason: String },
}

impl Report {
    fn new(bundle: &Bundle) -> Self {
        let linux = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok();
        Self {
            schema: SCHEMA,
            hrx: env!("CARGO_PKG_VERSION"),
            linux: linux.map(|release| release.trim().into()),
            bundle: Identity {
                name: bundle.name().into(),
                version: bundle.version(),
                digest: bundle.digest(),
                verified: bundle.is_verified(),
            },
            compiler: None,
            devices: Vec::new(),
            passed: 0,
            failed: 0,
            skipped: 0,
        }
    }

    /// Counts a result, and gives its line of text.
    fn count(&mut self, Line { name, status }: &Line) -> String {
        let (count, word, detail) = match status {
            Status::Passed { checked, largest_error } => {
                let within = match *largest_error {
                    0.0 => "exactly".into(),
                    error => format!("within {error:.1e}"),
                };
                (&mut self.passed, "ok", format!("{checked} checked, matching the CPU {within}"))
            }
            Status::Failed { reason } => (&mut self.failed, "FAILED", reason.clone()),
            Status::Skipped { reason } => (&mut self.skipped, "skipped", reason.clone()),
        };
        *count += 1;
        format!("  {word:7} {name}: {}", detail.replace('\n', "\n          "))
    }
}

fn select<'a>(corpus: &'a Corpus, only: &[String]) -> Result<Vec<Case<'a>>, UnknownKernel> {
    let is = |case: &Case<'_>, name: &String| {
        [case.kernel(), &case.to_string()].iter().any(|own| own.eq_ignore_ascii_case(name.trim()))
    };
    if let Some(name) = only.iter().find(|name| !corpus.cases().any(|case| is(&case, name))) {
        let mut known: Vec<_> = corpus.cases().map(|case| case.kernel().to_owned()).collect();
        known.dedup();
        return Err(UnknownKernel { name: name.clone(), known });
    }
    let wanted = |case: &Case<'_>| only.is_empty() || only.iter().any(|name| is(case, name));
    Ok(corpus.cases().filter(wanted).collect())
}

/// Runs one case on a device of its own, so that one that is lost takes no other with it.
fn test(
    case: &Case<'_>,
    bundle: &Bundle,
    compiler: &Compiler,
    info: &DeviceInfo,
    timeout: Duration,
) -> exec::Result<Status> {
    if let Err(reason) = info.unusable.clone().map_or(case.supports(info)?, Err) {
        return Ok(Status::Skipped { reason });
    }
    let _spinner = terminal::spinner(case);
    let mut stream = Device::open(bundle, Selector::Index(info.index))?.stream()?;
    stream.set_timeout(Some(timeout));
    #[allow(unsafe_code)]
    // SAFETY: the corpus is trusted as the bundle's libraries are, or the user named it.
    let verdict = unsafe { case.run(compiler, &mut stream) }?;
    Ok(match verdict {
        Verdict { fault: Some(reason), .. } => Status::Failed { reason },
        Verdict { checked, largest_error, .. } => Status::Passed { checked, largest_error },
    })
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let bundle = context.bundle()?;
    let corpus = match &args.corpus {
        Some(directory) => Some(Corpus::read(directory)?),
        None => Corpus::of(&bundle)?,
    };
    let cases = corpus.as_ref().map(|corpus| select(corpus, &args.only)).transpose()?;
    let cases = cases.unwrap_or_default();
    let say = |line: String| {
        if !args.json {
            terminal::out(line);
        }
    };
    let mut report = Report::new(&bundle);
    let mut nothing = format!(
        "the bundle has no kernels in {}\nhint: name some with --corpus",
        corpus::DIRECTORY
    );
    if !cases.is_empty() {
        let all = exec::devices(&bundle)?;
        let chosen = args.device.as_ref().unwrap_or(&Selector::GpuOrCpu).pick(&all);
        nothing = match &chosen {
            Err(error) => error.to_string(),
            Ok(_) => "every case was skipped\nhint: see the reasons given for each".into(),
        };
        let devices =
            if args.device.is_some() { Vec::from_iter(chosen.ok().cloned()) } else { all };
        if args.device.is_none() && devices.iter().all(|info| info.kind == DeviceKind::Cpu) {
            devices.first().map(super::no_gpu).into_iter().for_each(terminal::warn);
        }
        // The compiler is under test too, so nothing comes from the cache.
        let compiler = Compiler::from_library(&bundle.library("compiler")?, KernelCache::none())?;
        report.compiler = Some(compiler.id().clone());
        for device in devices {
            say(format!("device {device}"));
            let mut lines = Vec::new();
            for case in &cases {
                let status = test(case, &bundle, &compiler, &device, args.timeout)
                    .unwrap_or_else(|error| Status::Failed { reason: error.to_string() });
                let line = Line { name: case.to_string(), status };
                say(report.count(&line));
                lines.push(line);
            }
            report.devices.push(Tested { device, cases: lines });
        }
    }
    let Report { passed, failed, skipped, .. } = report;
    say(format!("{passed} passed, {failed} failed, {skipped} skipped"));
    if args.json {
        terminal::json(&report);
    }
    args.report.map(|path| super::write_json(&path, &report)).transpose()?;
    Ok(match (passed, failed) {
        (0, 0) => {
            terminal::error(format_args!("nothing was run: {nothing}"));
            ExitCode::from(NOTHING_CHECKED)
        }
        (_, 0) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    })
}
