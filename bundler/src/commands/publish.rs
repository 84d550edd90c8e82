//! `hrx-bundle publish`, `withdraw` and `keys`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use hrx_install::PublicKey;
use hrx_install::index::check_reason;
use hrx_install::manifest::{Version, check_name};
use hrx_tools::terminal::{self, Outcome};

use crate::publish::{self, Publisher, Site};
use crate::release::Release;
use crate::release::keys::Signer;

#[derive(clap::Args)]
struct Signing {
    /// The secret key that signs the index; its password comes from a prompt or HRX_KEY_PASSWORD
    #[arg(long, value_name = "FILE")]
    secret: PathBuf,
    /// Refuse a key list that this root key has not signed, in case others can write the site
    #[arg(long, value_name = "FILE-OR-KEY")]
    root_key: Option<String>,
}

impl Signing {
    fn publisher(&self, name: &str, site: &OsString) -> crate::Result<Publisher> {
        let root = self.root_key.as_deref().map(PublicKey::from_text_or_file).transpose()?;
        Publisher::new(Site::open(site, name)?, Signer::open(&self.secret)?, root.as_ref())
    }
}

/// Add a release to a directory or an OCI registry, sign the index there, and print its location
///
/// A published version is never replaced by other bytes. Publishing the same release again is
/// harmless, and is how it is put on another channel or an index that expires is renewed.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hrx-bundle publish dist --to site --secret release.key\n  \
    hrx-bundle publish dist --to oci://registry.example.com/gpu/portable --secret release.key --channel beta")]
pub struct PublishArgs {
    /// The manifest that `pack` wrote, or a directory that holds one release
    manifest: PathBuf,
    /// A directory that a static host serves, or oci://HOST/REPO
    #[arg(long, value_name = "SITE")]
    to: OsString,
    #[command(flatten)]
    signing: Signing,
    /// The channel to move to it; may be repeated [default: stable, or none for a pre-release]
    #[arg(long, value_name = "NAME", value_parser = name)]
    channel: Vec<String>,
    /// Also publish a delta from this earlier release, by its path or URL; may be repeated
    #[arg(long, value_name = "MANIFEST")]
    delta_from: Vec<PathBuf>,
    /// Have the index expire this many days after each signing; 0 ends that
    #[arg(long, value_name = "DAYS")]
    expires: Option<u32>,
}

/// Mark a published version as withdrawn, and move its channels back
///
/// Its files stay, so that pins keep working. `hrx update`, `prepare` and `doctor` show the reason.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  \
    hrx-bundle withdraw portable@1.0.1 --from site --reason 'miscompiles loops' --secret release.key")]
pub struct WithdrawArgs {
    /// The bundle and its version
    #[arg(value_name = "NAME@VERSION", value_parser = release)]
    release: (String, Version),
    /// The directory or oci://HOST/REPO that it was published to
    #[arg(long, value_name = "SITE")]
    from: OsString,
    /// One line for its users to read
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: String,
    #[command(flatten)]
    signing: Signing,
}

/// Add and revoke the release keys that a root key vouches for, and print the list
///
/// Clients that trust the root key follow the list by themselves. After the index's key has been
/// revoked they refuse that index, until a valid key publishes or withdraws something.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  \
    hrx-bundle keys portable --in site --root root.key --add new.pub --revoke old.pub")]
pub struct KeysArgs {
    /// The bundle's name
    #[arg(value_parser = name)]
    name: String,
    /// The directory or oci://HOST/REPO that it is published to
    #[arg(long = "in", value_name = "SITE")]
    site: OsString,
    /// The root's secret key, which otherwise stays offline
    #[arg(long, value_name = "FILE")]
    root: PathBuf,
    /// A release key to vouch for; may be repeated
    #[arg(long, value_name = "FILE-OR-KEY")]
    add: Vec<String>,
    /// A release key to revoke for good, which may be given by its id; may be repeated
    #[arg(long, value_name = "FILE-OR-KEY")]
    revoke: Vec<String>,
}

fn name(text: &str) -> Result<String, String> {
    check_name("the name", text.trim()).map_err(|fault| fault.to_string())?;
    Ok(text.trim().to_owned())
}

fn release(text: &str) -> Result<(String, Version), String> {
    let (bundle, version) = text.split_once('@').ok_or("expected NAME@VERSION")?;
    Ok((name(bundle)?, Version::parse(version.trim()).map_err(|error| error.to_string())?))
}

fn reason(text: &str) -> Result<String, String> {
    check_reason(text.trim()).map(|()| text.trim().to_owned())
}

pub fn publish(args: PublishArgs) -> Outcome {
    let release = Release::open(&args.manifest)?;
    let bases = args
        .delta_from
        .iter()
        .map(|base| Release::open(base))
        .collect::<crate::Result<Vec<_>>>()?;
    let publisher = args.signing.publisher(&release.manifest.name, &args.to)?;
    publisher.publish(&release, &args.channel, &bases, args.expires)?;
    terminal::out(publisher.site.index_location());
    Ok(ExitCode::SUCCESS)
}

pub fn withdraw(args: WithdrawArgs) -> Outcome {
    let (name, version) = &args.release;
    args.signing.publisher(name, &args.from)?.withdraw(version, &args.reason)?;
    Ok(ExitCode::SUCCESS)
}

pub fn keys(args: KeysArgs) -> Outcome {
    let add = args
        .add
        .iter()
        .map(|key| PublicKey::from_text_or_file(key))
        .collect::<Result<Vec<_>, _>>()?;
    let list = publish::change_keys(
        &Site::open(&args.site, &args.name)?,
        &Signer::open(&args.root)?,
        &add,
        &args.revoke,
    )?;
    for (state, keys) in [
        ("root", std::slice::from_ref(&list.root)),
        ("valid", &list.valid),
        ("revoked", &list.revoked),
    ] {
        keys.iter().for_each(|key| terminal::out(format_args!("{state:8} {}  {key}", key.id())));
    }
    Ok(ExitCode::SUCCESS)
}
