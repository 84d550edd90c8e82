//! Puts a new stage in place of an earlier one, and of nothing else.

use std::fs;
use std::path::Path;

use hrx_install::error::IoContext;
use hrx_install::manifest::STAGE_DESCRIPTION;

use super::BuildError;
use crate::disk::{files, interrupt};
use crate::evidence::provenance;
use crate::recipe::{CARRIED, LICENSES};

/// Refuses an `out` that holds any file that a build did not put there.
pub fn require_replaceable(out: &Path) -> crate::Result<()> {
    if !out.exists() || fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_none()) {
        return Ok(());
    }
    if !(out.join(STAGE_DESCRIPTION).is_file() && out.join(CARRIED).is_dir()) {
        return Err(BuildError::Occupied { path: out.to_owned() }.into());
    }
    let built = provenance::subjects(out);
    let evidence = [files::parent(Path::new(CARRIED)), Path::new(LICENSES)];
    for entry in walkdir::WalkDir::new(out).sort_by_file_name() {
        let entry = entry.doing("list", out)?;
        let inner = entry.path().strip_prefix(out).unwrap_or(entry.path());
        let ours = built.contains(inner) || evidence.iter().any(|place| inner.starts_with(place));
        if entry.file_type().is_file() && !ours {
            return Err(BuildError::Added { stage: out.to_owned(), file: inner.to_owned() }.into());
        }
    }
    Ok(())
}

/// Has `fill` make a directory beside `out`, and moves it there if that succeeds.
pub fn replace(out: &Path, fill: impl FnOnce(&Path) -> crate::Result<()>) -> crate::Result<()> {
    let swap = files::temporary_dir(files::parent(out), ".partial-")?;
    let new = swap.path().join("new");
    fill(&new)?;
    require_replaceable(out)?;
    let _whole = interrupt::hold();
    if out.exists() {
        fs::rename(out, swap.path().join("old")).doing("replace", out)?;
    }
    Ok(fs::rename(&new, out).doing("create", out)?)
}
