//! Runs the conformance suite on a device of the bundle that the environment selects.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use hrx::Bundle;
use hrx::exec::{Compiler, Device, Format, Request, Selector, Source};
use hrx_conformance::Subject;
use hrx_install::error::IoContext;
use hrx_tools::corpus;
use hrx_tools::terminal::{self, NOTHING_CHECKED, Outcome};

/// Check that a device does all that the execution API promises
#[derive(Parser)]
struct Args {
    /// Run only the cases whose names hold one of these
    names: Vec<String>,
    /// The device: gpu, npu, cpu, an index or a target
    #[arg(long, default_value = "gpu")]
    device: Selector,
    /// The vector add, as source or compiled code [default: the corpus's add.comp]
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
}

fn run(Args { names, device: selector, kernel }: Args) -> Outcome {
    let bundle = Bundle::resolve()?;
    let info = Device::open(&bundle, selector.clone())?.info().clone();
    terminal::out(format_args!("device {info}"));
    let path = kernel.unwrap_or_else(|| bundle.path().join(corpus::DIRECTORY).join("add.comp"));
    let bytes = std::fs::read(&path).doing("read", &path)?;
    let add = match Format::detect(&bytes) {
        Some(_) => hrx_conformance::artifact(bytes, None)?,
        None => Compiler::new(&bundle)?.compile(&Request::new(Source::read(path)?, info.target))?,
    };
    let subject = Subject { bundle, selector, add, hold: None };
    let (mut passed, mut failed) = (0, 0);
    for (name, case) in hrx_conformance::cases() {
        if names.is_empty() || names.iter().any(|part| name.contains(part)) {
            let (count, word) = match catch_unwind(AssertUnwindSafe(|| case(&subject))) {
                Ok(()) => (&mut passed, "ok"),
                Err(_) => (&mut failed, "FAILED"),
            };
            *count += 1;
            terminal::out(format_args!("  {word:7} {name}"));
        }
    }
    terminal::out(format_args!("{passed} passed, {failed} failed"));
    Ok(if passed + failed == 0 { NOTHING_CHECKED } else { u8::from(failed > 0) }.into())
}

fn main() -> ExitCode {
    terminal::finish(run(Args::parse()))
}
