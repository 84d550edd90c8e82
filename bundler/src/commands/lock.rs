//! `hrx-bundle lock`.

use std::process::ExitCode;

use hrx_tools::terminal::{self, Outcome};

use super::options::RecipeArgs;
use crate::inputs;

/// Pin a recipe's base image, toolchain packages and sources by digest
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx-bundle lock manifests/portable.toml")]
pub struct Args {
    #[command(flatten)]
    recipe: RecipeArgs,
    /// Move to the newest packages and base image, even if the locks still fit
    #[arg(long)]
    update: bool,
    /// Write nothing; fail if a lock is missing or stale
    #[arg(long, conflicts_with = "update")]
    check: bool,
}

pub fn run(args: Args) -> Outcome {
    let (project, cache) = args.recipe.open()?;
    let changed = match args.check {
        true => project.locked().map(|_| Vec::new())?,
        false => inputs::pin(&project, &cache, args.update)?,
    };
    if changed.is_empty() {
        terminal::note("The locks are up to date");
    }
    for path in changed {
        terminal::out(path.display());
    }
    Ok(ExitCode::SUCCESS)
}
