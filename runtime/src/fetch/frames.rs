//! An archive's frames, each checked against the manifest before anyone may decode it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::{Fetcher, Source, refuse_web_page};
use crate::Digest;
use crate::error::{Error, IoContext, Result};
use crate::event::Reporter;
use crate::location::Location;
use crate::manifest::Archive;

/// How much is read between two reports of progress.
const STEP: usize = 256 << 10;

/// A sparse copy of an archive, which keeps downloaded frames for the next run.
pub(crate) struct Partial {
    pub(crate) path: PathBuf,
    pub(crate) file: File,
}

/// Gives the frames that are asked for, from the first source that has them right.
pub(crate) struct Frames<'a> {
    archive: &'a Archive,
    fetcher: &'a Fetcher,
    reporter: &'a Reporter,
    /// The source in use, then those not yet tried.
    locations: &'a [Location],
    source: Option<Box<dyn Source>>,
    failures: Vec<Error>,
    partial: Option<Partial>,
    /// The frames still to give, last first.
    plan: Vec<Step>,
}

struct Step {
    index: usize,
    offset: u64,
    /// Where the unbroken stretch of frames to fetch ends, so that one request covers it.
    until: u64,
    kept: bool,
}

impl<'a> Frames<'a> {
    /// Plans to give each frame for which `wanted` holds, in order.
    pub(crate) fn new(
        archive: &'a Archive,
        wanted: &[bool],
        locations: &'a [Location],
        partial: Option<Partial>,
        (fetcher, reporter): (&'a Fetcher, &'a Reporter),
    ) -> Self {
        let (mut plan, mut buffer) = (Vec::new(), Vec::new());
        let (mut offset, mut until) = (archive.size, archive.size);
        let kept_size = partial
            .as_ref()
            .and_then(|partial| partial.file.metadata().ok())
            .map_or(0, |meta| meta.len());
        for (index, frame) in archive.frames.iter().enumerate().rev() {
            offset -= frame.size;
            let is_kept = |partial: &Partial| {
                buffer.resize(frame.size as usize, 0);
                partial.file.read_exact_at(&mut buffer, offset).is_ok()
                    && Digest::of(&buffer) == frame.sha256
            };
            let kept = wanted[index] && offset < kept_size && partial.as_ref().is_some_and(is_kept);
            if wanted[index] {
                plan.push(Step { index, offset, until, kept });
            }
            if kept || !wanted[index] {
                until = offset;
            }
        }
        Self {
            archive,
            fetcher,
            reporter,
            locations,
            source: None,
            failures: Vec::new(),
            partial,
            plan,
        }
    }

    /// The compressed bytes still to give.
    pub(crate) fn remaining(&self) -> u64 {
        self.plan.iter().map(|step| self.archive.frames[step.index].size).sum()
    }

    /// The index of the frame that [`Self::read`] gives next.
    pub(crate) fn peek(&self) -> Option<usize> {
        self.plan.last().map(|step| step.index)
    }

    /// Puts the next frame into `buffer`. After an error there is no next frame.
    pub(crate) fn read(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        let Some(step) = self.plan.pop() else {
            return Ok(());
        };
        self.read_step(&step, buffer).inspect_err(|_| self.plan.clear())
    }

    fn read_step(&mut self, step: &Step, buffer: &mut Vec<u8>) -> Result<()> {
        let frame = &self.archive.frames[step.index];
        buffer.resize(frame.size as usize, 0);
        if let Some(partial) = self.partial.as_ref().filter(|_| step.kept) {
            // Checked again: where there are no locks, another process may write the same file.
            if partial.file.read_exact_at(buffer, step.offset).is_ok()
                && Digest::of(&buffer) == frame.sha256
            {
                self.reporter.advance(frame.size);
                return Ok(());
            }
        }
        while let [location, others @ ..] = self.locations {
            match self.fetch(location, step, buffer) {
                Ok(()) => {
                    let keep = self.partial.as_ref().filter(|_| location.is_remote());
                    return keep.map_or(Ok(()), |partial| {
                        partial.file.write_all_at(buffer, step.offset).doing("write", &partial.path)
                    });
                }
                Err(error) => {
                    super::announce_next(self.reporter, &error, others.first());
                    self.failures.push(error);
                    (self.locations, self.source) = (others, None);
                }
            }
        }
        Err(Error::from_attempts(std::mem::take(&mut self.failures)))
    }

    fn fetch(&mut self, from: &Location, step: &Step, buffer: &mut [u8]) -> Result<()> {
        let source = match &mut self.source {
            Some(source) => source,
            unopened => unopened.insert(self.fetcher.open(from)?),
        };
        let until = step.until.max(step.offset + buffer.len() as u64);
        let mut filled = 0;
        while filled < buffer.len() {
            let end = buffer.len().min(filled + STEP);
            match source.read_at(step.offset + filled as u64..until, &mut buffer[filled..end])? {
                0 => break,
                read => {
                    filled += read;
                    self.reporter.advance(read as u64);
                }
            }
        }
        if step.offset == 0 {
            refuse_web_page(&buffer[..filled], from, Some(self.archive.sha256))?;
        }
        let (location, expected) = (from.to_string(), self.archive.size);
        let ended = (filled < buffer.len()).then_some(step.offset + filled as u64);
        match source.size().filter(|size| *size != expected).or(ended) {
            Some(actual) if actual > expected => {
                return Err(Error::Oversized { location, expected, actual });
            }
            Some(actual) => return Err(Error::Truncated { location, expected, actual }),
            None => {}
        }
        let (expected, actual) = (self.archive.frames[step.index].sha256, Digest::of(buffer));
        if actual != expected {
            return Err(Error::FrameMismatch { location, offset: step.offset, expected, actual });
        }
        Ok(())
    }
}
