//! The commands that compile and run kernels.

mod arguments;
mod bench;
mod capture;
mod compile;
mod compile_corpus;
mod limits;
mod output;
mod packet;
mod padding;
mod report;
mod run;
mod selftest;

use std::fs;
use std::path::Path;

use hrx::Bundle;
use hrx::exec::{self, DeviceInfo};
use hrx_install::error::IoContext;
use hrx_install::files::read_limited;
use hrx_tools::corpus::Corpus;
use hrx_tools::terminal::Outcome;

use crate::Context;

/// No kernel's code or report is larger.
const MAX_CODE_BYTES: u64 = 256 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    Compile(Box<compile::Args>),
    Run(Box<run::Args>),
    /// Show and compare compile reports, and capture a driver's own
    #[command(subcommand, after_help = "Example:\n  hrx report diff before.json after.json")]
    Report(report::Command),
    Selftest(selftest::Args),
    Bench(bench::Args),
}

pub fn run(command: Command, context: &Context) -> Outcome {
    match command {
        Command::Compile(args) => compile::run(*args, context),
        Command::Run(args) => run::run(*args, context),
        Command::Report(command) => report::run(command, context),
        Command::Bench(args) => bench::run(args, context),
        Command::Selftest(args) => selftest::run(args, context),
    }
}

/// One line for each device that the bundle finds.
pub fn device_summaries(bundle: &Bundle) -> exec::Result<Vec<String>> {
    Ok(hrx_exec::api::device::devices_or_fault(bundle)?.iter().map(DeviceInfo::to_string).collect())
}

/// Reads a kernel's source, code or report.
fn read(path: &Path) -> exec::Result<Vec<u8>> {
    fs::metadata(path).doing("read", path)?;
    Ok(read_limited(path, "a kernel or a report", MAX_CODE_BYTES)?)
}

fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<(), output::Failure> {
    output::write_all(&[(path, output::json(value))])
}

/// Says that `device`, a CPU driver, stands in for a GPU.
fn no_gpu(device: &DeviceInfo) -> String {
    let driver = if device.name.starts_with("llvmpipe") { "lavapipe" } else { &device.name };
    format!("found no GPU, so kernels run on the CPU, through {driver}")
}

/// The corpus in `directory`, or else the bundle's own.
fn corpus(
    directory: Option<&Path>,
    bundle: &Bundle,
) -> Result<Option<Corpus>, Box<dyn std::error::Error>> {
    Ok(match directory {
        Some(directory) => Some(Corpus::read(directory)?),
        None => Corpus::of(bundle)?,
    })
}
