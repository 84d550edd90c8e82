//! `hrx-bundle qualify`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use hrx_install::PublicKey;
use hrx_tools::terminal::{self, NOTHING_CHECKED, Outcome};

use super::options::{EngineArgs, StoreArgs};
use crate::disk::cache::Cache;
use crate::disk::files;
use crate::inputs::open_recipe;
use crate::probe::subject;
use crate::qualify::analysis::{Analysis, Status};
use crate::qualify::measure::{Bench, Choices};
use crate::qualify::record::{Record, Role};
use crate::qualify::variants::Variants;
use crate::qualify::{report, required};
use crate::recipe::{Project, builtin, series_file};

/// The exit status of a usage error, as clap gives it.
const USAGE: u8 = 2;

/// Time a corpus through two bundles' compilers, or judge each of a recipe's patches
///
/// Given a recipe's file, it moves each optional patch that shows no gain to retired/. Exits 1 on a
/// wrong answer or a regression, or if a patch that should go is still in its series; and 3 if
/// nothing was measured or if timing the baseline against itself shows too much noise or bias.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hrx-bundle qualify old-stage new-stage\n  \
    hrx-bundle qualify recipe.toml --out results\n  hrx-bundle qualify --from results/pairs.json")]
pub struct Args {
    /// A stage or a signed release; or, with no candidate, a recipe
    #[arg(value_name = "BASELINE|RECIPE", required_unless_present = "from")]
    first: Option<PathBuf>,
    /// The stage or signed release to compare with the baseline
    #[arg(conflicts_with_all = ["built", "no_retire", "optional_only"])]
    candidate: Option<PathBuf>,
    /// Measure nothing, and repeat the analysis of this pairs.json
    #[arg(long, value_name = "FILE", conflicts_with_all = ["first", "only", "corpus"])]
    from: Option<PathBuf>,
    /// Where to write pairs.json, report.md and intervals.svg
    #[arg(long, value_name = "DIR", default_value = "qualification")]
    out: PathBuf,
    #[command(flatten)]
    choices: Choices,
    /// The public key of the releases, or its file, unless it is already trusted
    #[arg(long, value_name = "FILE-OR-KEY", requires = "candidate")]
    key: Option<String>,
    /// Leave the recipe's series as they are
    #[arg(long)]
    no_retire: bool,
    /// Leave the required patches unchecked, and do nothing if the recipe has no optional one
    #[arg(long)]
    optional_only: bool,
    /// A stage that is already built from the recipe, with all its patches
    #[arg(long, value_name = "STAGE")]
    built: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    store: StoreArgs,
    /// Print the analysis as JSON, in place of the Markdown
    #[arg(long)]
    json: bool,
}

impl Args {
    /// Whether the only argument is a baseline. A stage also carries a recipe, but taking it for one
    /// would start a build, unless a flag that only suits recipes says that this is meant.
    fn lacks_candidate(&self, first: &Path) -> bool {
        let is_builtin = builtin::names().any(|name| first.as_os_str() == name);
        let is_manifest = first.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
        let wants_recipe = self.built.is_some() || self.no_retire || self.optional_only;
        (first.is_dir() || is_manifest) && !is_builtin && !wants_recipe
    }
}

#[derive(clap::Args)]
pub struct CaseArgs {
    stage: PathBuf,
    #[command(flatten)]
    choices: Choices,
}

pub fn case(args: CaseArgs) -> Outcome {
    required::run_cases(&args.stage, &args.choices)
}

/// A directory that goes when dropped, with any read-only bundle in it.
struct Scratch(tempfile::TempDir);

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = files::remove(self.0.path()) {
            log::debug!("{}", error.message());
        }
    }
}

