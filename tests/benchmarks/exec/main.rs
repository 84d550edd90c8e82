//! The execution API beside a plain Vulkan loop and wgpu, on one device in one run.
//!
//! `docs/execution-speed.md` has the method and the figures. The only argument is the device, which
//! is the first GPU by default; the bundle comes from the environment.

#![allow(unsafe_code, reason = "it launches kernels, and calls Vulkan by hand")]

mod counting;
mod growth;
mod ours;
mod plain;
mod with_wgpu;

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use hrx::Bundle;
use hrx::exec::{Compiler, Device, KernelCache, Request, Source};
use hrx_tools::corpus::Corpus;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Its result depends on the order of the dispatches, so a missing barrier shows.
const KERNEL: &str = "#version 460
layout(local_size_x = 64) in;
layout(binding = 0) buffer Values { uint values[]; };
layout(push_constant) uniform Arguments { uint first; uint amount; };
void main() {
    uint i = first + gl_LocalInvocationIndex;
    values[i] = values[i] * 3u + amount + gl_LocalInvocationIndex;
}";
const THREADS: u32 = 64;
/// Kernels in a graph, and slices of [`THREADS`] values in the buffer.
const NODES: u32 = 32;
const VALUES: usize = (NODES * THREADS) as usize;
/// Dispatches in a submission, and submissions in a chain.
const BATCH: u32 = 256;
const BATCHES: usize = 8;
const REPLAYS: u32 = 32;
const UPLOAD_BYTES: usize = 256 << 20;
const WARM_UPS: usize = 3;

/// One way of driving the device. Its values start at zero.
trait Arm {
    /// Records [`BATCH`] dependent dispatches on the first slice, with the amounts 0, 1, 2 and on.
    fn record(&mut self) -> Result;
    fn submit(&mut self) -> Result;
    fn wait(&mut self) -> Result;
    /// Submits [`NODES`] prerecorded dispatches: all on the first slice, or each on its own.
    fn replay(&mut self, independent: bool) -> Result;
    /// Starts moving [`UPLOAD_BYTES`] from ordinary memory to the device.
    fn upload(&mut self, words: &[u32]) -> Result;
    fn values(&mut self) -> Result<Vec<u32>>;
    fn uploaded(&mut self) -> Result<Vec<u32>>;
}

/// An arm, with what its values must be.
struct Checked {
    arm: Box<dyn Arm>,
    model: Vec<u32>,
}

impl Checked {
    /// Works out `times` runs of `count` dispatches on the CPU, and compares the device's values.
    fn check(&mut self, times: usize, count: u32, independent: bool) -> Result {
        for amount in (0..times).flat_map(|_| 0..count) {
            let first = if independent { amount * THREADS } else { 0 };
            for (thread, value) in (0..THREADS).zip(&mut self.model[first as usize..]) {
                *value = value.wrapping_mul(3).wrapping_add(amount + thread);
            }
        }
        if self.arm.values()? == self.model { Ok(()) } else { Err("wrong values".into()) }
    }

    /// Has the GPU switch to this arm's context, which is slow, before anything is timed.
    fn wake(&mut self) -> Result<&mut Self> {
        self.check(0, 0, false).map(|()| self)
    }

    /// Nanoseconds a dispatch: to record it, and through completion.
    fn chain(&mut self) -> Result<[f64; 2]> {
        let (start, mut recording) = (Instant::now(), 0.0);
        for _ in 0..BATCHES {
            recording += nanoseconds(|| self.arm.record())?;
            self.arm.submit()?;
        }
        self.arm.wait()?;
        let total = start.elapsed().as_nanos() as f64;
        self.check(BATCHES, BATCH, false)?;
        Ok([recording, total].map(|time| time / f64::from(BATCH) / BATCHES as f64))
    }

    /// Nanoseconds a kernel, on the host and through completion; and allocations a replay.
    fn replay(&mut self, independent: bool) -> Result<[f64; 3]> {
        let before = counting::allocations();
        let host = nanoseconds(|| (0..REPLAYS).try_for_each(|_| self.arm.replay(independent)))?;
        let allocations = (counting::allocations() - before) as f64 / f64::from(REPLAYS);
        let total = host + nanoseconds(|| self.arm.wait())?;
        self.check(REPLAYS as usize, NODES, independent)?;
        let kernels = f64::from(REPLAYS * NODES);
        Ok([host / kernels, total / kernels, allocations])
    }

    /// Microseconds from launching the independent graph on an idle device until it has finished.
    fn round_trip(&mut self) -> Result<[f64; 1]> {
        let time = nanoseconds(|| self.arm.replay(true).and_then(|()| self.arm.wait()))?;
        self.check(1, NODES, true)?;
        Ok([time / 1e3])
    }

    /// GiB a second, through completion.
    fn upload(&mut self, words: &[u32]) -> Result<[f64; 1]> {
        let time = nanoseconds(|| self.arm.upload(words).and_then(|()| self.arm.wait()))?;
        if self.arm.uploaded()? != words {
            return Err("wrong upload".into());
        }
        Ok([UPLOAD_BYTES as f64 / f64::from(1 << 30) / time * 1e9])
    }
}

fn nanoseconds(work: impl FnOnce() -> Result) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_nanos() as f64)
}

