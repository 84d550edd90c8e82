//! Arguments that several commands share.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser};
use hrx_tools::terminal;

use crate::build;
use crate::disk::cache::Cache;
use crate::inputs::open_recipe;
use crate::recipe::Project;
use crate::recipe::format::Source;
use crate::sandbox::EngineKind;

#[derive(clap::Args)]
pub struct StoreArgs {
    /// The input store [default: inputs-v1 in the build cache, which HRX_BUILD_DIR moves]
    #[arg(long, value_name = "DIR", env = "HRX_INPUT_STORE", hide_env_values = true)]
    store: Option<std::ffi::OsString>,
}

impl StoreArgs {
    pub fn cache(&self) -> crate::Result<Cache> {
        Cache::open(self.store.clone().filter(|store| !store.is_empty()).map(PathBuf::from))
    }
}

#[derive(clap::Args)]
pub struct RecipeArgs {
    /// A recipe's file, the name of a built-in recipe, or a stage, which carries its own
    pub recipe: PathBuf,
    #[command(flatten)]
    store: StoreArgs,
}

impl RecipeArgs {
    pub fn open(&self) -> crate::Result<(Project, Cache)> {
        let cache = self.store.cache()?;
        let project = open_recipe(&self.recipe, &cache)?;
        project.recipe.sources.iter().flat_map(Source::version_warnings).for_each(terminal::warn);
        Ok((project, cache))
    }
}

#[derive(clap::Args)]
pub struct EngineArgs {
    /// The container engine [default: the first of these that works]
    #[arg(long, env = "HRX_ENGINE", ignore_case = true, hide_env_values = true, value_parser = engines())]
    engine: Option<String>,
    /// How many jobs each step may run at once [default: the number of processors]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// If a patch or a step fails, open a shell in the sandbox as it left it
    #[arg(long)]
    shell: bool,
}

/// The engines' names, and the empty one that an unset CI variable expands to.
fn engines() -> PossibleValuesParser {
    let names = EngineKind::value_variants().iter().filter_map(ValueEnum::to_possible_value);
    PossibleValuesParser::new(names.chain([PossibleValue::new("").hide(true)]))
}

impl EngineArgs {
    pub fn options(&self, fresh: bool) -> build::Options {
        let jobs =
            self.jobs.or(std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN);
        let engine = self.engine.as_ref().and_then(|name| EngineKind::from_str(name, true).ok());
        build::Options { engine, jobs, fresh, shell: self.shell }
    }
}
