//! `hrx trust`.

use std::process::ExitCode;

use hrx::{Pin, PublicKey, Settings};
use hrx_install::manifest::check_name;
use hrx_install::pin::PinExt;
use hrx_install::store::Store;
use hrx_install::text;
use hrx_install::trust::{TrustStore, TrustedKey};
use hrx_tools::terminal::{self, Outcome};
use serde_json::json;

use crate::Context;

/// Choose the keys whose signatures `prepare` accepts
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  hrx trust add release.pub --name portable")]
pub enum Command {
    /// Trust one or more minisign public keys
    #[command(after_help = "Example:\n  hrx trust add old.pub new.pub --name portable")]
    Add {
        /// A key's file, or the key itself
        #[arg(value_name = "FILE-OR-KEY", required = true)]
        keys: Vec<String>,
        /// Trust the keys only for bundles of this name; add them again for another name
        #[arg(long, value_parser = bundle_name)]
        name: Option<String>,
    },
    /// List the trusted keys
    #[command(after_help = "Example:\n  hrx trust list")]
    List {
        /// Print the list as JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop trusting a key. Bundles that are installed stay installed
    #[command(after_help = "Example:\n  hrx trust remove E7620F1842B4E81F")]
    Remove {
        /// The key's id, its file, or the key itself
        #[arg(value_name = "ID | FILE-OR-KEY")]
        key: String,
        /// Remove only the trust for bundles of this name
        #[arg(long, value_parser = bundle_name)]
        name: Option<String>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("{key} is not trusted{}\nhint: `hrx trust list` shows the keys and their ids", name.as_ref().map(|name| format!(" for {name} alone")).unwrap_or_default())]
struct NotTrusted {
    key: String,
    name: Option<String>,
}

fn bundle_name(name: &str) -> Result<String, hrx::ManifestFault> {
    check_name("the name", name.trim()).map(|()| name.trim().to_owned())
}

fn scope(trusted: &TrustedKey) -> String {
    trusted
        .name
        .as_ref()
        .map_or_else(|| "any bundle".into(), |name| format!("bundles named {name}"))
}

/// Warns of each known pin that holds the key `id`, since that key goes on vouching there.
fn warn_of_pins(id: &str, context: &Context) -> hrx::Result<()> {
    let known =
        Store::cache(&Settings::from_env()?).pinned(false).into_iter().map(|(_, path)| path);
    let paths: std::collections::BTreeSet<_> =
        known.chain(context.pin_path().map(Into::into)).collect();
    for (path, pin) in paths.iter().filter_map(|path| Some((path, Pin::read(path).ok()?))) {
        if pin.bundles().iter().filter_map(|pinned| pinned.key.as_ref()).any(|key| key.id() == id) {
            terminal::warn(format_args!(
                "the pin {} still holds key {id}, so that key vouches for updates there\nhint: pin another with `hrx update --key KEY`, or remove its `key` line",
                path.display()
            ));
        }
    }
    Ok(())
}

pub fn run(command: Command, context: &Context) -> Outcome {
    let store = TrustStore::new(&Settings::from_env()?, &terminal::reporter());
    match command {
        Command::Add { keys, name } => {
            let keys: Vec<PublicKey> = keys
                .iter()
                .map(|key| PublicKey::from_text_or_file(key))
                .collect::<Result<_, _>>()?;
            for trusted in keys.into_iter().map(|key| TrustedKey { key, name: name.clone() }) {
                store.add(trusted.clone())?;
                terminal::note(format_args!(
                    "Trusting key {} for {}",
                    trusted.key.id(),
                    scope(&trusted)
                ));
            }
        }
        Command::List { json: true } => {
            let keys = store.keys()?.into_iter().map(|trusted| json!({ "id": trusted.key.id(), "key": trusted.key, "name": trusted.name }));
            terminal::json(&json!({ "format": 1, "keys": keys.collect::<Vec<_>>() }));
        }
        Command::List { json: false } => {
            let keys = store.keys()?;
            if keys.is_empty() {
                terminal::note("No key is trusted. Add one with `hrx trust add KEY`.");
            }
            keys.iter().for_each(|trusted| {
                terminal::out(format_args!(
                    "{}  {}  {}",
                    trusted.key.id(),
                    trusted.key,
                    scope(trusted)
                ))
            });
        }
        Command::Remove { key, name } => {
            // minisign drops an id's leading zeros.
            let id = match u64::from_str_radix(text::trim(&key), 16) {
                Ok(id) => format!("{id:016X}"),
                Err(_) => PublicKey::from_text_or_file(&key)?.id(),
            };
            let matches = |trusted: &TrustedKey| {
                trusted.key.id() == id && (name.is_none() || trusted.name == name)
            };
            warn_of_pins(&id, context)?;
            if !store.keys()?.iter().any(matches) {
                return Err(NotTrusted { key: format!("key {id}"), name }.into());
            }
            store.remove(matches)?;
            terminal::note(format_args!("No longer trusting key {id}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}
