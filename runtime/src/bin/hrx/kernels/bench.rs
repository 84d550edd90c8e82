//! `hrx bench`.

use std::mem;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use hrx::exec::{self, Compiler, Device, DeviceInfo, Graph, Grid, Kernel, Selector, Stream};
use hrx::{Bundle, Digest};
use hrx_tools::corpus::{Case, Corpus, Problem};
use hrx_tools::terminal::{self, NOTHING_CHECKED, Outcome};
use serde::Serialize;

use crate::Context;

/// The version of the report's format.
const SCHEMA: u32 = 1;
/// Rows of each output that are compared with the CPU's.
const CHECKED_ROWS: usize = 128;
/// A round repeats a quick kernel until it takes about this long.
const ROUND: Duration = Duration::from_millis(5);
const MAX_REPEATS: u32 = 256;
/// A slow kernel gets fewer rounds, so that they take about this long in all.
const ALL_ROUNDS: Duration = Duration::from_secs(1);
const MIN_ROUNDS: u32 = 3;
const MAX_ROUNDS: u32 = 21;
/// How long a problem's first kernel runs before it is timed, so that the device's clocks rise.
const WARM_UP: Duration = Duration::from_millis(500);

/// Time the bundle's kernels at real sizes by the device's clock, and check each output
///
/// Exits 1 if a kernel fails, and 3 if none could be run.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx bench --only gemm\n  hrx bench --json > speed.json")]
pub struct Args {
    /// Time only this kernel, this case of one, or the variants of this operation; may be repeated
    #[arg(long, value_name = "KERNEL")]
    only: Vec<String>,
    /// The device: gpu, npu, cpu, an index or a target
    #[arg(long, short, default_value = "gpu")]
    device: Selector,
    /// Take the kernels from this directory's corpus.toml, in place of the bundle's
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    /// Give up on a kernel after this long
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = super::run::seconds)]
    timeout: Duration,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the corpus has no benchmark called {name:?}\nhint: choose from {}", known.join(", "))]
struct UnknownBenchmark {
    name: String,
    known: Vec<String>,
}

#[derive(Serialize)]
struct Report<'a> {
    schema: u32,
    bundle: Digest,
    device: &'a DeviceInfo,
    /// `device`, or `host` where the device has no clock.
    clock: &'static str,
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
    Timed { seconds: f64, tflops: f64, checked: usize, largest_error: f64 },
    Failed { reason: String },
    Skipped { reason: String },
}

impl Line {
    fn text(&self, width: usize) -> String {
        let result = match &self.status {
            Status::Timed { seconds, tflops, .. } => {
                format!("{:10.3} ms {tflops:9.3} TFLOP/s", seconds * 1e3)
            }
            Status::Failed { reason } => format!("FAILED: {}", reason.replace('\n', "\n    ")),
            Status::Skipped { reason } => format!("skipped: {reason}"),
        };
        format!("  {:width$}  {result}", self.name)
    }
}

/// The cases to time, with those that solve one problem side by side.
fn select<'a>(
    corpus: Option<&'a Corpus>,
    only: &[String],
) -> Result<Vec<Case<'a>>, UnknownBenchmark> {
    let is = |case: &Case<'_>, name: &String| {
        case.is_called(name)
            || case.operation().is_some_and(|it| it.eq_ignore_ascii_case(name.trim()))
    };
    let all: Vec<_> = corpus.into_iter().flat_map(Corpus::benchmarks).collect();
    let unknown = only.iter().find(|name| !all.iter().any(|case| is(case, name)));
    if let Some(name) = unknown.filter(|_| !all.is_empty()) {
        let mut known: Vec<_> = all.iter().map(|case| case.kernel().to_owned()).collect();
        known.dedup();
        return Err(UnknownBenchmark { name: name.clone(), known });
    }
    let mut cases = all.clone();
    cases.retain(|case| only.is_empty() || only.iter().any(|name| is(case, name)));
    cases.sort_by_cached_key(|case| all.iter().position(|other| other.has_same_problem(case)));
    Ok(cases)
}

/// One problem, on a device of its own, so that losing the device fails no other problem.
struct Rig {
    stream: Stream,
    problem: Problem,
}

impl Rig {
    fn new(
        case: &Case<'_>,
        bundle: &Bundle,
        info: &DeviceInfo,
        timeout: Duration,
    ) -> exec::Result<Self> {
        let mut stream = Device::open(bundle, Selector::Index(info.index))?.stream()?;
        stream.set_timeout(Some(timeout));
        Ok(Self { problem: case.sampled_problem(&mut stream, CHECKED_ROWS)?, stream })
    }

    fn load(&self, case: &Case<'_>, bundle: &Bundle) -> exec::Result<(Kernel, Grid)> {
        let device = self.stream.device();
        let case = case.on(device.info());
        let target = case.target(device.info()).expect("a supported case has a target");
        let compiler = case.needs_compiler()?.then(|| Compiler::new(bundle)).transpose()?;
        let artifact = case.compile(compiler.as_ref(), target)?;
        Ok((device.load(&artifact)?, case.grid(compiler.as_ref(), &artifact)?))
    }

    /// Every dispatch writes the one output, so each waits for the one before.
    fn chain(&self, (kernel, grid): &(Kernel, Grid), repeats: u32) -> exec::Result<Graph> {
        let (mut graph, args) = (self.stream.device().graph(), self.problem.args()?);
        for _ in 0..repeats {
            #[allow(unsafe_code)]
            // SAFETY: the corpus is trusted as the bundle's libraries are, or the user named it.
            unsafe { graph.dispatch(kernel, *grid, &args) }?;
        }
        graph.finish()
    }

