//! `hrx remove`.

use std::process::ExitCode;

use hrx::Settings;
use hrx_install::store::Store;
use hrx_install::store::gc::Removal;
use hrx_tools::terminal::{self, Outcome};

use crate::context::matching;

/// Remove an installed bundle, whole or damaged
///
/// A bundle that a running program has open is not removed. Pins are left as they are.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx remove portable@1.0.0")]
pub struct Args {
    /// The bundle's NAME, NAME@VERSION or digest (8 digits or more)
    #[arg(value_name = "BUNDLE")]
    name: String,
    /// Remove every version that the name matches
    #[arg(long)]
    all: bool,
    /// Remove it from the system store, and not from the cache
    #[arg(long)]
    system: bool,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "no bundle in {store} is called {name}\nhint: `hrx list` shows what is installed and where; --system is for the system store only"
    )]
    Absent { name: String, store: String },
    #[error("{name} matches several bundles: {}\nhint: name one as NAME@VERSION or by its digest, or pass --all", found.join(", "))]
    Several { name: String, found: Vec<String> },
    #[error("{0} is in use by a running program\nhint: end that program, and try again")]
    InUse(String),
}

pub fn run(args: Args) -> Outcome {
    let mut settings = Settings::from_env()?;
    if args.system {
        settings = settings.clone().with_cache_dir(settings.system_dir());
    }
    let (store, name) = (Store::cache(&settings), args.name.trim().to_owned());
    store.readable()?;
    let describe = |digest| match store.get(digest) {
        Ok(Some(bundle)) => format!("{} ({digest:.12})", bundle.manifest.title()),
        _ => format!("a damaged bundle ({digest:.12})"),
    };
    let found: Vec<_> =
        matching(&store, &name).into_iter().map(|digest| (digest, describe(digest))).collect();
    if found.is_empty() {
        return Err(Refusal::Absent { name, store: store.root().display().to_string() }.into());
    } else if found.len() > 1 && !args.all {
        return Err(Refusal::Several {
            name,
            found: found.into_iter().map(|(_, title)| title).collect(),
        }
        .into());
    }
    for (digest, title) in found {
        let Removal::Removed(pins) = store.remove(digest)? else {
            return Err(Refusal::InUse(title).into());
        };
        terminal::note(format_args!("Removed {title}"));
        for pin in pins {
            terminal::warn(format_args!(
                "{} still pins it, so `hrx prepare` there installs it again",
                pin.display()
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}
