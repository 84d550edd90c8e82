//! `hrx prepare` and `hrx download`.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use hrx::internal::terminal::{self, Outcome};
use hrx::internal::{IoContext, PIN_FILE, Store};
use hrx::{Digest, Pin, PublicKey, Request, Settings};

use crate::Context;

#[derive(clap::Args)]
struct Wanted {
    /// A manifest's path or URL, a directory that holds a release, or a release's archive
    ///
    /// Without it: --bundle, HRX_BUNDLE_MANIFEST, or hrx.toml here or above.
    #[arg(value_name = "MANIFEST | DIR | ARCHIVE")]
    location: Option<OsString>,
    /// Accept a signature by this minisign key, in place of the keys in `hrx trust list`
    #[arg(long, value_name = "FILE-OR-KEY", conflicts_with = "sha256")]
    key: Option<String>,
    /// Accept only the manifest with this digest, signed or not
    #[arg(long, value_name = "HEX")]
    sha256: Option<Digest>,
    /// Accept a signed version that is older than one seen before, or that has changed
    #[arg(long)]
    allow_downgrade: bool,
}

impl Wanted {
    fn request(&self, context: &Context) -> hrx::Result<Request> {
        let request =
            context.request(self.location.as_deref())?.allow_downgrade(self.allow_downgrade);
        Ok(match (self.sha256, &self.key) {
            (Some(digest), _) => request.sha256(digest),
            (_, Some(key)) => request.key(PublicKey::from_text_or_file(key)?),
            _ => request,
        })
    }
}

/// Install a bundle into the cache, and print its directory
///
/// The manifest must have a trusted signature or the digest given. Each frame of the archive is
/// checked before it is decoded, and each file before the bundle becomes visible.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    hrx prepare https://example.com/portable-1.0.0-x86_64-linux.json --key release.pub --save\n  \
    hrx prepare    # what hrx.toml pins")]
pub struct PrepareArgs {
    #[command(flatten)]
    wanted: Wanted,
    /// Pin the bundle in hrx.toml: the project's, or a new one in this directory
    #[arg(long)]
    save: bool,
    /// Install into the system store, which all users share (HRX_SYSTEM_DIR, or /var/lib/hrx)
    #[arg(long)]
    system: bool,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "there is nothing to save: no manifest's location is known\nhint: run `hrx prepare MANIFEST --save`"
    )]
    NothingToSave,
    #[error(
        "there is nothing for the key to vouch for: no manifest's location is known\nhint: run `hrx prepare MANIFEST --key KEY`"
    )]
    NothingToCheck,
    #[error(
        "{PIN_FILE} is here already, and is not a file of yours\nhint: remove it, or save the pin in another directory"
    )]
    ForeignPin,
}

/// The file that `--save` writes. It replaces a pin or an empty file, and nothing else.
fn pin_to_save(context: &Context) -> Result<&Path, Box<dyn std::error::Error>> {
    let Some(path) = context.pin_path() else {
        let path = Path::new(PIN_FILE);
        return if path.symlink_metadata().is_ok() {
            Err(Refusal::ForeignPin.into())
        } else {
            Ok(path)
        };
    };
    if path.is_symlink() || path.metadata().is_ok_and(|meta| meta.len() > 0) {
        Pin::read(path)?;
    }
    Ok(path)
}

pub fn prepare(args: PrepareArgs, context: &Context) -> Outcome {
    let save_as = args.save.then(|| pin_to_save(context)).transpose()?;
    let mut settings = Settings::from_env()?;
    if args.system {
        let system = settings.system_dir().to_owned();
        create_for_all(&system)?;
        settings = settings.with_cache_dir(system);
    }
    let cache = Store::cache(&settings);
    let (bundle, pin) = args.wanted.request(context)?.settings(settings).prepare_and_pin()?;
    if pin.is_none() && args.wanted.key.is_some() {
        return Err(Refusal::NothingToCheck.into());
    }
    if let Some(installed) = bundle.in_store() {
        let became_default = cache.set_default_bundle(bundle.digest());
        if !became_default && !installed.is_system() && args.wanted.location.is_some() {
            let (root, digest) = (cache.root().display(), bundle.digest());
            terminal::warn(format_args!(
                "{root} cannot be written, so this is not the default; select it with `--bundle {digest:.12}`"
            ));
        }
    }
    if let Some(path) = save_as {
        pin.ok_or(Refusal::NothingToSave)?.save(path)?;
        cache.remember_pin(path, bundle.digest());
        terminal::note(format_args!("Pinned it in {}", path.display()));
    } else if args.wanted.location.is_none() {
        // Again, because the cache may not have existed before.
        _ = context.pin();
    }
    terminal::note(format_args!(
        "{} is ready, sha256 {}",
        bundle.manifest().title(),
        bundle.digest()
    ));
    terminal::path(bundle.path());
    Ok(ExitCode::SUCCESS)
}

/// Makes `dir` and what is missing above it readable by everyone, whatever the umask.
fn create_for_all(dir: &Path) -> hrx::Result<()> {
    let missing: Vec<&Path> = dir.ancestors().take_while(|dir| !dir.exists()).collect();
    fs::create_dir_all(dir).doing("create the system store", dir)?;
    missing.into_iter().try_for_each(|dir| {
        fs::set_permissions(dir, Permissions::from_mode(0o755)).doing("set the mode of", dir)
    })
}

/// Copy a release's three files, checked, into a directory that is itself a mirror
///
/// Prints the manifest's path. Nothing is installed, and the release may be for another platform.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  \
    hrx download https://example.com/portable-1.0.0-x86_64-linux.json --key release.pub --out usb")]
pub struct DownloadArgs {
    #[command(flatten)]
    wanted: Wanted,
    /// The directory to write into
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
}

pub fn download(args: DownloadArgs, context: &Context) -> Outcome {
    terminal::path(&args.wanted.request(context)?.download(&args.out)?);
    Ok(ExitCode::SUCCESS)
}
