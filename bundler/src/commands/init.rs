//! `hrx-bundle init`.

use std::path::PathBuf;
use std::process::ExitCode;

use hrx_install::text::shell_word;
use hrx_tools::terminal::{self, Outcome};

use super::options::StoreArgs;
use crate::init::{Options, init};

/// Start a recipe, a patch series and a release workflow, and print the recipe's path
///
/// It writes DIR/bundle and DIR/.github/workflows/bundle.yml, and overwrites nothing. The recipe
/// is locked, and builds the shared libraries that the project installs.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hrx-bundle init . --license MIT\n  \
    hrx-bundle init cjson --license MIT --source pool/main/c/cjson/cjson_1.7.15.orig.tar.gz")]
pub struct Args {
    /// The project's directory; with --source, it need not exist yet
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let recipe = init(&args.directory, args.options, &args.store.cache()?)?;
    let word = shell_word(recipe.display());
    terminal::note(format_args!("Next: hrx-bundle build {word} --out stage"));
    terminal::out(recipe.display());
    Ok(ExitCode::SUCCESS)
}
