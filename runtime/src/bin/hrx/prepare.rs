//! `hrx prepare` and `hrx download`.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use hrx::{Bundle, Digest, Pin, PublicKey, Request, Settings};
use hrx_install::bundle::BundleExt;
use hrx_install::error::IoContext;
use hrx_install::index::Publishers;
use hrx_install::loader::find_host_library;
use hrx_install::manifest::Version;
use hrx_install::pin::file::PIN_FILE;
use hrx_install::prepare::RequestExt;
use hrx_install::store::Store;
use hrx_tools::terminal::{self, Outcome};

use crate::{Context, pins};

#[derive(clap::Args)]
struct Wanted {
    /// An index or a manifest, by its path or URL; oci://HOST/REPO; a directory; or an archive
    ///
    /// Without it: --bundle, HRX_BUNDLE_MANIFEST, or every bundle in hrx.toml here or above.
    #[arg(value_name = "LOCATION")]
    location: Option<OsString>,
    /// Accept only what this minisign key vouches for, in place of the keys in `hrx trust list`
    #[arg(long, value_name = "FILE-OR-KEY")]
    key: Option<String>,
    /// Accept only the manifest with this digest, which then need not be signed
    #[arg(long, value_name = "HEX")]
    sha256: Option<Digest>,
    /// The index's channel to follow [default: the pinned one, or stable]
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,
    /// Take this version from the index, whatever its channels are at
    #[arg(long, value_name = "VERSION", conflicts_with = "sha256")]
    version: Option<Version>,
    /// Accept a signed version that is older than one seen before, or that has changed
    #[arg(long)]
    allow_downgrade: bool,
}

impl Wanted {
    fn requests(&self, context: &Context) -> Result<Vec<Request>, Box<dyn std::error::Error>> {
        let key = self.key.as_deref().map(PublicKey::from_text_or_file).transpose()?;
        let (requests, selects) = (
            context.requests(self.location.as_deref())?,
            self.channel.is_some() || self.version.is_some(),
        );
        if requests.len() > 1 && (selects || self.sha256.is_some()) {
            return Err(Refusal::SeveralPinned.into());
        }
        let narrow = |mut request: Request| {
            request = if selects { request.unpinned() } else { request };
            if let Some(digest) = self.sha256 {
                request = request.sha256(digest);
            }
            if let Some(key) = &key {
                request = request.key(key.clone());
            }
            if let Some(channel) = &self.channel {
                request = request.channel(channel.trim());
            }
            if let Some(version) = &self.version {
                request = request.version(version.clone());
            }
            request.allow_downgrade(self.allow_downgrade)
        };
        Ok(requests.into_iter().map(narrow).collect())
    }
}

/// Install a bundle into the cache, and print its directory
///
/// A trusted key must have signed the manifest or its index, or it must have the digest given.
/// Each frame of the archive is checked before it is decoded, and each file before the bundle
/// becomes visible.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    hrx prepare https://example.com/portable.index --key release.pub --save\n  \
    hrx prepare oci://registry.example.com/gpu/portable --channel beta --key release.pub\n  \
    hrx prepare    # what hrx.toml pins")]
pub struct PrepareArgs {
    #[command(flatten)]
    wanted: Wanted,
    /// Add the bundle to hrx.toml, or change its entry: the project's file, or a new one in this directory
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
        "{PIN_FILE} pins several bundles, and that option can apply to only one\nhint: name it, as in `hrx prepare NAME --channel beta`"
    )]
    SeveralPinned,
    #[error(
        "{PIN_FILE} is here already, and is not a file of yours\nhint: remove it, or save the pin in another directory"
    )]
    ForeignPin,
}

/// The file that `--save` writes. One that is there must be a pin.
fn pin_to_save(context: &Context) -> Result<&Path, Box<dyn std::error::Error>> {
    let Some(path) = context.pin_path() else {
        let path = Path::new(PIN_FILE);
        return if path.symlink_metadata().is_ok() {
            Err(Refusal::ForeignPin.into())
        } else {
            Ok(path)
        };
    };
    Pin::read(path)?;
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
    let (mut bundles, start) = (Vec::new(), Instant::now());
    for request in args.wanted.requests(context)? {
        let (bundle, pinned) = request.settings(settings.clone()).refresh().prepare_and_pin()?;
        if let Some(path) = save_as {
            pins::save(path, &pinned.ok_or(Refusal::NothingToSave)?)?;
            terminal::note(format_args!("Pinned it in {}", path.display()));
        }
        if args.system {
            Publishers::new(&settings).share(bundle.name())?;
        }
        warn_of_missing_libraries(&bundle, start);
        terminal::note(format_args!(
            "{} is ready, sha256 {}",
            bundle.manifest().title(),
            bundle.digest()
        ));
        bundles.push(bundle);
    }
    // A pin's first bundle is the one that commands use, so it is noted last.
    let cache = Store::cache(&settings);
    for bundle in bundles.iter().rev() {
        if let Some(installed) = bundle.in_store()
            && !cache.set_default_bundle(bundle.digest(), bundle.manifest())
            && !installed.is_system()
            && args.wanted.location.is_some()
        {
            let (root, digest) = (cache.root().display(), bundle.digest());
            terminal::warn(format_args!(
                "{root} cannot be written, so this is not the default; select it with `--bundle {digest:.12}`"
            ));
        }
    }
    bundles.iter().for_each(|bundle| terminal::path(bundle.path()));
    Ok(ExitCode::SUCCESS)
}

/// Warns of the host libraries that a bundle installed since `start` needs and cannot get.
/// It is no error, because a driver may be mounted only when a container starts.
fn warn_of_missing_libraries(bundle: &Bundle, start: Instant) {
    let age = bundle.in_store().and_then(|installed| installed.installed_at()?.elapsed().ok());
    if age.is_none_or(|age| age > start.elapsed() + Duration::from_millis(20)) {
        return;
    }
    for soname in &bundle.manifest().host.sonames {
        if let Err(reason) = find_host_library(soname) {
            terminal::warn(format_args!(
                "{} needs the host library {soname}, which cannot be loaded here: {reason}\nhint: `hrx doctor` says how to get it",
                bundle.manifest().title()
            ));
        }
    }
}

/// Makes `dir` and what is missing above it readable by everyone, whatever the umask.
fn create_for_all(dir: &Path) -> hrx::Result<()> {
    let missing: Vec<&Path> = dir.ancestors().take_while(|dir| !dir.exists()).collect();
    fs::create_dir_all(dir).doing("create the system store", dir)?;
    missing.into_iter().try_for_each(|dir| {
        fs::set_permissions(dir, Permissions::from_mode(0o755)).doing("set the mode of", dir)
    })
}

/// Copy a release, or an index and what it names, into a directory that is itself a mirror
///
/// Everything is checked, and only what the directory lacks is fetched. Of an index, every release
/// is copied for every platform, unless a pin, --channel or --version picks one. Prints the path of
/// the manifest or the index. Nothing is installed.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  \
    hrx download https://example.com/portable.index --key release.pub --out usb")]
pub struct DownloadArgs {
    #[command(flatten)]
    wanted: Wanted,
    /// The directory to write into
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
}

pub fn download(args: DownloadArgs, context: &Context) -> Outcome {
    for request in args.wanted.requests(context)? {
        terminal::path(&request.download(&args.out)?);
    }
    Ok(ExitCode::SUCCESS)
}
