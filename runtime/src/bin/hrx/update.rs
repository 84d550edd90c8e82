//! `hrx update`.

use std::path::Path;
use std::process::ExitCode;

use hrx::{Pin, PublicKey, Request, Settings};
use hrx_install::bundle::BundleExt;
use hrx_install::pin::file::PIN_FILE;
use hrx_install::pin::{PinExt, Pinned};
use hrx_install::prepare::{Offer, RequestExt};
use hrx_install::store::Store;
use hrx_tools::terminal::{self, Outcome};
use serde_json::{Value, json};

use crate::{Context, pins};

/// The exit status of `--check` when there is news, as with `dnf check-update`.
const NEWS: u8 = 100;

/// Move each bundle in hrx.toml to the version that its channel is at, and install that
///
/// A pin moves to a lower version only if the pinned one was withdrawn. Exits 1 if any bundle could
/// not be updated; the others are updated all the same.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hrx update\n  hrx update portable --check")]
pub struct Args {
    /// Update only this bundle
    name: Option<String>,
    /// Write nothing; exit 0 if everything is up to date, and 100 if there is news
    #[arg(long)]
    check: bool,
    /// Trust this key in place of the pinned one, and pin it
    #[arg(long, value_name = "FILE-OR-KEY")]
    key: Option<String>,
    /// Follow a channel that is at a lower version than the pinned one
    #[arg(long)]
    allow_downgrade: bool,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "there is no {PIN_FILE} here or above\nhint: pin a bundle with `hrx prepare INDEX --key KEY --save`"
    )]
    NoPin,
    #[error(
        "{name} is pinned by its manifest, and no index lies beside that: {cause}\nhint: move it with `hrx prepare MANIFEST --save`, or ask its publisher to use `hrx-bundle publish`"
    )]
    NoIndex { name: String, cause: String },
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let path = context.pin_path().ok_or(Refusal::NoPin)?;
    let pin = Pin::read(path)?;
    let pin = args.name.as_ref().map_or(Ok(pin.clone()), |name| pin.bundle(name.trim()))?;
    if pin.bundles().is_empty() {
        terminal::note(format_args!("{} pins no bundle yet.", path.display()));
    }
    let (mut reports, mut failed) = (Vec::new(), false);
    for old in pin.bundles() {
        match update(&args, path, &pin, old) {
            Ok(report) => reports.push(report),
            Err(error) => {
                reports.push(
                    json!({ "name": old.name, "from": old.version, "error": error.to_string() }),
                );
                terminal::error(error);
                failed = true;
            }
        }
    }
    let news = reports.iter().any(|report| report["changed"] == true);
    if args.json {
        terminal::json(&json!({ "format": 1, "news": news, "bundles": reports }));
    }
    Ok(match (failed, args.check && news) {
        (true, _) => ExitCode::FAILURE,
        (_, true) => NEWS.into(),
        _ => ExitCode::SUCCESS,
    })
}

fn update(
    args: &Args,
    path: &Path,
    pin: &Pin,
    old: &Pinned,
) -> Result<Value, Box<dyn std::error::Error>> {
    let key = args.key.clone().or_else(|| hrx_install::settings::variable("HRX_BUNDLE_KEY"));
    let key = key.as_deref().map(PublicKey::from_text_or_file).transpose()?;
    let request = |pinned: &Pinned| {
        let request = Request::pinned(&pin.only(pinned)).on_event(terminal::listener());
        match &key {
            Some(key) => request.key(key.clone()),
            None => request,
        }
    };
    let offer = request(old).allow_downgrade(args.allow_downgrade).offer(!args.check);
    let Offer { pinned: new, withdrawn, older } = match offer {
        Err(error @ hrx::Error::NotFound { .. }) if old.channel.is_none() => {
            let name = old.name.clone().unwrap_or_else(|| "the bundle".into());
            return Err(Refusal::NoIndex { name, cause: error.message() }.into());
        }
        offer => offer?,
    };
    let text = |value: &Option<String>| value.clone().unwrap_or_else(|| "?".into());
    let (name, channel, from, to) =
        (text(&new.name), text(&new.channel), text(&old.version), text(&new.version));
    let changed = new.digests != old.digests;
    if !args.check {
        // The pin moves only once this machine has what it will name.
        if changed && new.digest().is_some() {
            let bundle = request(&new).prepare()?;
            Store::cache(&Settings::from_env()?)
                .set_default_bundle(bundle.digest(), bundle.manifest());
        }
        if new != *old {
            pins::save(path, &new)?;
        }
    }
    if let Some(reason) = &withdrawn {
        terminal::warn(format_args!("{name} {from} was withdrawn by its publisher: {reason}"));
    }
    let dropped: Vec<&str> = old
        .digests
        .keys()
        .filter(|platform| !new.digests.contains_key(*platform))
        .map(String::as_str)
        .collect();
    if !dropped.is_empty() {
        terminal::warn(format_args!("{name} {to} is not published for {}", dropped.join(", ")));
    }
    if !args.json {
        let platforms = Vec::from_iter(new.digests.keys().map(String::as_str)).join(", ");
        terminal::out(match &older {
            Some(older) => format!(
                "{name} stays at {from}, since {channel} is at {older}; --allow-downgrade follows it"
            ),
            None if !changed => format!("{name} {to} is up to date on {channel}"),
            None if from == to => format!("{name} {to} is now published for {platforms}"),
            None => format!("{name} {from} -> {to} ({channel})"),
        });
    }
    Ok(json!({
        "name": name, "channel": channel, "from": old.version, "to": to, "changed": changed,
        "withdrawn": withdrawn, "sha256": new.digests,
    }))
}
