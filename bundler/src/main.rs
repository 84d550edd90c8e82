//! The `hrx-bundle` command.

mod build;
mod commands;
mod disk;
mod edit;
mod error;
mod evidence;
mod init;
mod inputs;
mod pack;
mod probe;
mod publish;
mod qualify;
mod recipe;
mod release;
mod sandbox;
mod stage;

use std::process::ExitCode;

use clap::Parser;
use hrx_tools::terminal;

use crate::disk::interrupt;
use crate::error::{Error, Result};

/// Build native libraries in a pinned container, pack them byte-identically and sign the manifest
#[derive(Parser)]
#[command(
    name = "hrx-bundle",
    version,
    after_help = "Example:\n  hrx-bundle build portable --out stage\n  hrx-bundle pack stage --out dist"
)]
struct Cli {
    /// Show no notes and no progress
    #[arg(long, short, global = true)]
    quiet: bool,
    /// Log each decision, request, lock and loaded library to standard error
    #[arg(long, short, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::set_quiet(cli.quiet);
    if cli.verbose {
        hrx_tools::logger::enable();
    }
    let outcome = cli.command.run();
    // A failure that Ctrl-C's own tidying caused is not worth telling.
    drop(interrupt::hold());
    terminal::finish(outcome)
}
