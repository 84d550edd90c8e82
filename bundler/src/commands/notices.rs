//! `hrx-bundle notices`.

use std::path::PathBuf;
use std::process::ExitCode;

use hrx_install::text::shell_word;
use hrx_tools::terminal::{self, Outcome};

use crate::disk::cache::Cache;
use crate::disk::files;
use crate::evidence::notices::{self, StaleNoticesError};
use crate::inputs::open_recipe;

/// Write the page that lists each recipe's sources, licences and patches
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hrx-bundle notices manifests/*.toml --out THIRD-PARTY.md --check"
)]
pub struct Args {
    /// The recipes
    #[arg(required = true, value_name = "RECIPE")]
    recipes: Vec<PathBuf>,
    /// The file to write [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Write nothing; fail if the file is not what would be written
    #[arg(long, requires = "out")]
    check: bool,
}

pub fn run(args: Args) -> Outcome {
    let cache = Cache::open(None)?;
    let mut projects = args
        .recipes
        .iter()
        .map(|recipe| open_recipe(recipe, &cache))
        .collect::<crate::Result<Vec<_>>>()?;
    projects.sort_by(|a, b| a.recipe.name.cmp(&b.recipe.name));
    let page = notices::render(&projects);
    match args.out {
        None => page.lines().for_each(terminal::out),
        Some(path) if !args.check => files::write(&path, page.as_bytes())?,
        Some(path) => {
            let saved =
                std::fs::read(&path).ok().and_then(|bytes| hrx_install::text::decode(&bytes));
            if !saved.is_some_and(|saved| saved.lines().eq(page.lines())) {
                let recipes: Vec<_> =
                    args.recipes.iter().map(|recipe| shell_word(recipe.display())).collect();
                let command = format!(
                    "hrx-bundle notices {} --out {}",
                    recipes.join(" "),
                    shell_word(path.display())
                );
                return Err(StaleNoticesError { path, command }.into());
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
