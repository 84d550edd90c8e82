//! The `hrx` command.

mod child;
mod context;
mod doctor;
mod environment;
mod gc;
mod inspect;
mod kernels;
mod nodes;
mod pins;
mod prepare;
mod remove;
mod trust;
mod update;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};
use hrx_tools::terminal;

use context::Context;

/// Install, verify and load signed bundles of native GPU libraries, then compile and run kernels
#[derive(Parser)]
#[command(
    name = "hrx",
    version,
    after_help = "Example:\n  hrx prepare dist --key release.pub\n  hrx selftest"
)]
struct Cli {
    /// The bundle to use: its location, or a pinned or installed one's NAME, NAME@VERSION or digest
    ///
    /// Without it: HRX_BUNDLE_MANIFEST, then the first in hrx.toml here or above, then the bundle last prepared.
    #[arg(long, global = true, value_name = "BUNDLE")]
    bundle: Option<OsString>,
    /// Show no notes and no progress
    #[arg(long, short, global = true)]
    quiet: bool,
    /// Log each decision, request, lock and loaded library to standard error
    #[arg(long, short, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Prepare(prepare::PrepareArgs),
    Download(prepare::DownloadArgs),
    Update(update::Args),
    Verify(verify::Args),
    Path(environment::PathArgs),
    Exec(environment::ExecArgs),
    Env(environment::EnvArgs),
    List(inspect::ListArgs),
    Info(inspect::InfoArgs),
    /// Print the bundle's software bill of materials, as CycloneDX JSON
    #[command(after_help = "Example:\n  hrx sbom --bundle portable > sbom.cdx.json")]
    Sbom,
    Doctor(doctor::Args),
    Remove(remove::Args),
    Gc(gc::Args),
    #[command(subcommand)]
    Trust(trust::Command),
    #[command(flatten)]
    Kernels(kernels::Command),
    #[command(flatten)]
    Manual(hrx_tools::manual::Manual),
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
    if cli.verbose {
        hrx_tools::logger::enable();
    }
    let context = Context::new(cli.bundle);
    terminal::finish(match cli.command {
        Command::Prepare(args) => prepare::prepare(args, &context),
        Command::Download(args) => prepare::download(args, &context),
        Command::Verify(args) => verify::run(args, &context),
        Command::Update(args) => update::run(args, &context),
        Command::Path(args) => environment::path(args, &context),
        Command::Exec(args) => environment::exec(args, &context),
        Command::Env(args) => environment::env(args, &context),
        Command::Sbom => inspect::sbom(&context),
        Command::Remove(args) => remove::run(args),
        Command::List(args) => inspect::list(args),
        Command::Info(args) => inspect::info(args, &context),
        Command::Doctor(args) => doctor::run(args, &context),
        Command::Gc(args) => gc::run(args, &context),
        Command::Trust(command) => trust::run(command, &context),
        Command::Kernels(command) => kernels::run(command, &context),
        Command::Manual(manual) => manual.run::<Cli>(),
        Command::Child(args) => child::run(args, &context),
    })
}
