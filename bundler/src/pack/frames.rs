//! Where the tar is cut into frames. Only the entries' names and sizes decide.

use hrx_install::manifest::Entry;
use hrx_install::manifest::layout::{BLOCK, ENDING, Span};

/// A large file is cut into equal frames of at most this size.
const FRAME: u64 = 4 << 20;
/// A library, or a file of this size, has frames of its own, so that an update can fetch it alone.
const ALONE: u64 = 64 << 10;
/// Smaller entries share frames of about this size, since they compress far better together.
const SHARED: u64 = 512 << 10;

/// The offset at which each frame ends.
pub fn cut(entries: &[Entry], spans: &[Span]) -> Vec<u64> {
    let (mut ends, mut start) = (Vec::new(), 0);
    for (entry, span) in entries.iter().zip(spans) {
        let is_library = entry.digest().is_some()
            && (entry.path.ends_with(".so") || entry.path.contains(".so."));
        let alone = is_library || entry.size() >= ALONE;
        if span.start > start && (alone || span.end - start > SHARED) {
            ends.push(span.start);
            start = span.start;
        }
        if alone {
            let length = span.end - span.start;
            let step = length.div_ceil(length.div_ceil(FRAME)).next_multiple_of(BLOCK);
            ends.extend((span.start + step..span.end).step_by(step as usize).chain([span.end]));
            start = span.end;
        }
    }
    ends.push(spans.last().map_or(0, |span| span.end) + ENDING);
    ends
}
