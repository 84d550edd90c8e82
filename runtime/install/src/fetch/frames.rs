//! An archive's frames, each checked against the manifest before anyone may decode it.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::parallel::Parallel;
use super::source::Source;
use super::{Fetcher, refuse_web_page};
use crate::Digest;
use crate::error::{Error, IoContext, Result};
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
    kept: bool,
}

impl<'a> Frames<'a> {
    /// Plans to give each frame for which `wanted` holds, in order.
    pub(crate) fn new(
        archive: &'a Archive,
        wanted: &[bool],
        locations: &'a [Location],
        partial: Option<Partial>,
        fetcher: &'a Fetcher,
    ) -> Self {
        let (mut plan, mut buffer) = (Vec::new(), Vec::new());
        let mut offset = archive.size;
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
                plan.push(Step { index, offset, kept });
            }
        }
        Self { archive, fetcher, locations, source: None, failures: Vec::new(), partial, plan }
    }

    /// The compressed bytes still to give.
    pub(crate) fn remaining(&self) -> u64 {
        self.plan.iter().map(|step| self.archive.frames[step.index].size).sum()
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
                self.fetcher.reporter.advance(frame.size);
                return Ok(());
            }
        }
        while let [location, others @ ..] = self.locations {
            match self.fetch_with_care(location, step, buffer) {
                Ok(()) => {
                    let keep = self.partial.as_ref().filter(|_| location.is_remote());
                    return keep.map_or(Ok(()), |partial| {
                        partial.file.write_all_at(buffer, step.offset).doing("write", &partial.path)
                    });
                }
                Err(error) => {
                    super::announce_next(&self.fetcher.reporter, &error, others.first());
                    self.failures.push(error);
                    (self.locations, self.source) = (others, None);
                }
            }
        }
        Err(Error::from_attempts(std::mem::take(&mut self.failures)))
    }

    /// A server that gets ranges wrong may still have the file right, so it gets a second try.
    fn fetch_with_care(&mut self, from: &Location, step: &Step, buffer: &mut [u8]) -> Result<()> {
        match self.fetch(from, step, buffer) {
            Err(
                error @ (Error::FrameMismatch { .. }
                | Error::Truncated { .. }
                | Error::Oversized { .. }),
            ) if self.source.as_mut().is_some_and(|source| source.stop_using_ranges()) => {
                log::debug!("reading {from} from its start, because {}", error.message());
                self.fetch(from, step, buffer)
            }
            fetched => fetched,
        }
    }

    /// Opens `from`, to read `first` and the frames after it.
    fn open(&self, from: &Location, first: &Step) -> Result<Box<dyn Source>> {
        let source = self.fetcher.open(&from.with_digest(Some(self.archive.sha256)))?;
        let Some(partial) = self.partial.as_ref().filter(|_| from.is_remote()) else {
            return Ok(source);
        };
        let steps = [first].into_iter().chain(self.plan.iter().rev().filter(|step| !step.kept));
        let wanted: Vec<Range<u64>> = steps
            .map(|step| step.offset..step.offset + self.archive.frames[step.index].size)
            .collect();
        let scratch = partial.file.try_clone().doing("write", &partial.path)?;
        Ok(Box::new(Parallel::new(source, &wanted, scratch)))
    }

    fn fetch(&mut self, from: &Location, step: &Step, buffer: &mut [u8]) -> Result<()> {
        let source = match self.source.take() {
            Some(source) => source,
            None => self.open(from, step)?,
        };
        let (source, until) = (self.source.insert(source), self.archive.size);
        let mut filled = 0;
        while filled < buffer.len() {
            let end = buffer.len().min(filled + STEP);
            match source.read_at(step.offset + filled as u64..until, &mut buffer[filled..end])? {
                0 => break,
                read => {
                    filled += read;
                    self.fetcher.reporter.advance(read as u64);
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
