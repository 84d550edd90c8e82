//! `hrx-bundle sources`.

use std::path::PathBuf;
use std::process::ExitCode;

use hrx_tools::terminal::{self, Outcome};

use super::options::RecipeArgs;
use crate::evidence;

/// Write the source archive, which holds every input of a recipe, and print its path
///
/// From it, `rebuild --sources` needs no network.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx-bundle sources portable --out dist")]
pub struct Args {
    #[command(flatten)]
    recipe: RecipeArgs,
    /// The directory to write it in, usually the release's
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn run(args: Args) -> Outcome {
    let (project, cache) = args.recipe.open()?;
    terminal::out(evidence::source_archive(&project.locked()?, &cache, &args.out)?.display());
    Ok(ExitCode::SUCCESS)
}