    /// The graph that was timed, and the median of the seconds that one of its dispatches took.
    fn time(&mut self, launch: &(Kernel, Grid), warm_up: Duration) -> exec::Result<(Graph, f64)> {
        let single = self.chain(launch, 1)?;
        time(&mut self.stream, &single)?;
        let once = time(&mut self.stream, &single)?;
        let repeats = (ROUND.div_duration_f64(once) as u32).clamp(1, MAX_REPEATS);
        let rounds = ALL_ROUNDS.div_duration_f64(once * repeats) as u32;
        let (graph, start) = (self.chain(launch, repeats)?, Instant::now());
        while start.elapsed() < warm_up {
            time(&mut self.stream, &graph)?;
        }
        let times =
            (0..rounds.clamp(MIN_ROUNDS, MAX_ROUNDS)).map(|_| time(&mut self.stream, &graph));
        let mut times = times.collect::<exec::Result<Vec<_>>>()?;
        times.sort();
        Ok((graph, times[times.len() / 2].as_secs_f64() / f64::from(repeats)))
    }

    fn check(&mut self, case: &Case<'_>, graph: &Graph, seconds: f64) -> exec::Result<Status> {
        self.problem.poison(&mut self.stream)?;
        self.stream.launch(graph)?;
        let verdict = self.problem.check(&mut self.stream)?;
        Ok(match verdict.fault {
            Some(reason) => Status::Failed { reason },
            None => Status::Timed {
                seconds,
                tflops: case.operations() / seconds / 1e12,
                checked: verdict.checked,
                largest_error: verdict.largest_error,
            },
        })
    }

    /// Loads every kernel, then times them all, then checks them all. A GPU that waited for the
    /// host between two kernels would lower its clocks, and run the second several times slower.
    fn measure(&mut self, cases: &[&Case<'_>], bundle: &Bundle) -> Vec<Status> {
        let loaded: Vec<_> = cases.iter().map(|case| self.load(case, bundle)).collect();
        let mut warm_up = WARM_UP;
        let timed: Vec<_> =
            loaded.into_iter().map(|launch| self.time(&launch?, mem::take(&mut warm_up))).collect();
        let check = |(case, timed): (&&Case<'_>, exec::Result<_>)| {
            let checked = timed.and_then(|(graph, seconds)| self.check(case, &graph, seconds));
            checked.unwrap_or_else(|error| failed(&error))
        };
        cases.iter().zip(timed).map(check).collect()
    }
}

fn failed(error: &exec::Error) -> Status {
    Status::Failed { reason: error.to_string() }
}

/// The results of cases that solve one problem.
fn compare(cases: &[Case<'_>], bundle: &Bundle, info: &DeviceInfo, timeout: Duration) -> Vec<Line> {
    let (mut lines, mut supported) = (Vec::new(), Vec::new());
    let line = |case: &Case<'_>, status| Line { name: case.to_string(), status };
    for case in cases {
        match case.supports(info).map(|support| info.unusable.clone().or(support.err())) {
            Ok(None) => supported.push(case),
            Ok(Some(reason)) => lines.push(line(case, Status::Skipped { reason })),
            Err(error) => lines.push(line(case, failed(&error))),
        }
    }
    if let Some(first) = supported.first() {
        let _spinner = terminal::spinner(first);
        let results = match Rig::new(first, bundle, info, timeout) {
            Ok(mut rig) => rig.measure(&supported, bundle),
            Err(error) => supported.iter().map(|_| failed(&error)).collect(),
        };
        lines.extend(supported.iter().zip(results).map(|(case, status)| line(case, status)));
    }
    lines
}

/// By the device's clock if it has one, and otherwise by the host's.
fn time(stream: &mut Stream, graph: &Graph) -> exec::Result<Duration> {
    let taken = if stream.device().info().timestamps {
        stream.time(graph)?
    } else {
        let start = Instant::now();
        stream.launch(graph)?;
        stream.synchronize()?;
        start.elapsed()
    };
    Ok(taken.max(Duration::from_nanos(1)))
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let bundle = context.bundle()?;
    let corpus = super::corpus(args.corpus.as_deref(), &bundle)?;
    let cases = select(corpus.as_ref(), &args.only)?;
    let nothing_timed = |why: &dyn std::fmt::Display| {
        terminal::error(format_args!("no kernel was timed: {why}"));
        Ok(NOTHING_CHECKED.into())
    };
    if cases.is_empty() {
        return nothing_timed(
            &"no kernel has `bench` shapes\nhint: name a corpus that has some with --corpus",
        );
    }
    let devices = exec::devices(&bundle)?;
    let info = match args.device.pick(&devices) {
        Ok(info) => info,
        Err(error) => return nothing_timed(&error),
    };
    let clock = if info.timestamps { "device" } else { "host" };
    let mut report =
        Report { schema: SCHEMA, bundle: bundle.digest(), device: info, clock, cases: Vec::new() };
    if !args.json {
        terminal::out(format_args!("device {info}; timed by the {clock}'s clock"));
    }
    let width = cases.iter().map(|case| case.to_string().len()).max().unwrap_or(0);
    for group in cases.chunk_by(|one, other| one.has_same_problem(other)) {
        for line in compare(group, &bundle, info, args.timeout) {
            if !args.json {
                terminal::out(line.text(width));
            }
            report.cases.push(line);
        }
    }
    if args.json {
        terminal::json(&report);
    }
    let any = |test: fn(&Status) -> bool| report.cases.iter().any(|line| test(&line.status));
    if any(|status| matches!(status, Status::Failed { .. })) {
        Ok(ExitCode::FAILURE)
    } else if any(|status| matches!(status, Status::Timed { .. })) {
        Ok(ExitCode::SUCCESS)
    } else {
        nothing_timed(&"none suits this device\nhint: see why each was skipped")
    }
}
