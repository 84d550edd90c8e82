//! Makes up the files that a patch was written against.
//!
//! A three-way merge needs them, and the old version's source may be gone. But each hunk quotes the
//! lines that it expects, so those are put in place of the lines that are most like them. To git,
//! whatever differs between the two is then a change that upstream has made since.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use hrx_install::error::IoContext;

use crate::disk::archive::{self, Destination};
use crate::disk::files;
use crate::recipe::diff::{Diff, FileDiff, Hunk};
use crate::recipe::text::InnerPath;

/// Changes the files under `root` so that `patch` applies to them.
pub fn write(root: &Path, patch: &[u8]) -> crate::Result<()> {
    let destination = Destination::new(root, None)?;
    for FileDiff { old, new, hunks } in Diff::parse(patch).files {
        let exists = |name: &&String| archive::resolve(root, name.as_ref()).is_ok();
        let name = old.iter().chain(&new).find(exists).or(new.as_ref()).or(old.as_ref());
        // git refuses any other path, with its own message.
        let Some(name) = name.and_then(|name| InnerPath::try_from(name.clone()).ok()) else {
            continue;
        };
        let (name, found) = (Path::new(&*name), archive::resolve(root, Path::new(&*name)).ok());
        if name.iter().any(|part| part.eq_ignore_ascii_case(".git"))
            || found.as_ref().is_some_and(|found| *found != root.join(name) || !found.is_file())
        {
            continue;
        }
        let present = match &found {
            Some(path) if new.is_some() => fs::read(path).doing("read", path)?,
            _ => Vec::new(),
        };
        let content = with_hunks(&present, &hunks);
        match found {
            Some(path) if old.is_none() => files::remove(&path)?,
            Some(path) => fs::write(&path, content).doing("write", &path)?,
            None if content.is_empty() => {}
            None => destination.file(name, false, &mut &content[..]).doing("write", name)?,
        }
    }
    Ok(())
}

/// How many lines upstream may have added around a hunk, beyond the hunk's own.
const REACH: usize = 20;

/// The positions of each line of a file, whatever the space around it.
type Places<'a> = HashMap<&'a [u8], Vec<usize>>;

fn with_hunks(file: &[u8], hunks: &[Hunk]) -> Vec<u8> {
    let lines: Vec<_> = file.split_inclusive(|byte| *byte == b'\n').collect();
    let mut places = Places::new();
    for (at, line) in lines.iter().enumerate() {
        places.entry(line.trim_ascii()).or_default().push(at);
    }
    let (mut result, mut done) = (Vec::new(), 0);
    for hunk in hunks {
        let span = locate(hunk, &places, done);
        let start = span.start.clamp(done, lines.len());
        result.extend(lines[done..start].concat());
        if !result.is_empty() && !result.ends_with(b"\n") {
            result.push(b'\n');
        }
        result.extend(hunk.old_lines.concat());
        done = match hunk.old_lines.last() {
            Some(last) if !last.ends_with(b"\n") => lines.len(),
            _ => span.end.clamp(start, lines.len()),
        };
    }
    result.extend(lines[done..].concat());
    result
}

/// The lines, from number `from` on, that a hunk's old lines have most likely become.
fn locate(hunk: &Hunk, places: &Places, from: usize) -> Range<usize> {
    let likes = |line: &[u8]| {
        let all = places.get(line.trim_ascii()).map_or(&[][..], Vec::as_slice);
        &all[all.partition_point(|at| *at < from)..]
    };
    // Each line votes for the starts that would put it on its like, and a rare line counts for
    // more. The new lines win where upstream has taken the patch.
    let mut votes = HashMap::<_, usize>::new();
    for (is_new, lines) in [(false, &hunk.old_lines), (true, &hunk.new_lines)] {
        for (offset, line) in lines.iter().enumerate() {
            for at in likes(line) {
                let start = at.saturating_sub(offset);
                *votes.entry((start, is_new, lines.len())).or_default() +=
                    1 + 1000 / likes(line).len();
            }
        }
    }
    let best = votes
        .into_iter()
        .min_by_key(|&(place, votes)| (usize::MAX - votes, place.0.abs_diff(hunk.start), place));
    let (start, _, length) =
        best.map_or((hunk.start, false, hunk.old_lines.len()), |(place, _)| place);
    let (window, reach) = (start..start.saturating_add(length), hunk.new_lines.len() + REACH);
    // Take in the hunk's other lines that lie nearby. Otherwise git would not see that upstream has
    // added lines at the very place where the patch does, and would keep both.
    let mut span = window.clone();
    let lines = hunk.old_lines.iter().chain(&hunk.new_lines);
    for line in lines.filter(|line| line.iter().any(u8::is_ascii_alphanumeric)) {
        let distance =
            |at: &usize| window.start.saturating_sub(*at).max((at + 1).saturating_sub(window.end));
        if let Some(at) =
            likes(line).iter().copied().min_by_key(distance).filter(|at| distance(at) <= reach)
        {
            span = span.start.min(at)..span.end.max(at + 1);
        }
    }
    span
}
