//! Takes unchanged files from installed bundles, so that their frames need not be fetched.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

use super::Plan;
use super::tree::Tree;
use crate::Digest;
use crate::error::{IoContext, Result};
use crate::manifest::{Entry, layout};

/// Files that should have each digest.
pub(crate) type Donors = HashMap<Digest, Vec<PathBuf>>;

/// Copies what `donors` can give into `tree`, and says of each frame whether it is still wanted.
pub(crate) fn reuse(plan: &Plan<'_>, donors: &Donors, tree: &Tree) -> Result<Vec<bool>> {
    let mut wanted = vec![true; plan.frames.len()];
    if donors.is_empty() || plan.manifest.archive.tar_size != plan.entries_end() + layout::ENDING {
        return Ok(wanted);
    }
    // Frames that share an entry stand or fall together.
    let mut first = 0;
    for (last, frame) in plan.frames.iter().enumerate() {
        let entries = plan.entries_in(&(plan.frames[first].start..frame.end));
        if plan.spans[entries.clone()].last().is_some_and(|span| span.end > frame.end) {
            continue;
        }
        if copy_all(&plan.manifest.entries[entries], donors, tree)? {
            wanted[first..=last].fill(false);
        }
        first = last + 1;
    }
    Ok(wanted)
}

/// Copies every file among `entries`, or none.
fn copy_all(entries: &[Entry], donors: &Donors, tree: &Tree) -> Result<bool> {
    let files = entries.iter().filter_map(|entry| Some((entry, entry.digest()?)));
    let Some(sources) = files
        .map(|(entry, digest)| Some((entry, donors.get(&digest)?)))
        .collect::<Option<Vec<_>>>()
    else {
        return Ok(false);
    };
    for (done, (entry, paths)) in sources.iter().enumerate() {
        if !copy(entry, paths, tree)? {
            sources[..done].iter().try_for_each(|(entry, _)| discard(entry, tree))?;
            return Ok(false);
        }
    }
    Ok(true)
}

/// Copies the first of `paths` that has the digest of `entry`. Nothing is taken on its record.
fn copy(entry: &Entry, paths: &[PathBuf], tree: &Tree) -> Result<bool> {
    let fits = |path: &&PathBuf| {
        fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.len() == entry.size())
    };
    for donor in paths.iter().filter(fits).filter_map(|path| File::open(path).ok()) {
        let mut file = tree.create(entry)?;
        if file.fill(donor.take(entry.size()))?.is_ok() && Some(file.finish()?) == entry.digest() {
            return Ok(true);
        }
        discard(entry, tree)?;
    }
    Ok(false)
}

fn discard(entry: &Entry, tree: &Tree) -> Result<()> {
    let path = tree.root().join(&entry.path);
    fs::remove_file(&path).doing("remove", &path)
}
