//! `hrx verify`.

use std::path::Path;

use hrx::{Bundle, Digest, Request, Settings};
use hrx_install::bundle::BundleExt;
use hrx_install::store::Store;
use hrx_install::text::Size;
use hrx_tools::terminal::{self, NOTHING_CHECKED, Outcome};
use serde_json::{Value, json};

use crate::child::{self, Failure};
use crate::{Context, inspect};

/// Hash every file of the bundle against its manifest
///
/// Exits 1 if a file is changed, missing or extra, and 3 if the bundle is an unverified local build.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hrx verify --load\n  hrx verify --all")]
pub struct Args {
    /// Check every bundle in the cache and the system store
    #[arg(long)]
    all: bool,
    /// Also load every library, in order, in a child process, and report each that fails
    #[arg(long)]
    load: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// Each bundle in each store, but for the one whose files are at `except`, with its title, once all its files have been hashed.
pub fn open_all(settings: &Settings, except: Option<&Path>) -> Vec<(String, hrx::Result<Bundle>)> {
    let mut all = Vec::new();
    for store in Store::all(settings) {
        if let Err(error) = store.readable() {
            all.push((store.root().display().to_string(), Err(error)));
        }
        let open = |digest: Digest| match store.get(digest) {
            Ok(Some(installed)) if Some(&*installed.files()) == except => None,
            Ok(Some(installed)) => Some((
                format!("{} ({digest:.12})", installed.manifest.title()),
                hrx_install::bundle::verify(installed),
            )),
            Ok(None) => None,
            Err(error) => Some((format!("the bundle {digest:.12}"), Err(error))),
        };
        all.extend(store.digests().into_iter().filter_map(open));
    }
    all
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let settings = Settings::from_env();
    if !args.all {
        let open = |request: Request| request.settings(settings?.always_hash()).open();
        let (report, status) = check(&args, None, context.request(None).and_then(open));
        if args.json {
            terminal::json(&report);
        }
        return Ok(status.into());
    }
    let all = open_all(&settings?, None);
    let (reports, statuses): (Vec<Value>, Vec<u8>) =
        all.into_iter().map(|(title, bundle)| check(&args, Some(title), bundle)).unzip();
    let status = statuses.into_iter().max().unwrap_or(NOTHING_CHECKED);
    if args.json {
        terminal::json(&json!({ "format": 1, "verified": status == 0, "bundles": reports }));
    } else if reports.is_empty() {
        terminal::note("No bundle is installed, so nothing was checked.");
    }
    Ok(status.into())
}

/// Prints what there is to say of one bundle, and gives its JSON and its exit status.
fn check(args: &Args, title: Option<String>, opened: hrx::Result<Bundle>) -> (Value, u8) {
    let fail = |failures: Vec<Failure>| {
        let prefix = title.as_ref().map(|title| format!("{title}: ")).unwrap_or_default();
        let errors: Vec<String> =
            failures.iter().map(|failure| format!("{prefix}{failure}")).collect();
        errors.iter().for_each(terminal::error);
        (json!({ "format": 1, "verified": false, "error": errors[0], "errors": errors }), 1)
    };
    let bundle = match opened {
        Ok(bundle) => bundle,
        Err(error) => return fail(vec![error.into()]),
    };
    let trial = if args.load { child::try_bundle(&bundle, false) } else { child::Trial::default() };
    let manifest = bundle.manifest();
    let files = manifest.entries.iter().filter(|entry| entry.digest().is_some()).count();
    let left_out =
        bundle.libraries().iter().filter(|library| args.load && !library.is_loaded_with_bundle());
    if !args.json {
        if bundle.in_store().is_some() {
            let size = Size(inspect::size_on_disk(bundle.path(), manifest));
            terminal::out(format_args!(
                "{}: {files} files ({size}) match the manifest",
                manifest.title()
            ));
        }
        trial
            .loaded
            .iter()
            .for_each(|path| terminal::out(format_args!("loaded {}", path.display())));
        for library in left_out.clone() {
            let why =
                if library.plugin { "it is a plugin" } else { "it is loaded only on request" };
            terminal::out(format_args!("not tried: {}, since {why}", library.path));
        }
    }
    if !trial.failures.is_empty() {
        return fail(trial.failures);
    }
    inspect::unverified_notices(&bundle).for_each(terminal::warn);
    let report = json!({
        "format": 1,
        "verified": bundle.is_verified(),
        "name": bundle.name(),
        "version": bundle.version(),
        "sha256": bundle.digest(),
        "files": files,
        "loaded": trial.loaded.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        "not_tried": left_out.map(|library| &library.path).collect::<Vec<_>>(),
    });
    (report, if bundle.is_verified() { 0 } else { NOTHING_CHECKED })
}
