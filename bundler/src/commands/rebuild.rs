//! `hrx-bundle rebuild`.

use std::path::PathBuf;
use std::process::ExitCode;

use hrx_tools::terminal::{self, NOTHING_CHECKED, Outcome};

use super::options::{EngineArgs, StoreArgs};
use crate::release::diff::{self, Side};
use crate::release::rebuild::{Origin, Verdict, carries_recipe, rebuild, verdict};
use crate::release::{Release, ReleaseError};

/// Build a release again, and say whether the bytes match
///
/// Every component is compiled, whatever the cache holds. The recipe and its inputs come from the
/// source archive if that lies beside the manifest, and else from the release itself and the
/// network. Exits 0 on a match, 1 on a difference, and 3 if the release carries no recipe.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hrx-bundle rebuild dist/portable-0.1.0-x86_64-linux.json\n  \
    hrx-bundle rebuild dist --recipe manifests/portable.toml --out mine")]
pub struct Args {
    /// The release's manifest, as a path or a URL, or a directory that holds one release
    manifest: PathBuf,
    /// Take the recipe and every input from this source archive: a file, a URL, or the directory that it unpacks to
    #[arg(long, value_name = "ARCHIVE")]
    sources: Option<PathBuf>,
    /// Build this recipe in place of the release's own
    #[arg(long, conflicts_with = "sources")]
    recipe: Option<PathBuf>,
    /// Keep the rebuilt release in this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    engine: EngineArgs,
    /// Print the verdict and the differences as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let (release, cache) = (Release::open(&args.manifest)?, args.store.cache()?);
    let title = release.manifest.title();
    if !carries_recipe(&release) {
        terminal::error(format_args!(
            "{title} was packed from a plain directory, so there is no recipe to build it from\n\
             hint: `hrx-bundle diff` compares it with a build of your own"
        ));
        return Ok(ExitCode::from(NOTHING_CHECKED));
    }
    let home = crate::disk::files::parent(&release.path).canonicalize().ok();
    if let Some(out) =
        args.out.as_ref().filter(|out| home.is_some() && out.canonicalize().ok() == home)
    {
        return Err(ReleaseError::WouldReplace(out.clone()).into());
    }
    let beside = Some(release.source_archive()).filter(|path| path.is_file());
    let origin = args
        .recipe
        .map(Origin::Recipe)
        .or(args.sources.or(beside).map(Origin::Sources))
        .unwrap_or(Origin::Release);
    let scratch = cache.scratch()?;
    let rebuilt = rebuild(
        &release,
        &origin,
        &cache,
        &args.engine.options(true),
        args.out.as_deref().unwrap_or(scratch.path()),
    )?;

    let verdict = verdict(&release, &rebuilt);
    let differences = match verdict {
        Verdict::Different => {
            diff::compare(&Side::release(&release, &cache)?, &Side::release(&rebuilt, &cache)?)
        }
        _ => Vec::new(),
    };
    let (theirs, ours) = (&release.manifest.archive, &rebuilt.manifest.archive);
    match verdict {
        _ if args.json => terminal::json(&serde_json::json!({
            "format": 1,
            "verdict": verdict,
            "release": release.digest,
            "rebuilt": rebuilt.digest,
            "differences": differences,
        })),
        Verdict::Identical => terminal::out(format_args!(
            "{title} matches byte for byte: manifest sha256 {}",
            release.digest
        )),
        Verdict::SameTar => terminal::out(format_args!(
            "{title} matches before compression: tar sha256 {}\n\
             The compressed bytes were not compared, since the release was packed by zstd {} and this is zstd {}.",
            ours.tar_sha256, theirs.compressor.version, ours.compressor.version
        )),
        Verdict::Different => {
            terminal::out(format_args!("{title} does not match. From the release to the rebuild:"));
            diff::render(&differences).iter().for_each(terminal::out);
        }
    }
    Ok(if verdict == Verdict::Different { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
