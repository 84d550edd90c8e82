//! `hrx path`, `hrx list` and `hrx info`. None of them installs anything.

use std::path::Path;
use std::process::ExitCode;

use hrx::internal::Store;
use hrx::internal::terminal::{self, Outcome};
use hrx::internal::text::Size;
use hrx::manifest::Manifest;
use hrx::{Bundle, Settings};
use serde_json::json;

use crate::Context;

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

pub fn path(context: &Context) -> Outcome {
    terminal::path(context.request(None)?.open()?.path());
    Ok(ExitCode::SUCCESS)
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
                Ok(bundle) => rows.extend(bundle.map(|bundle| {
                    let (path, system) = (bundle.files(), bundle.is_system());
                    let size = size_on_disk(&path, &bundle.manifest);
                    (bundle.manifest.name, bundle.manifest.version, digest, size, system, path)
                })),
                Err(error) => terminal::warn(error),
            }
        }
    }
    rows.sort();
    if args.json {
        let bundles = rows.iter().map(|(name, version, digest, size, system, path)| {
            json!({
                "name": name, "version": version, "sha256": digest, "size": size, "path": path.to_string_lossy(),
                "system": system, "default": default == Some(*digest),
            })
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
    let width =
        rows.iter().map(|(name, version, ..)| format!("{name} {version}").len()).max().unwrap_or(0);
    for (name, version, digest, size, system, _) in rows {
        let marks = [(default == Some(digest), "  (last prepared)"), (system, "  (system store)")];
        let marks: String =
            marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect();
        terminal::out(format_args!(
            "{:width$}  {digest:.12}  {:>10}{marks}",
            format!("{name} {version}"),
            Size(size)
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
    if args.json {
        terminal::json(&json!({
            "format": 1,
            "name": manifest.name, "version": manifest.version, "platform": manifest.platform,
            "sha256": bundle.digest(), "path": bundle.path().to_string_lossy(), "verified": bundle.is_verified(),
            "size": size, "entries": manifest.entries.len(), "targets": manifest.targets,
            "libraries": bundle.libraries(), "host": host, "notes": notes,
        }));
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
        row("contents", format!("{} entries, {}", manifest.entries.len(), Size(size)));
    }
    row("path", bundle.path().display().to_string());
    row("targets", manifest.targets.join(", "));
    for library in bundle.libraries() {
        let words: Vec<&str> =
            [&library.role, &library.abi].into_iter().filter_map(Option::as_deref).collect();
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