/// For each of a measure's figures, the median of each subject. Subjects take turns, and each round
/// starts with the next.
fn medians<S, const N: usize>(
    subjects: &mut [S],
    rounds: usize,
    mut measure: impl FnMut(&mut S, usize) -> Result<[f64; N]>,
) -> Result<[Vec<f64>; N]> {
    let mut samples = vec![Vec::new(); subjects.len()];
    for round in 0..WARM_UPS + rounds {
        for index in
            (0..subjects.len()).map(|turn| (turn + round) % samples.len()).collect::<Vec<_>>()
        {
            let figures = measure(&mut subjects[index], round)?;
            samples[index].extend((round >= WARM_UPS).then_some(figures));
        }
    }
    Ok(std::array::from_fn(|figure| {
        let median = |samples: &Vec<[f64; N]>| {
            let mut all: Vec<_> = samples.iter().map(|sample| sample[figure]).collect();
            all.sort_by(f64::total_cmp);
            all[all.len() / 2]
        };
        samples.iter().map(median).collect()
    }))
}

fn row(name: &str, figures: &[f64]) {
    let cell = |index| figures.get(index).map_or(String::new(), |figure| format!("{figure:.1}"));
    let plain = figures.get(1).filter(|&&plain| plain > 0.0);
    let ratio = plain.map_or(String::new(), |plain| format!("{:.2}", figures[0] / plain));
    println!("| {name} | {} | {} | {} | {ratio} |", cell(0), cell(1), cell(2));
}

fn compare(arms: &mut [Checked]) -> Result {
    let [record, chain] = medians(arms, 101, |arm, _| arm.wake()?.chain())?;
    row("Record a dispatch, ns", &record);
    row("Run a chain through completion, ns a kernel", &chain);

    // wgpu cannot submit a compute pass twice.
    let [host, chained, allocations] =
        medians(&mut arms[..2], 101, |arm, _| arm.wake()?.replay(false))?;
    let [_, independent, _] = medians(&mut arms[..2], 101, |arm, _| arm.wake()?.replay(true))?;
    row("Replay a 32-kernel graph, host ns a kernel", &host);
    row("Allocations in a replay", &allocations);
    row("32 chained kernels, ns a kernel", &chained);
    row("32 independent kernels, ns a kernel", &independent);
    row("Independent against chained, times faster", &[0, 1].map(|i| chained[i] / independent[i]));
    let [round_trip] = medians(&mut arms[..2], 101, |arm, _| arm.wake()?.round_trip())?;
    row("Launch one graph and wait for it, µs", &round_trip);

    // Each round uploads other words than the last.
    let words =
        Vec::from_iter((0..UPLOAD_BYTES as u32 / 4 + 1024).map(|i| i.wrapping_mul(0x9e37_79b9)));
    let [rate] = medians(arms, 7, |arm, round| {
        arm.wake()?.upload(&words[round * 16..][..UPLOAD_BYTES / 4])
    })?;
    row("Upload 256 MiB, GiB/s", &rate);
    Ok(())
}

fn scratch(device: &Device) -> Result {
    const TAKES: u32 = 100_000;
    let [time] = medians(&mut [device.stream()?], 21, |stream, _| {
        let take = |_| stream.scratch::<u8>(black_box(1 << 20)).map(|lent| drop(black_box(lent)));
        Ok([nanoseconds(|| Ok((0..TAKES).try_for_each(take)?))? / f64::from(TAKES)])
    })?;
    row("Take and return 1 MiB of scratch, ns", &time);
    Ok(())
}

fn cache(bundle: &Bundle, compiler: &Compiler, target: &str) -> Result {
    let (corpus, directory) = (Corpus::of(bundle)?.ok_or("no corpus")?, tempfile::tempdir()?);
    let mut compilers = [KernelCache::at(directory.path()), KernelCache::none()]
        .map(|cache| compiler.clone().with_cache(cache));
    for name in ["add", "attention"] {
        let case = corpus.cases().find(|case| case.kernel() == name).ok_or("no such kernel")?;
        let request = case.request(target)?;
        let fresh = compilers[1].compile(&request)?;
        let [times] = medians(&mut compilers, 51, |compiler, _| {
            let start = Instant::now();
            let artifact = compiler.compile(&request)?;
            let time = start.elapsed().as_secs_f64() * 1e6;
            if artifact.code() == fresh.code() { Ok([time]) } else { Err("wrong code".into()) }
        })?;
        row(&format!("`{name}` compiled, µs"), &times[1..]);
        row(&format!("`{name}` from the cache, µs"), &times[..1]);
        row(&format!("`{name}` from the cache, times faster"), &[times[1] / times[0]]);
    }
    Ok(())
}

fn run() -> Result {
    let bundle = Bundle::resolve()?;
    let device = Device::open(&bundle, std::env::args().nth(1).unwrap_or("gpu".into()).parse()?)?;
    let (info, compiler) = (device.info(), Compiler::new(&bundle)?);
    let artifact =
        compiler.compile(&Request::new(Source::new("step.comp", KERNEL), &info.target))?;
    let arms: [Box<dyn Arm>; 3] = [
        Box::new(ours::Ours::new(&device, &artifact)?),
        Box::new(plain::Plain::new(&bundle, &info.name, artifact.code())?),
        Box::new(with_wgpu::Wgpu::new(&info.name)?),
    ];
    println!("Device {info}; {} host threads\n", std::thread::available_parallelism()?);
    println!("| | hrx | plain Vulkan | wgpu | hrx / plain |\n|---|--:|--:|--:|--:|");
    compare(&mut arms.map(|arm| Checked { arm, model: vec![0; VALUES] }))?;
    scratch(&device)?;
    growth::measure(&device, &artifact)?;
    cache(&bundle, &compiler, &info.target)
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    let unmeasured = matches!(error.downcast_ref(), Some(hrx::exec::Error::NoDevice { .. }));
    ExitCode::from(if unmeasured { 3 } else { 1 })
}
