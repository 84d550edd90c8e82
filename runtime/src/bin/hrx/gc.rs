//! `hrx gc`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use hrx::Settings;
use hrx_install::store::Store;
use hrx_install::text::Size;
use hrx_tools::terminal::{self, Outcome};
use serde_json::json;

use crate::Context;

/// Free the cache of bundles and kernels that are no longer used
///
/// A bundle is kept while a program has it loaded, while a hrx.toml that was used with this cache
/// pins it, while it is the one last prepared, and for DAYS after its last use.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx gc 7 --dry-run")]
pub struct Args {
    /// Keep what was used within this many days
    #[arg(default_value_t = 30)]
    days: u32,
    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    // A pin in this directory counts, even if nothing has used it yet.
    if let Err(error) = context.pin() {
        terminal::warn(error);
    }
    let lately = Duration::from_secs(u64::from(args.days) * 24 * 3600);
    let cache = Store::cache(&Settings::from_env()?);
    cache.readable()?;
    let done =
        cache.collect(lately, &[(hrx_exec::KERNEL_FOLDER, "a compiled kernel")], args.dry_run);
    let freed: u64 = done.removed.iter().map(|removed| removed.bytes).sum();
    if args.json {
        let removed = done.removed.iter().map(|gone| json!({ "what": gone.what, "path": gone.path.to_string_lossy(), "bytes": gone.bytes }));
        let removed: Vec<_> = removed.collect();
        terminal::json(
            &json!({ "format": 1, "dry_run": args.dry_run, "freed": freed, "removed": removed, "kept": done.kept }),
        );
    } else {
        let (remove, free) =
            if args.dry_run { ("would remove", "would free") } else { ("removed", "freed") };
        for kept in &done.kept {
            terminal::out(format_args!(
                "kept {} ({:.12}): {}",
                kept.what, kept.digest, kept.reason
            ));
        }
        let mut kinds = BTreeMap::<&str, (usize, u64)>::new();
        for removed in &done.removed {
            let (count, bytes) = kinds.entry(&removed.what).or_default();
            (*count, *bytes) = (*count + 1, *bytes + removed.bytes);
        }
        for (what, (count, bytes)) in kinds {
            let times = if count > 1 { format!(" ({count} of them)") } else { String::new() };
            terminal::out(format_args!("{remove} {what}{times}: {}", Size(bytes)));
        }
        terminal::out(format_args!("{free} {}", Size(freed)));
    }
    done.failures.iter().for_each(terminal::error);
    Ok(if done.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
