//! The `hrx-bundle` command.

mod audit;
mod commands;
mod elf;
mod keys;
mod pack;
mod stage;

use std::process::ExitCode;

use clap::Parser;
use hrx::internal::terminal;

/// Build native libraries in a pinned container, pack them byte-identically and sign the manifest
#[derive(Parser)]
#[command(name = "hrx-bundle", version)]
struct Cli {
    /// Show no notes and no progress
    #[arg(long, short, global = true)]
    quiet: bool,
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::set_quiet(cli.quiet);
    terminal::finish(cli.command.run())
}
