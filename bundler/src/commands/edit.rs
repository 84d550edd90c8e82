//! `hrx-bundle edit`.

use std::path::PathBuf;
use std::process::ExitCode;

use hrx_tools::terminal::{self, Outcome};

use super::options::RecipeArgs;
use crate::edit;

/// Lay a component out as a git work tree with its patches as commits, or write the commits back
///
/// To move to a new upstream version, change the source in the recipe, lock it, and use --out. A
/// patch that conflicts stops it with status 1, as it would stop `git rebase`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx-bundle edit recipe.toml glslang --out work\n  \
    hrx-bundle edit recipe.toml glslang --export work")]
pub struct Args {
    #[command(flatten)]
    recipe: RecipeArgs,
    /// The component whose source and patches to work on
    component: String,
    /// Make the work tree in this new directory
    #[arg(long, value_name = "DIR", required_unless_present = "export")]
    out: Option<PathBuf>,
    /// Write this work tree's commits as the series, and print the patches that changed
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    export: Option<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    let (project, cache) = args.recipe.open()?;
    let locked = project.locked()?;
    let component = edit::component(&locked.project, &args.component)?;
    if let Some(out) = &args.out {
        edit::lay_out(&locked, &cache, component, out)?;
        terminal::out(out.display());
    }
    if let Some(work) = &args.export {
        edit::export(&locked, &cache, component, work)?;
        terminal::note(format_args!("The series of {} is up to date", component.name));
    }
    Ok(ExitCode::SUCCESS)
}
