//! `hrx-bundle sign`.

use std::path::PathBuf;
use std::process::ExitCode;

use hrx_tools::terminal::{self, Outcome};

/// Sign a manifest with a minisign key, and print the signature's path
///
/// The key's password comes from a prompt, or from HRX_KEY_PASSWORD.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hrx-bundle sign dist/portable-1.0.0-x86_64-linux.json --secret release.key"
)]
pub struct Args {
    /// The manifest that `pack` wrote
    manifest: PathBuf,
    /// The secret key's file
    #[arg(long, value_name = "FILE")]
    secret: PathBuf,
}

pub fn run(args: Args) -> Outcome {
    terminal::out(crate::release::keys::sign(&args.manifest, &args.secret)?.display());
    Ok(ExitCode::SUCCESS)
}
