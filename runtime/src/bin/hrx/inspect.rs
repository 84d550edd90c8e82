//! `hrx list`, `hrx info` and `hrx sbom`. None of them installs anything.

use std::path::Path;
use std::process::ExitCode;

use hrx::{Bundle, Settings};
use hrx_install::bundle::BundleExt;
use hrx_install::files::read_limited;
use hrx_install::index::Publishers;
use hrx_install::manifest::Manifest;
use hrx_install::store::{Installed, Store};
use hrx_install::text::Size;
use hrx_tools::terminal::{self, Outcome};
use serde_json::json;

use crate::Context;

const SBOM: &str = "share/hrx/sbom.cdx.json";
const NOT_ON_HARDWARE: &str =
    "the AMD back end has been tested against a simulator, and has not yet run on AMD hardware";

/// List the installed bundles
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx list --json")]
pub struct ListArgs {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

/// Describe the bundle: its identity, libraries and needs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx info --bundle portable")]
pub struct InfoArgs {
    /// Print the description as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} has no bill of materials, because it was packed from a plain directory\nhint: `hrx info` lists its libraries; a bundle that `hrx-bundle build` made has one"
)]
struct NoSbom(String);

pub fn sbom(context: &Context) -> Outcome {
    let bundle = context.request(None)?.open()?;
    match read_limited(&bundle.path().join(SBOM), "a bill of materials", 256 << 20) {
        Err(hrx::Error::NotFound { .. }) => return Err(NoSbom(bundle.manifest().title()).into()),
        bytes => terminal::out(String::from_utf8_lossy(&bytes?).trim_end()),
    }
    Ok(ExitCode::SUCCESS)
}

/// Where an installed bundle came from, and what its publisher has said of it since.
#[derive(Default, serde::Serialize)]
pub struct Standing {
    /// The id of the key that vouched for it. A digest leaves none.
    pub signer: Option<String>,
    pub signer_revoked: bool,
    /// The time of its install, in UTC.
    pub installed: Option<String>,
    pub withdrawn: Option<String>,
}

impl Standing {
    pub fn of(bundle: &Installed, settings: &Settings) -> Self {
        let seen = Publishers::new(settings)
            .of(&bundle.manifest.name)
            .inspect_err(|error| terminal::warn(error));
        let (seen, signer) = (seen.unwrap_or_default(), bundle.signer());
        let time = bundle.installed_at().and_then(|time| jiff::Timestamp::try_from(time).ok());
        Self {
            signer_revoked: signer
                .as_ref()
                .is_some_and(|id| seen.iter().any(|seen| seen.has_revoked(id))),
            signer,
            installed: time.map(|time| format!("{time:.0}")),
            withdrawn: seen
                .iter()
                .find_map(|seen| seen.withdrawal(bundle.digest))
                .map(str::to_owned),
        }
    }

    fn signer(&self) -> String {
        match &self.signer {
            Some(id) if self.signer_revoked => format!("key {id} (revoked)"),
            Some(id) => format!("key {id}"),
            None => "by digest".into(),
        }
    }

    fn add_to(&self, mut object: serde_json::Value) -> serde_json::Value {
        for (key, value) in json!(self).as_object().into_iter().flatten() {
            object[key] = value.clone();
        }
        object
    }
}

/// The size of a bundle's files, which a schema 1 manifest does not give.
pub fn size_on_disk(root: &Path, manifest: &Manifest) -> u64 {
    match manifest.schema {
        1 => manifest
            .entries
            .iter()
            .filter_map(|entry| root.join(&entry.path).metadata().ok())
            .map(|meta| meta.len())
            .sum(),
        _ => manifest.unpacked_size(),
    }
}

pub fn unverified_notices(bundle: &Bundle) -> impl Iterator<Item = String> {
    let overrides = bundle.overrides().iter();
    overrides.map(|local| {
        format!("{} is set, so {} is used unverified", local.variable, local.path.display())
    })
}

