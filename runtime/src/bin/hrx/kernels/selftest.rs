//! `hrx selftest`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use hrx::exec::{self, Compiler, Device, DeviceInfo, DeviceKind, KernelCache, Selector, Stream};
use hrx::{Bundle, Digest};
use hrx_tools::corpus::{Case, Corpus, Verdict};
use hrx_tools::terminal::{self, NOTHING_CHECKED, Outcome};
use serde::Serialize;

use crate::Context;

/// The version of the report's format.
const SCHEMA: u32 = 1;
/// The one case that needs no corpus and no compiler.
const TRANSFERS: &str = "transfers";

const NO_CASE: &str = "none suits this machine's devices\nhint: see why each was skipped";
const NO_CORPUS: &str = "the bundle has no share/corpus/corpus.toml\nhint: name one with --corpus";
const NO_LIBRARY: &str = "the bundle has no device library\nhint: choose another with --bundle";

/// Compile the bundle's test kernels, run them on this machine's devices, and check them against the CPU
///
/// Exits 1 if a kernel fails, and 3 if none could be run.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hrx selftest --only matmul\n  hrx selftest --report selftest.json"
)]
pub struct Args {
    /// Run only this kernel, this case of one, or `transfers`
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

fn is_named(name: &str, own: &str) -> bool {
    own.eq_ignore_ascii_case(name.trim())
}

fn select<'a>(corpus: Option<&'a Corpus>, only: &[String]) -> Result<Vec<Case<'a>>, UnknownKernel> {
    let is = |case: &Case<'_>, name: &String| case.is_called(name);
    let mut cases: Vec<_> = corpus.into_iter().flat_map(Corpus::cases).collect();
    let exists = |name| cases.iter().any(|case| is(case, name));
    if let Some(name) = only.iter().find(|name| !is_named(name, TRANSFERS) && !exists(name)) {
        let known = [TRANSFERS].into_iter().chain(cases.iter().map(Case::kernel));
        let mut known: Vec<_> = known.map(str::to_owned).collect();
        known.dedup();
        return Err(UnknownKernel { name: name.clone(), known });
    }
    cases.retain(|case| only.is_empty() || only.iter().any(|name| is(case, name)));
    Ok(cases)
}

/// Moves bytes to the device, through a replayed graph, and back.
fn transfers(stream: &mut Stream) -> exec::Result<Status> {
    const LEN: usize = 100_003;
    let device = stream.device();
    let (from, to) = (device.shared_buffer::<u8>(LEN)?, device.buffer(LEN)?);
    let mut graph = device.graph();
    graph.copy(&to, &from)?;
    graph.fill(to.slice(1001..2002)?, 0xa5)?;
    let graph = graph.finish()?;
    for period in [251, 241] {
        let mut bytes: Vec<_> = (0..LEN).map(|index| (index % period) as u8).collect();
        stream.upload(&from, &bytes)?;
        stream.launch(&graph)?;
        bytes[1001..2002].fill(0xa5);
        let back = stream.download(&to)?;
        if let Some(index) = back.iter().zip(&bytes).position(|(got, wanted)| got != wanted) {
            return Ok(Status::Failed { reason: format!("byte {index} came back wrong") });
        }
    }
    Ok(Status::Passed { checked: 2 * LEN, largest_error: 0.0 })
}

fn kernel(case: &Case<'_>, bundle: &Bundle, stream: &mut Stream) -> exec::Result<Status> {
    if let Err(reason) = case.supports(stream.device().info())? {
        return Ok(Status::Skipped { reason });
    }
    // The compiler is under test too, so nothing comes from the cache.
    let load = || Compiler::from_library(&bundle.library("compiler")?, KernelCache::none());
    let compiler = case.needs_compiler()?.then(load).transpose()?;
    #[allow(unsafe_code)]
    // SAFETY: the corpus is trusted as the bundle's libraries are, or the user named it.
    let verdict = unsafe { case.run(compiler.as_ref(), stream) }?;
    Ok(match verdict {
        Verdict { fault: Some(reason), .. } => Status::Failed { reason },
        Verdict { checked, largest_error, .. } => Status::Passed { checked, largest_error },
    })
}

/// Runs a case, or else the transfers, on a device of its own, so that losing it fails no other.
fn test(case: Option<&Case<'_>>, bundle: &Bundle, info: &DeviceInfo, timeout: Duration) -> Line {
    let name = case.map_or(TRANSFERS.into(), Case::to_string);
    let _spinner = terminal::spinner(&name);
    let attempt = || {
        let mut stream = Device::open(bundle, Selector::Index(info.index))?.stream()?;
        stream.set_timeout(Some(timeout));
        match case {
            Some(case) => kernel(case, bundle, &mut stream),
            None => transfers(&mut stream),
        }
    };
    let status = match info.unusable.clone() {
        Some(reason) => Status::Skipped { reason },
        None => attempt().unwrap_or_else(|error| Status::Failed { reason: error.to_string() }),
    };
    Line { name, status }
}

/// The devices to test, or why there is none.
fn devices(bundle: &Bundle, selector: Option<&Selector>) -> exec::Result<Vec<DeviceInfo>> {
    let all = hrx_exec::api::device::devices_or_fault(bundle)?;
    match selector {
        Some(selector) => return Ok(vec![selector.pick(&all)?.clone()]),
        None if all.iter().all(|info| info.kind == DeviceKind::Cpu) => {
            terminal::warn(super::no_gpu(Selector::GpuOrCpu.pick(&all)?));
        }
        None => {}
    }
    Ok(all)
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let bundle = context.bundle()?;
    super::output::check(args.report.as_deref())?;
    let corpus = super::corpus(args.corpus.as_deref(), &bundle)?;
    let cases = select(corpus.as_ref(), &args.only)?;
    let asked = args.only.iter().any(|name| is_named(name, TRANSFERS));
    let tests = (asked || args.only.is_empty()).then_some(None);
    let tests: Vec<_> = tests.into_iter().chain(cases.iter().map(Some)).collect();
    let (devices, why_none) = match devices(&bundle, args.device.as_ref()) {
        Ok(devices) if corpus.is_some() => (devices, NO_CASE.into()),
        Ok(devices) => (devices, NO_CORPUS.into()),
        Err(_) if bundle.abi("device").is_none() => (Vec::new(), NO_LIBRARY.into()),
        Err(error @ exec::Error::NoDevice { .. }) => (Vec::new(), error.to_string()),
        Err(error) => return Err(error.into()),
    };
    let say = |line: String| {
        if !args.json {
            terminal::out(line);
        }
    };
    let (mut report, mut proven) = (Report::new(&bundle), false);
    for device in devices {
        say(format!("device {device}"));
        let mut lines = Vec::new();
        for &case in &tests {
            let line = test(case, &bundle, &device, args.timeout);
            // Transfers alone say too little, unless they are what was asked for.
            proven |= matches!(line.status, Status::Passed { .. }) && (case.is_some() || asked);
            say(report.count(&line));
            lines.push(line);
        }
        report.devices.push(Tested { device, cases: lines });
    }
    let Report { passed, failed, skipped, .. } = report;
    say(format!("{passed} passed, {failed} failed, {skipped} skipped"));
    if args.json {
        terminal::json(&report);
    }
    args.report.map(|path| super::write_json(&path, &report)).transpose()?;
    if failed == 0 && !proven {
        terminal::error(format_args!("no kernel was run: {why_none}"));
        return Ok(NOTHING_CHECKED.into());
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
