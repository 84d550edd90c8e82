//! `hrx-bundle fetch`.

use std::process::ExitCode;

use hrx_tools::terminal::{self, Outcome};

use super::options::RecipeArgs;

/// Download a recipe's inputs into the input store, and print the store's path
///
/// Inputs that the input store has are checked, and replaced if they are damaged. Carried to another
/// machine, the store is all that `build` needs.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx-bundle fetch portable --store /media/usb/inputs")]
pub struct Args {
    #[command(flatten)]
    recipe: RecipeArgs,
}

pub fn run(args: Args) -> Outcome {
    let (project, cache) = args.recipe.open()?;
    let locked = project.locked()?;
    let fetched = locked.fetch(&cache.store, |input| input.verified(&cache.store).is_err())?;
    terminal::note(format!(
        "The store has all {}; {fetched} fetched now",
        hrx_tools::words::count(locked.inputs().len(), "input")
    ));
    terminal::out(cache.store.root().display());
    Ok(ExitCode::SUCCESS)
}