pub fn list(args: ListArgs) -> Outcome {
    let settings = Settings::from_env()?;
    let default = Store::all(&settings).find_map(|store| store.default_bundle());
    let mut rows = Vec::new();
    for store in Store::all(&settings) {
        store.readable().unwrap_or_else(terminal::warn);
        for digest in store.digests() {
            match store.get(digest) {
                Ok(bundle) => rows.extend(bundle),
                Err(error) => terminal::warn(error),
            }
        }
    }
    rows.sort_by_key(|bundle| {
        (bundle.manifest.name.clone(), bundle.manifest.version.clone(), bundle.digest)
    });
    let size = |bundle: &Installed| size_on_disk(&bundle.files(), &bundle.manifest);
    if args.json {
        let bundles = rows.iter().map(|bundle| {
            Standing::of(bundle, &settings).add_to(json!({
                "name": bundle.manifest.name, "version": bundle.manifest.version, "sha256": bundle.digest,
                "size": size(bundle), "path": bundle.files().to_string_lossy(),
                "system": bundle.is_system(), "default": default == Some(bundle.digest),
            }))
        });
        terminal::json(&json!({ "format": 1, "bundles": bundles.collect::<Vec<_>>() }));
        return Ok(ExitCode::SUCCESS);
    }
    if rows.is_empty() {
        terminal::note(format_args!(
            "No bundle is installed in {}.",
            settings.cache_dir().display()
        ));
    }
    let width = rows.iter().map(|bundle| bundle.manifest.title().len()).max().unwrap_or(0);
    for bundle in &rows {
        let standing = Standing::of(bundle, &settings);
        let marks = [
            (default == Some(bundle.digest), "  (last prepared)"),
            (bundle.is_system(), "  (system store)"),
            (standing.withdrawn.is_some(), "  (withdrawn)"),
        ];
        let marks: String =
            marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect();
        terminal::out(format_args!(
            "{:width$}  {:.12}  {:>10}  {}  {:20}{marks}",
            bundle.manifest.title(),
            bundle.digest,
            Size(size(bundle)),
            standing.installed.as_deref().unwrap_or("?"),
            standing.signer(),
        ));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn info(args: InfoArgs, context: &Context) -> Outcome {
    let bundle = context.request(None)?.open()?;
    let (manifest, host) = (bundle.manifest(), &bundle.manifest().host);
    let size = size_on_disk(bundle.path(), manifest);
    let is_amd = bundle.abi("device").is_some_and(|abi| abi.starts_with("amdf"));
    let notes: Vec<String> =
        unverified_notices(&bundle).chain(is_amd.then(|| NOT_ON_HARDWARE.into())).collect();
    let settings = Settings::from_env()?;
    let standing =
        bundle.in_store().map(|installed| Standing::of(installed, &settings)).unwrap_or_default();
    if args.json {
        terminal::json(&standing.add_to(json!({
            "format": 1,
            "name": manifest.name, "version": manifest.version, "platform": manifest.platform,
            "sha256": bundle.digest(), "path": bundle.path().to_string_lossy(), "verified": bundle.is_verified(),
            "size": size, "entries": manifest.entries.len(), "targets": manifest.targets,
            "libraries": bundle.libraries(), "host": host, "notes": notes,
        })));
        return Ok(ExitCode::SUCCESS);
    }
    let row = |label: &str, value: String| {
        if !value.is_empty() {
            terminal::out(format_args!("{label:<10}{value}"));
        }
    };
    row("bundle", format!("{} ({})", manifest.title(), manifest.platform));
    if bundle.in_store().is_some() {
        row("sha256", bundle.digest().to_string());
        row("signer", standing.signer());
        row("installed", standing.installed.unwrap_or_default());
        row("withdrawn", standing.withdrawn.unwrap_or_default());
        row("contents", format!("{} entries, {}", manifest.entries.len(), Size(size)));
    }
    row("path", bundle.path().display().to_string());
    row("targets", manifest.targets.join(", "));
    for library in bundle.libraries() {
        let kinds =
            [library.plugin.then_some("plugin"), library.on_request.then_some("on request")];
        let words: Vec<&str> = [library.role.as_deref(), library.abi.as_deref()]
            .into_iter()
            .chain(kinds)
            .flatten()
            .collect();
        let words =
            if words.is_empty() { String::new() } else { format!(" ({})", words.join(", ")) };
        row("library", format!("{}{words}", library.path));
    }
    let floors = [("glibc", &host.glibc), ("GLIBCXX", &host.glibcxx)].into_iter();
    let floors = floors.filter_map(|(name, floor)| Some(format!("{name} {}", floor.as_ref()?)));
    row("needs", floors.chain(host.sonames.iter().cloned()).collect::<Vec<_>>().join(", "));
    notes.into_iter().for_each(|note| row("note", note));
    Ok(ExitCode::SUCCESS)
}
