//! Runs each case through two compilers on one device, and times the two in alternation.

use std::path::Path;
use std::time::{Duration, Instant};

use hrx_exec::api::compile::CompilerExt;
use hrx_exec::{
    self, Artifact, Compiler, Device, DeviceInfo, Error, Graph, Grid, Selector, Stream,
};
use hrx_install::bundle::BundleExt;
use hrx_install::{Bundle, Digest};
use hrx_tools::corpus::{Case, Corpus, Problem};
use hrx_tools::terminal;

use super::QualifyError;
use super::record::{Comparison, Identity, Measurement, PatchName, Role, Row};
use super::statistics::{Interval, Pair};

pub const WARM_UPS: usize = 5;
pub const PAIRS: usize = 50;
pub const DISPATCHES: usize = 32;
pub const DEFAULT_MODE: &str = "default";
const MODE_OPTION: &str = "processor-mode";
const OTHER_MODES: [&str; 2] = ["cu", "wgp"];

/// Which device, and which cases.
#[derive(clap::Args)]
pub struct Choices {
    /// The device: gpu, npu, cpu, an index or a target
    #[arg(long, short, default_value = "gpu", env = "HRX_QUALIFY_DEVICE", hide_env_values = true, value_parser = selector)]
    pub device: Selector,
    /// Run only this kernel, or this case of one; may be repeated
    #[arg(long, value_name = "NAME")]
    pub only: Vec<String>,
    /// Take the kernels from this directory's corpus.toml [default: the candidate's]
    #[arg(long, value_name = "DIR")]
    pub corpus: Option<std::path::PathBuf>,
    /// Give up on the device after this long
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub timeout: u64,
}

/// An empty variable counts as unset.
fn selector(text: &str) -> Result<Selector, std::convert::Infallible> {
    if text.trim().is_empty() { Ok(Selector::Gpu) } else { text.parse() }
}

/// A device and a corpus. They stay the same for every comparison of a run.
pub struct Bench<'a> {
    choices: &'a Choices,
    /// The bundle whose library drives the device.
    driver: Bundle,
    pub device: DeviceInfo,
    corpus: Corpus,
}

/// A compiler's code for one case, ready to run.
struct Arm {
    artifact: Artifact,
    grid: Grid,
    graph: Graph,
}

/// One case's buffers, which both arms use.
struct Rig {
    stream: Stream,
    problem: Problem,
}

/// The corpus that the user named, or else the bundle's.
pub fn corpus(directory: Option<&Path>, bundle: &Bundle) -> hrx_exec::Result<Option<Corpus>> {
    directory.map_or_else(|| Corpus::of(bundle), |directory| Corpus::read(directory).map(Some))
}

impl<'a> Bench<'a> {
    /// Takes the device library and the corpus from `bundle`, or says why nothing can be measured.
    pub fn new(bundle: &Bundle, choices: &'a Choices) -> crate::Result<Result<Self, String>> {
        let Some(corpus) = corpus(choices.corpus.as_deref(), bundle)? else {
            return Ok(Err("the bundle has no corpus".into()));
        };
        if let Some(name) =
            choices.only.iter().find(|name| !corpus.cases().any(|case| case.is_called(name)))
        {
            return Err(QualifyError::unknown_case(name, &corpus).into());
        }
        // This machine may be unable even to load a device library that was built for a newer one.
        Ok(match Device::open(bundle, choices.device.clone()) {
            Ok(open) => {
                Ok(Self { choices, driver: bundle.clone(), device: open.info().clone(), corpus })
            }
            Err(error) => Err(brief(error)),
        })
    }

    pub fn corpus(&self) -> &Corpus {
        &self.corpus
    }

    /// Compares the second bundle's compiler with the first's.
    pub fn compare(
        &self,
        role: Role,
        patches: Vec<PatchName>,
        bundles: [&Bundle; 2],
    ) -> crate::Result<Comparison> {
        let load = |bundle: &Bundle| Compiler::bare(&bundle.library("compiler")?);
        let compilers = [load(bundles[0])?, load(bundles[1])?];
        let [baseline, candidate] = [0, 1].map(|arm| {
            let bundle = bundles[arm];
            let release = bundle.in_store().map(|_| bundle.digest());
            let version = release.map(|_| format!(" {}", bundle.version())).unwrap_or_default();
            let name = format!("{}{version}", bundle.name());
            Some(Identity { name, bundle: release, compiler: compilers[arm].id().clone() })
        });
        let mut comparison = Comparison { role, patches, baseline, candidate, rows: Vec::new() };
        terminal::note(format!("{}: timing on {}", comparison.title(), self.device.name));
        let only = &self.choices.only;
        let wanted =
            |case: &Case<'_>| only.is_empty() || only.iter().any(|name| case.is_called(name));
        for case in self.corpus.cases().filter(wanted).map(|case| case.on(&self.device)) {
            let _spinner = terminal::spinner(&case);
            let row = |(mode, result): (&str, _)| Row {
                case: case.to_string(),
                mode: mode.into(),
                result,
            };
            comparison.rows.extend(self.each_mode(&case, &compilers)?.into_iter().map(row));
        }
        Ok(comparison)
    }

