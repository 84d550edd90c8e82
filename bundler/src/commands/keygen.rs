//! `hrx-bundle keygen`.

use std::path::PathBuf;
use std::process::ExitCode;

use hrx_tools::terminal::{self, Outcome};

/// Make a minisign key pair, and print the public key
///
/// The password that protects the secret key comes from a prompt, or from HRX_KEY_PASSWORD.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx-bundle keygen --secret release.key --public release.pub")]
pub struct Args {
    /// The secret key's file, which must not exist yet
    #[arg(long, value_name = "FILE")]
    secret: PathBuf,
    /// The public key's file, which must not exist yet
    #[arg(long, value_name = "FILE")]
    public: PathBuf,
    /// Leave the secret key unencrypted
    #[arg(long)]
    no_password: bool,
}

pub fn run(args: Args) -> Outcome {
    let key = crate::release::keys::generate(&args.secret, &args.public, !args.no_password)?;
    terminal::note(format_args!(
        "Made key {}. Keep {} secret; {} is its public key.",
        key.id(),
        args.secret.display(),
        args.public.display()
    ));
    terminal::out(key);
    Ok(ExitCode::SUCCESS)
}
