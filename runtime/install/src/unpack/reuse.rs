//! Takes unchanged files and parts of files from installed bundles, so that their frames need not
//! be fetched.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::compare::slice;
use super::plan::Plan;
use super::tree::Tree;
use crate::Digest;
use crate::digest::hash_file;
use crate::error::{IoContext, Result};
use crate::fetch::ranges;
use crate::manifest::{Entry, Manifest, layout};

/// The most copies of one file or frame that are tried.
const TRIES: usize = 4;

/// Where a frame's contents come from.
#[derive(Clone)]
pub(crate) enum Supply {
    /// The frame itself.
    Archive,
    /// Its files have been copied whole.
    Copied,
    /// It holds only a part of a file that has changed elsewhere.
    Donor(Part),
}

/// A place in an installed file, and the digest that the whole file should have.
#[derive(Clone)]
pub(crate) struct Part {
    path: PathBuf,
    offset: u64,
    file_digest: Digest,
}

/// What installed bundles have of a manifest's files and frames, by their digests.
#[derive(Default)]
pub(crate) struct Donors {
    files: HashMap<Digest, Vec<PathBuf>>,
    frames: HashMap<Digest, Vec<Part>>,
}

impl Donors {
    /// Looks for what `wanted` holds among `installed`: each bundle's directory and manifest.
    pub(crate) fn find(
        wanted: &Manifest,
        installed: impl Iterator<Item = (PathBuf, Manifest)>,
    ) -> Self {
        let mut donors = Self {
            files: wanted
                .entries
                .iter()
                .filter_map(|entry| Some((entry.digest()?, Vec::new())))
                .collect(),
            frames: wanted.archive.frames.iter().map(|frame| (frame.sha256, Vec::new())).collect(),
        };
        for (root, manifest) in installed {
            for entry in &manifest.entries {
                let paths = entry.digest().and_then(|digest| donors.files.get_mut(&digest));
                if let Some(paths) = paths.filter(|paths| paths.len() < TRIES) {
                    paths.push(root.join(&entry.path));
                }
            }
            let plan = Plan::new(&manifest);
            for (index, frame) in manifest.archive.frames.iter().enumerate() {
                if let Some(parts) =
                    donors.frames.get_mut(&frame.sha256).filter(|parts| parts.len() < TRIES)
                    && let Some((at, part)) = plan.lone_part(index)
                    && let Some(file_digest) = manifest.entries[at].digest()
                {
                    let path = root.join(&manifest.entries[at].path);
                    parts.push(Part { path, offset: part.start, file_digest });
                }
            }
        }
        donors.files.retain(|_, paths| !paths.is_empty());
        donors.frames.retain(|_, parts| !parts.is_empty());
        donors
    }
}

impl Part {
    /// Puts into `tar` the frame `index`, whose file contents are this part.
    pub(super) fn read_frame(
        &self,
        plan: &Plan<'_>,
        index: usize,
        tar: &mut Vec<u8>,
    ) -> Result<()> {
        let frame = &plan.frames[index];
        let at = plan.entries_in(frame).start;
        let (span, header) = (&plan.spans[at], layout::header(&plan.manifest.entries[at]));
        tar.clear();
        tar.extend(slice(&header, &(span.start..span.data.start), frame));
        let data = tar.len()..(span.data.end.clamp(frame.start, frame.end) - frame.start) as usize;
        tar.resize((frame.end - frame.start) as usize, 0);
        let file = File::open(&self.path).doing("read", &self.path)?;
        file.read_exact_at(&mut tar[data], self.offset).doing("read", &self.path)
    }
}

/// Copies the files that `donors` can give into `tree`, and says where each frame comes from.
pub(crate) fn reuse(plan: &Plan<'_>, donors: &Donors, tree: &Tree) -> Result<Vec<Supply>> {
    let mut supplies = vec![Supply::Archive; plan.frames.len()];
    if donors.files.is_empty() && donors.frames.is_empty()
        || plan.manifest.archive.tar_size != plan.entries_end() + layout::ENDING
    {
        return Ok(supplies);
    }
    let fetched = fetched_anyway(plan, donors);
    let mut is_whole: HashMap<&PathBuf, bool> = HashMap::new();
    // Frames that share an entry are copied together or not at all.
    let mut first = 0;
    for (last, frame) in plan.frames.iter().enumerate() {
        let entries = plan.entries_in(&(plan.frames[first].start..frame.end));
        if plan.spans[entries.clone()].last().is_some_and(|span| span.end > frame.end) {
            continue;
        }
        if !fetched[first..=last].contains(&false) {
            // Copying first would only delay the download that brings them too.
        } else if copy_all(&plan.manifest.entries[entries], donors, tree)? {
            supplies[first..=last].fill(Supply::Copied);
        } else {
            for index in (first..=last).filter(|index| plan.lone_part(*index).is_some()) {
                // A part has no digest of its own, so the file that gives it must be whole.
                let parts = donors.frames.get(&plan.manifest.archive.frames[index].sha256);
                let part = parts.into_iter().flatten().find(|part| {
                    let check =
                        || hash_file(&part.path).is_ok_and(|digest| digest == part.file_digest);
                    *is_whole.entry(&part.path).or_insert_with(check)
                });
                supplies[index] = part.cloned().map_or(Supply::Archive, Supply::Donor);
            }
        }
        first = last + 1;
    }
    Ok(supplies)
}

/// Says of each frame whether it will be fetched even if the donors are whole: they lack it, or it
/// lies in a gap that is too small to be worth another request.
fn fetched_anyway(plan: &Plan<'_>, donors: &Donors) -> Vec<bool> {
    let (mut starts, mut lacking, mut at) = (Vec::new(), Vec::new(), 0);
    for (span, frame) in plan.frames.iter().zip(&plan.manifest.archive.frames) {
        let mut files =
            plan.manifest.entries[plan.entries_in(span)].iter().filter_map(Entry::digest);
        if !donors.frames.contains_key(&frame.sha256)
            && !files.all(|file| donors.files.contains_key(&file))
        {
            lacking.push(at..at + frame.size);
        }
        starts.push(at);
        at += frame.size;
    }
    let runs = ranges::join(&lacking);
    let is_fetched = |start: &u64| {
        runs.get(runs.partition_point(|run| run.end <= *start))
            .is_some_and(|run| run.contains(start))
    };
    starts.iter().map(is_fetched).collect()
}

/// Copies every file among `entries`, or none.
fn copy_all(entries: &[Entry], donors: &Donors, tree: &Tree) -> Result<bool> {
    let files = entries.iter().filter_map(|entry| Some((entry, entry.digest()?)));
    let Some(sources) = files
        .map(|(entry, digest)| Some((entry, donors.files.get(&digest)?)))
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
