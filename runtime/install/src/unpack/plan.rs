//! Where a manifest's entries and frames lie in its tar.

use std::ops::Range;

use crate::error::{ArchiveFault, Error};
use crate::manifest::Manifest;
use crate::manifest::layout::{self, Span};

pub(crate) struct Plan<'a> {
    pub(super) manifest: &'a Manifest,
    pub(super) spans: Vec<Span>,
    pub(super) frames: Vec<Range<u64>>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(manifest: &'a Manifest) -> Self {
        let mut offset = 0;
        let frames = manifest.archive.frames.iter().map(|frame| {
            offset += frame.tar_size;
            offset - frame.tar_size..offset
        });
        Self { manifest, spans: layout::spans(&manifest.entries), frames: frames.collect() }
    }

    /// Where the last entry ends, and the closing zeros begin.
    pub(super) fn entries_end(&self) -> u64 {
        self.spans.last().map_or(0, |span| span.end)
    }

    /// The indices of the entries that have a byte in `range`.
    pub(super) fn entries_in(&self, range: &Range<u64>) -> Range<usize> {
        self.spans.partition_point(|span| span.end <= range.start)
            ..self.spans.partition_point(|span| span.start < range.end)
    }

    pub(super) fn invalid(&self, fault: ArchiveFault) -> Error {
        Error::InvalidArchive { archive: self.manifest.archive.file.clone(), fault }
    }

    /// The entry that the frame `index` holds a part of, and that part's place in the file, if the
    /// frame holds nothing of any other entry.
    pub(super) fn lone_part(&self, index: usize) -> Option<(usize, Range<u64>)> {
        let frame = &self.frames[index];
        let at = self.entries_in(frame).start;
        let Span { data, end, .. } = self.spans.get(at)?;
        let within = |offset: u64| offset.clamp(data.start, data.end) - data.start;
        (frame.end <= *end).then(|| (at, within(frame.start)..within(frame.end)))
    }
}