    fn each_mode(
        &self,
        case: &Case<'_>,
        compilers: &[Compiler; 2],
    ) -> hrx_exec::Result<Vec<(&'static str, Measurement)>> {
        if let Err(reason) = case.supports(&self.device)? {
            return Ok(vec![(DEFAULT_MODE, Measurement::Skipped { reason })]);
        }
        let target = case.target(&self.device).expect("a supported case has a target");
        // Each case opens the device anew, so that one that loses it takes no other with it.
        let mut stream =
            Device::open(&self.driver, Selector::Index(self.device.index))?.stream()?;
        stream.set_timeout(Some(Duration::from_secs(self.choices.timeout)));
        let mut rig = Rig { problem: case.problem(&mut stream)?, stream };

        let artifacts = compilers.each_ref().map(|compiler| case.compile(compiler, target));
        let leaves_mode_open = artifacts[0].as_ref().map(Artifact::report).is_ok_and(|report| {
            report.compiler.is_some() && !report.options.contains_key(MODE_OPTION)
        });
        let mut rows = vec![(DEFAULT_MODE, rig.measure(case, compilers, artifacts))];
        for mode in OTHER_MODES.into_iter().filter(|_| leaves_mode_open) {
            if matches!(rows.last(), Some((_, Measurement::Failed { .. }))) {
                break;
            }
            let request = case.request(target)?.option(MODE_OPTION, mode);
            let artifacts = compilers.each_ref().map(|compiler| compiler.compile(&request));
            // The baseline's compiler says whether the target has the mode.
            if !matches!(artifacts[0], Err(Error::Unsupported { .. })) {
                rows.push((mode, rig.measure(case, compilers, artifacts)));
            }
        }
        Ok(rows)
    }
}

impl Rig {
    fn measure(
        &mut self,
        case: &Case<'_>,
        compilers: &[Compiler; 2],
        artifacts: [hrx_exec::Result<Artifact>; 2],
    ) -> Measurement {
        let mut compilers = compilers.iter();
        let arms = artifacts.map(|artifact| {
            let compiler = compilers.next().expect("there is one for each artifact");
            let artifact = artifact.map_err(brief)?;
            let grid = case.grid(compiler, &artifact).map_err(brief)?;
            let graph = self.graph(&artifact, grid).map_err(brief)?;
            self.check(&graph).map(|()| Arm { artifact, grid, graph })
        });
        let arms = match arms {
            [Ok(baseline), Ok(candidate)] => [baseline, candidate],
            [baseline, candidate] => {
                return Measurement::Failed {
                    baseline: baseline.err(),
                    candidate: candidate.err(),
                };
            }
        };
        let timed = self.time_all(&arms);
        let after = arms
            .each_ref()
            .map(|arm| self.check(&arm.graph).err().map(|fault| format!("after timing, {fault}")));
        match (timed, after) {
            (Ok(timed), [None, None]) => timed,
            (Ok(_), [baseline, candidate]) => Measurement::Failed { baseline, candidate },
            // Either arm may have stalled or lost the device.
            (Err(error), _) => {
                let fault = Some(brief(error));
                Measurement::Failed { baseline: fault.clone(), candidate: fault }
            }
        }
    }

    fn time_all(&mut self, arms: &[Arm; 2]) -> hrx_exec::Result<Measurement> {
        let [baseline, candidate] = arms;
        // The twin is loaded apart, so the control also shows what a kernel's address does.
        let twin = self.graph(&baseline.artifact, baseline.grid)?;
        let control = self.series([&baseline.graph, &twin])?;
        let graphs = [&baseline.graph, &candidate.graph];
        let pairs = self.series(graphs)?;
        let artifacts = arms.each_ref().map(|Arm { artifact, grid, .. }| {
            Digest::of(format!(
                "{} {:?} {:?}",
                artifact.report().digest,
                grid.groups,
                grid.workgroup
            ))
        });
        let gains = artifacts[0] != artifacts[1] && Interval::of(&pairs).is_gain();
        let repeat = gains.then(|| self.series(graphs)).transpose()?;
        Ok(Measurement::Timed { artifacts, control, pairs, repeat })
    }

    /// Every dispatch writes the one output, so each waits for the one before.
    fn graph(&self, artifact: &Artifact, grid: Grid) -> hrx_exec::Result<Graph> {
        let device = self.stream.device();
        let (kernel, args, mut graph) =
            (device.load(artifact)?, self.problem.args()?, device.graph());
        for _ in 0..DISPATCHES {
            #[allow(unsafe_code)]
            // SAFETY: whoever asks for two compilers to be compared vouches for them and the corpus.
            unsafe { graph.dispatch(&kernel, grid, &args) }?;
        }
        graph.finish()
    }

    /// Runs a graph on a poisoned output, and compares that with the oracle's.
    fn check(&mut self, graph: &Graph) -> Result<(), String> {
        let Self { stream, problem } = self;
        let ran = problem.poison(stream).and_then(|()| stream.launch(graph));
        ran.and_then(|()| problem.check(stream)).map_err(brief)?.fault.map_or(Ok(()), Err)
    }

    /// Each arm goes first in every other pair.
    fn series(&mut self, graphs: [&Graph; 2]) -> hrx_exec::Result<Vec<Pair>> {
        let mut pairs = vec![[0; 2]; WARM_UPS + PAIRS];
        for (index, pair) in pairs.iter_mut().enumerate() {
            for arm in [index % 2, 1 - index % 2] {
                pair[arm] = (self.time(graphs[arm])?.as_nanos() as u64).max(1);
            }
        }
        Ok(pairs.split_off(WARM_UPS))
    }

    /// By the device's clock if it has one, and otherwise by the host's.
    fn time(&mut self, graph: &Graph) -> hrx_exec::Result<Duration> {
        if self.stream.device().info().timestamps {
            return self.stream.time(graph);
        }
        let start = Instant::now();
        self.stream.launch(graph)?;
        self.stream.synchronize().map(|()| start.elapsed())
    }
}

/// An error on one line, without its hint.
pub fn brief(error: impl Into<crate::Error>) -> String {
    error.into().message().split_whitespace().collect::<Vec<_>>().join(" ")
}
