//! The `hrx` command.

mod child;
mod context;
mod doctor;
mod exec;
mod gc;
mod inspect;
mod nodes;
mod prepare;
mod trust;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};
use context::Context;
use hrx::internal::terminal;

/// Install, verify and load signed bundles of native GPU libraries, then compile and run kernels
#[derive(Parser)]
#[command(
    name = "hrx",
    version,
    after_help = "Example:\n  hrx prepare dist --key release.pub\n  hrx selftest"
)]
struct Cli {
    /// The bundle to use: a manifest's path or URL, or an installed one's NAME, NAME@VERSION or digest
    ///
    /// Without it: HRX_BUNDLE_MANIFEST, then hrx.toml here or above, then the bundle last prepared.
    #[arg(long, global = true, value_name = "BUNDLE")]
    bundle: Option<OsString>,
    /// Show no notes and no progress
    #[arg(long, short, global = true)]
    quiet: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Prepare(prepare::PrepareArgs),
    Download(prepare::DownloadArgs),
    Verify(verify::Args),
    /// Print the bundle's directory
    #[command(after_help = "Example:\n  ls \"$(hrx path)/lib\"")]
    Path,
    List(inspect::ListArgs),
    Info(inspect::InfoArgs),
    Doctor(doctor::Args),
    Gc(gc::Args),
    #[command(subcommand)]
    Trust(trust::Command),
    #[command(flatten)]
    Exec(exec::Command),
    #[command(flatten)]
    Manual(hrx::internal::Manual),
    #[command(name = child::COMMAND, hide = true)]
    Child(child::Args),
}

/// clap repeats an argument that it refuses, and a URL may hold a login.
fn without_urls(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand]
    {
        if matches!(error.get(kind), Some(ContextValue::String(text)) if text.contains("://")) {
            error.insert(kind, ContextValue::String("<URL>".into()));
        }
    }
    error
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| without_urls(error).exit());
    terminal::set_quiet(cli.quiet);
    let context = Context::new(cli.bundle);
    terminal::finish(match cli.command {
        Command::Prepare(args) => prepare::prepare(args, &context),
        Command::Download(args) => prepare::download(args, &context),
        Command::Verify(args) => verify::run(args, &context),
        Command::Path => inspect::path(&context),
        Command::List(args) => inspect::list(args),
        Command::Info(args) => inspect::info(args, &context),
        Command::Doctor(args) => doctor::run(args, &context),
        Command::Gc(args) => gc::run(args, &context),
        Command::Trust(command) => trust::run(command),
        Command::Exec(command) => exec::run(command, &context),
        Command::Manual(manual) => manual.run::<Cli>(),
        Command::Child(args) => child::run(args, &context),
    })
}