pub fn run(args: Args) -> Outcome {
    let mut record = Record { only: args.choices.only.clone(), ..Record::new() };
    let mut series = None;
    match (&args.first, &args.candidate, &args.from) {
        (Some(baseline), Some(candidate), _) => bundles(&args, [baseline, candidate], &mut record)?,
        (Some(bundle), None, _) if args.lacks_candidate(bundle) => {
            terminal::error(format_args!(
                "{} is a stage or a release, and there is no candidate to compare it with\nhint: run `hrx-bundle qualify BASELINE CANDIDATE`; to judge patches, name a recipe's file",
                bundle.display()
            ));
            return Ok(ExitCode::from(USAGE));
        }
        (Some(recipe), None, _) => {
            let cache = args.store.cache()?;
            if !patches(&args, recipe, &cache, &mut record)? {
                terminal::note("The recipe has no optional patch, so there is nothing to qualify");
                return Ok(ExitCode::SUCCESS);
            }
            // Only a checkout's series are the user's to change, and only on the whole evidence.
            if recipe.is_file() && !args.no_retire && record.only.is_empty() {
                series = Some(open_recipe(recipe, &cache)?);
            }
        }
        (None, _, from) => {
            record = Record::read(from.as_ref().expect("the arguments require one"))?
        }
    }

    let analysis = Analysis::of(&record);
    let markdown = report::write(&args.out, &record, &analysis)?;
    match args.json {
        true => {
            let mut json = serde_json::json!(analysis);
            json["format"] = 1.into();
            terminal::json(&json);
        }
        false => terminal::out(markdown.trim_end()),
    }
    terminal::note(format_args!("The report and the raw pairs are in {}", args.out.display()));
    let (status, hint) = match (analysis.status, series) {
        (Status::Qualified, _) => return Ok(ExitCode::SUCCESS),
        (Status::Drop, Some(project)) => {
            retire_dropped(&project, &record, &analysis)?;
            return Ok(ExitCode::SUCCESS);
        }
        (Status::Drop, None) => (
            1,
            "`hrx-bundle qualify RECIPE.toml`, with neither --no-retire nor --only, retires them",
        ),
        (Status::Failed, _) => (1, "the report has each case"),
        (Status::NotQualified, _) => (
            NOTHING_CHECKED,
            "run it on an idle machine that has the device; --device chooses another",
        ),
    };
    terminal::error(format_args!("{}\nhint: {hint}", analysis.summary));
    Ok(status.into())
}

/// Notes the device, or why there is none to use.
fn note_device<'a, 'b>(
    bench: &'a Result<Bench<'b>, String>,
    record: &mut Record,
) -> Option<&'a Bench<'b>> {
    record.device = bench.as_ref().ok().map(|bench| serde_json::json!(bench.device));
    record.obstacle = bench.as_ref().err().cloned();
    bench.as_ref().ok()
}

fn bundles(args: &Args, paths: [&Path; 2], record: &mut Record) -> crate::Result<()> {
    // Releases are installed beside the report: /tmp is often small, or forbids execution.
    let scratch = Scratch(files::temporary_dir(&args.out, ".partial-")?);
    let key = args.key.as_deref().map(PublicKey::from_text_or_file).transpose()?;
    let [baseline, candidate] = paths.map(|path| match subject::is_stage(path) {
        true => subject::stage(path),
        false => subject::release(path, key.as_ref(), scratch.0.path()),
    });
    let (baseline, candidate) = (baseline?, candidate?);
    if let Some(bench) = note_device(&Bench::new(&candidate, &args.choices)?, record) {
        record.comparisons.push(bench.compare(
            Role::Bundles,
            Vec::new(),
            [&baseline, &candidate],
        )?);
    }
    Ok(())
}

/// Says whether there was anything to do.
fn patches(args: &Args, recipe: &Path, cache: &Cache, record: &mut Record) -> crate::Result<bool> {
    let (options, scratch) = (args.engine.options(false), Scratch(cache.scratch()?));
    let mut variants =
        Variants::new(recipe, args.built.as_deref(), cache, &options, scratch.0.path())?;
    let optional = variants.optional();
    if optional.is_empty() && args.optional_only {
        return Ok(false);
    }
    files::create_dir(&args.out)?;
    let bench = Bench::new(&subject::stage(&variants.with(&optional)?)?, &args.choices)?;
    match note_device(&bench, record) {
        // Of the required patches' cases, only the corpus's need a device.
        _ if optional.is_empty() => record.obstacle = None,
        Some(bench) => variants.compare(bench, record)?,
        None => return Ok(true),
    }
    if !args.optional_only {
        // Hours of timing must outlast a mistake in a required patch's case.
        report::write(&args.out, record, &Analysis::of(record))?;
        record.required = required::check(&mut variants, bench.as_ref(), &args.choices)?;
    }
    Ok(true)
}

fn retire_dropped(project: &Project, record: &Record, analysis: &Analysis) -> crate::Result<()> {
    let device =
        record.device.as_ref().and_then(|device| device["name"].as_str()).unwrap_or_default();
    for judgement in analysis.dropped() {
        for patch in &judgement.patches {
            let component = project.recipe.components.iter().find(|it| *it.name == patch.component);
            let Some(directory) = component.and_then(|it| it.patches.as_ref()) else { continue };
            let directory = files::parent(&project.path).join(directory);
            series_file::retire(
                &directory,
                &patch.file,
                &format!("On {device}, {}.", judgement.reason),
            )?;
            terminal::note(format!(
                "Moved {} to {}",
                patch.file,
                directory.join("retired").display()
            ));
        }
    }
    Ok(())
}
