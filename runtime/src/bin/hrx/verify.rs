//! `hrx verify`.

use std::process::ExitCode;

use hrx::Settings;
use hrx::internal::terminal::{self, NOTHING_CHECKED, Outcome};
use hrx::internal::text::Size;
use serde_json::json;

use crate::{Context, child, inspect};

/// Hash every file of the bundle against its manifest
///
/// Exits 1 if a file is changed, missing or extra, and 3 if the bundle is an unverified local build.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx verify --load")]
pub struct Args {
    /// Also load every library, in order, in a child process
    #[arg(long)]
    load: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let report_failure = |error: &dyn std::error::Error| {
        if args.json {
            terminal::json(&json!({ "format": 1, "verified": false, "error": error.to_string() }));
        }
    };
    let open = || context.request(None)?.settings(Settings::from_env()?.always_hash()).open();
    let bundle = open().inspect_err(|error| report_failure(error))?;
    let trial = if args.load { child::try_bundle(&bundle, false) } else { child::Trial::default() };
    let manifest = bundle.manifest();
    let files = manifest.entries.iter().filter(|entry| entry.digest().is_some()).count();
    if !args.json {
        if bundle.in_store().is_some() {
            let size = Size(inspect::size_on_disk(bundle.path(), manifest));
            terminal::out(format_args!(
                "{}: {files} files ({size}) match the manifest",
                manifest.title()
            ));
        }
        trial
            .loaded
            .iter()
            .for_each(|path| terminal::out(format_args!("loaded {}", path.display())));
    }
    if let Some(failure) = trial.failure {
        report_failure(&failure);
        return Err(failure.into());
    }
    if args.json {
        terminal::json(&json!({
            "format": 1,
            "verified": bundle.is_verified(),
            "name": bundle.name(),
            "version": bundle.version(),
            "sha256": bundle.digest(),
            "files": files,
            "loaded": trial.loaded.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        }));
    }
    inspect::unverified_notices(&bundle).for_each(terminal::warn);
    Ok(if bundle.is_verified() { ExitCode::SUCCESS } else { NOTHING_CHECKED.into() })
}
