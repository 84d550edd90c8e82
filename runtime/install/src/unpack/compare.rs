//! Compares everything in a decoded frame, except files' contents, with what the manifest implies.

use std::ops::Range;

use super::plan::Plan;
use crate::error::ArchiveFault;
use crate::manifest::{self, Entry, layout};

/// The part of `bytes`, which lie at `at` in the tar, that is also in `range`.
pub(super) fn slice<'a>(bytes: &'a [u8], at: &Range<u64>, range: &Range<u64>) -> &'a [u8] {
    let within = |offset: u64| (offset.clamp(at.start, at.end) - at.start) as usize;
    &bytes[within(range.start)..within(range.end)]
}

pub(super) fn structure(
    plan: &Plan<'_>,
    frame: &Range<u64>,
    tar: &[u8],
) -> Result<(), ArchiveFault> {
    let is_zero = |range: Range<u64>| slice(tar, frame, &range).iter().all(|byte| *byte == 0);
    let from = |offset: u64| slice(tar, frame, &(offset..u64::MAX));
    for at in plan.entries_in(frame) {
        let (entry, span) = (&plan.manifest.entries[at], &plan.spans[at]);
        let header = span.start..span.data.start;
        if slice(tar, frame, &header) != slice(&layout::header(entry), &header, frame) {
            return Err(explain(plan, Some(entry), from(span.start)));
        }
        if !is_zero(span.data.end..span.end) {
            return Err(ArchiveFault::Header(entry.path.clone()));
        }
    }
    let end = plan.entries_end();
    if !is_zero(end..u64::MAX) {
        Err(explain(plan, None, from(end)))
    } else if frame.end > end + layout::ENDING {
        Err(ArchiveFault::Ending)
    } else {
        Ok(())
    }
}

/// Says what stands at the start of `tar`, where `expected` should.
fn explain(plan: &Plan<'_>, expected: Option<&Entry>, tar: &[u8]) -> ArchiveFault {
    let mut archive = tar::Archive::new(tar);
    let first = archive.entries().ok().and_then(|mut entries| entries.next());
    let ended = first.is_none();
    let found = first.and_then(Result::ok).map(|entry| {
        String::from_utf8_lossy(&entry.path_bytes())
            .trim_end_matches('/')
            .chars()
            .take(200)
            .collect::<String>()
    });
    match (found, expected.map(|entry| entry.path.clone())) {
        (Some(found), Some(expected)) if expected.starts_with(&found) => {
            ArchiveFault::Header(expected)
        }
        (Some(found), _) if manifest::find(&plan.manifest.entries, &found).is_none() => {
            ArchiveFault::Undeclared(found)
        }
        (Some(_), Some(expected)) => ArchiveFault::Missing(expected),
        (None, Some(expected)) if ended => ArchiveFault::Missing(expected),
        (None, Some(expected)) => ArchiveFault::Header(expected),
        (_, None) => ArchiveFault::Ending,
    }
}
