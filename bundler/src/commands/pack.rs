//! `hrx-bundle pack`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use hrx_install::manifest::Version;
use hrx_install::text::Size;
use hrx_tools::terminal::{self, Outcome};

use crate::pack::{DEFAULT_LEVEL, Options, pack};
use crate::recipe::text::{FormError, Pattern};

/// Pack a directory into a manifest and an archive, and print the manifest's path
///
/// The same files give the same bytes, whatever their times, owners and order, and whatever --jobs.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hrx-bundle pack stage --out dist\n  \
    hrx-bundle pack my-libraries --out dist --name mine --version 1.0.0 --level 19")]
pub struct Args {
    /// A stage that `build` made, or any directory
    stage: PathBuf,
    /// The directory to write the release into
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The bundle's name, for a directory that `build` did not make
    #[arg(long)]
    name: Option<String>,
    /// The bundle's version (SemVer), for a directory that `build` did not make
    #[arg(long)]
    version: Option<Version>,
    /// Leave out what matches, such as '*.a' at any depth or 'lib/stubs'; may be repeated
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    exclude: Vec<Pattern>,
    /// Libraries that take symbols from whoever opens them, and are not loaded with the bundle
    #[arg(long = "plugin", value_name = "PATTERN", value_parser = pattern)]
    plugins: Vec<Pattern>,
    /// zstd's level, from 1 to 22; releases use 19
    #[arg(long, value_name = "N", default_value_t = DEFAULT_LEVEL, value_parser = clap::value_parser!(i32).range(1..=22))]
    level: i32,
    /// How many frames to compress at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

fn pattern(text: &str) -> Result<Pattern, FormError> {
    text.trim().trim_start_matches("./").trim_end_matches('/').to_owned().try_into()
}

pub fn run(args: Args) -> Outcome {
    let Args { stage, out, name, version, level, jobs, exclude, plugins } = args;
    let packed = pack(&stage, &out, &Options { name, version, level, jobs, exclude, plugins })?;
    let manifest = &packed.manifest;
    let (unpacked, size) = (Size(manifest.unpacked_size()), Size(manifest.archive.size));
    terminal::note(format_args!(
        "Packed {}: {unpacked} into {size}, sha256 {}",
        manifest.title(),
        packed.digest
    ));
    terminal::out(packed.path.display());
    Ok(ExitCode::SUCCESS)
}
