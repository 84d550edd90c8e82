//! The commands that compile and run kernels.

mod arguments;
mod capture;
mod compile;
mod npy;
mod output;
mod packet;
mod report;
mod run;
mod selftest;

use std::fs;
use std::path::Path;

use hrx::Bundle;
use hrx::exec::{self, DeviceInfo};
use hrx::internal::terminal::Outcome;
use hrx::internal::{IoContext, read_limited};

use crate::Context;

/// No kernel's code or report is larger.
const MAX_CODE_BYTES: u64 = 256 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    Compile(compile::Args),
    Run(run::Args),
    /// Show and compare compile reports, and capture a driver's own
    #[command(subcommand, after_help = "Example:\n  hrx report diff before.json after.json")]
    Report(report::Command),
    Selftest(selftest::Args),
}

pub fn run(command: Command, context: &Context) -> Outcome {
    match command {
        Command::Compile(args) => compile::run(args, context),
        Command::Run(args) => run::run(args, context),
        Command::Report(command) => report::run(command, context),
        Command::Selftest(args) => selftest::run(args, context),
    }
}

/// One line for each device that the bundle finds.
pub fn device_summaries(bundle: &Bundle) -> exec::Result<Vec<String>> {
    Ok(exec::devices(bundle)?.iter().map(DeviceInfo::to_string).collect())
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
