//! `hrx-bundle diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use hrx_tools::terminal::{self, Outcome};

use crate::disk::cache::Cache;
use crate::release::diff::{Side, compare, render};

/// Say what differs between two bundles: inputs, files, modes, ELF sections, exports and host needs
///
/// `-` marks what only A has, `+` what only B has, and `~` what changed. Exits 0 if nothing differs,
/// and 1 otherwise.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx-bundle diff dist/portable-0.1.0-x86_64-linux.json stage")]
pub struct Args {
    /// A manifest's path or URL, a directory that holds one release, a stage, or any directory of files
    a: PathBuf,
    /// The same, to compare it with
    b: PathBuf,
    /// Print the differences as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let cache = Cache::open(None)?;
    let differences = compare(&Side::open(&args.a, &cache)?, &Side::open(&args.b, &cache)?);
    if args.json {
        terminal::json(&serde_json::json!({ "format": 1, "differences": differences }));
    } else if differences.is_empty() {
        terminal::note("Nothing differs");
    } else {
        render(&differences).iter().for_each(terminal::out);
    }
    Ok(if differences.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
