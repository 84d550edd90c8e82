//! `hrx-bundle build`.

use std::path::PathBuf;
use std::process::ExitCode;

use hrx_tools::terminal::{self, Outcome};

use super::options::{EngineArgs, RecipeArgs};
use crate::build::build;

/// Build a recipe in a container with no network, audit the result, and print the stage's path
///
/// Inputs that the input store lacks are fetched first. A component is compiled only if one of its inputs
/// has changed.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hrx-bundle build portable --out stage\n  \
    hrx-bundle build recipe.toml --out stage --engine podman --no-cache")]
pub struct Args {
    #[command(flatten)]
    recipe: RecipeArgs,
    /// The stage to make; one from an earlier build is replaced
    #[arg(long, value_name = "STAGE")]
    out: PathBuf,
    #[command(flatten)]
    engine: EngineArgs,
    /// Compile every component again, whatever the cache holds
    #[arg(long)]
    no_cache: bool,
    /// Leave a patch out, named by its file or the start of it, such as 0012; may be repeated
    #[arg(long, value_name = "PATCH")]
    without: Vec<String>,
    /// Print the stage's path, and which components were compiled, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let (mut project, cache) = args.recipe.open()?;
    args.without.iter().try_for_each(|patch| project.leave_out(patch))?;
    let report = build(&project.locked()?, &cache, &args.out, &args.engine.options(args.no_cache))?;
    if args.json {
        let stage = args.out.to_string_lossy();
        terminal::json(
            &serde_json::json!({ "format": 1, "stage": stage, "compiled": report.compiled, "reused": report.reused }),
        );
    } else {
        terminal::out(args.out.display());
    }
    Ok(ExitCode::SUCCESS)
}
