//! The `hrx-bundle` command.

mod archive;
mod audit;
mod build;
mod cache;
mod commands;
mod diff;
mod elf;
mod error;
mod evidence;
mod files;
mod image;
mod init;
mod inputs;
mod interrupt;
mod keys;
mod pack;
mod probe;
mod qualify;
mod rebuild;
mod recipe;
mod release;
mod sandbox;
mod sources;
mod stage;
mod subject;
mod tree;
mod watchdog;
mod words;

use std::process::ExitCode;

use clap::Parser;
use hrx::internal::terminal;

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
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::set_quiet(cli.quiet);
    let outcome = cli.command.run();
    // A failure that Ctrl-C's own tidying caused is not worth telling.
    drop(interrupt::hold());
    terminal::finish(outcome)
}
