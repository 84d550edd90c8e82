//! Turns checked frames into checked files, on several threads.
//!
//! Each worker takes the next frame, decodes it, compares its headers with those that the manifest
//! implies, and hashes and writes its contents. Only a file that spans frames orders the workers.

mod compare;
pub(crate) mod reuse;
#[cfg(feature = "schema1")]
pub(crate) mod schema1;
pub(crate) mod tree;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::error::{ArchiveFault, Error, IoContext, Result};
use crate::fetch::frames::Frames;
use crate::manifest::Manifest;
use crate::manifest::layout::{self, Span};
use tree::{NewFile, Tree};

/// What the workers' buffers may take together.
const MEMORY: u64 = 36 << 20;

/// Where the entries and the frames lie in the tar.
pub(crate) struct Plan<'a> {
    manifest: &'a Manifest,
    spans: Vec<Span>,
    frames: Vec<Range<u64>>,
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
    fn entries_end(&self) -> u64 {
        self.spans.last().map_or(0, |span| span.end)
    }

    /// The indices of the entries that have a byte in `range`.
    fn entries_in(&self, range: &Range<u64>) -> Range<usize> {
        self.spans.partition_point(|span| span.end <= range.start)
            ..self.spans.partition_point(|span| span.start < range.end)
    }

    fn invalid(&self, fault: ArchiveFault) -> Error {
        Error::InvalidArchive { archive: self.manifest.archive.file.clone(), fault }
    }
}

#[derive(Default)]
struct Shared {
    /// Files that an earlier frame began, by the index of the frame that goes on with them.
    begun: HashMap<usize, NewFile>,
    /// The failure in the earliest frame, so that the message does not depend on timing.
    failure: Option<(usize, Error)>,
}

struct Job<'a> {
    plan: &'a Plan<'a>,
    tree: &'a Tree,
    frames: Mutex<Frames<'a>>,
    shared: Mutex<Shared>,
    changed: Condvar,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes the files that `frames` hold into `tree`.
pub(crate) fn unpack<'a>(plan: &'a Plan<'a>, frames: Frames<'a>, tree: &'a Tree) -> Result<()> {
    let all = &plan.manifest.archive.frames;
    let largest =
        |size: fn(&crate::manifest::Frame) -> u64| all.iter().map(size).max().unwrap_or(1);
    let per_worker = largest(|frame| frame.size) + largest(|frame| frame.tar_size);
    // One more than the cores, since a worker also waits for the source and for its turn.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let workers = (cores + 1).min((MEMORY / per_worker) as usize).min(all.len()).min(8);
    let job = Job {
        plan,
        tree,
        frames: Mutex::new(frames),
        shared: Mutex::default(),
        changed: Condvar::new(),
    };
    std::thread::scope(|scope| {
        for _ in 1..workers {
            // Where no thread can be started, this one does the work.
            _ = std::thread::Builder::new().spawn_scoped(scope, || job.work());
        }
        job.work();
    });
    if let Some((_, error)) = locked(&job.shared).failure.take() {
        return Err(error);
    }
    let size = plan.manifest.archive.tar_size;
    match plan.manifest.entries.get(plan.entries_in(&(size..u64::MAX)).start) {
        Some(entry) => Err(plan.invalid(ArchiveFault::Missing(entry.path.clone()))),
        None if size != plan.entries_end() + layout::ENDING => {
            Err(plan.invalid(ArchiveFault::Ending))
        }
        None => Ok(()),
    }
}

impl Job<'_> {
    fn work(&self) {
        let (mut packed, mut tar, mut decoder) = (Vec::new(), Vec::new(), None);
        loop {
            let mut frames = locked(&self.frames);
            let Some(index) = frames.peek().filter(|_| locked(&self.shared).failure.is_none())
            else {
                return;
            };
            let read = frames.read(&mut packed);
            drop(frames);
            let done = read
                .and_then(|()| self.decode(index, &packed, &mut tar, &mut decoder))
                .and_then(|()| self.write(index, &tar));
            if let Err(error) = done {
                let failure = &mut locked(&self.shared).failure;
                if failure.as_ref().is_none_or(|(earlier, _)| index < *earlier) {
                    *failure = Some((index, error));
                }
                self.changed.notify_all();
            }
        }
    }

    fn decode(
        &self,
        index: usize,
        packed: &[u8],
        tar: &mut Vec<u8>,
        decoder: &mut Option<zstd::bulk::Decompressor<'static>>,
    ) -> Result<()> {
        let decoder = match decoder {
            Some(decoder) => decoder,
            none => {
                none.insert(zstd::bulk::Decompressor::new().doing("unpack into", self.tree.root())?)
            }
        };
        let size = self.plan.manifest.archive.frames[index].tar_size as usize;
        // The buffer's capacity is all that the decoder may fill.
        tar.clear();
        tar.reserve_exact(size);
        match decoder.decompress_to_buffer(packed, tar) {
            Ok(decoded) if decoded == size => Ok(()),
            Ok(decoded) => Err(format!("frame {index} holds {decoded} bytes, not {size}")),
            Err(error) => Err(format!("frame {index}: {error}")),
        }
        .map_err(|reason| self.plan.invalid(ArchiveFault::Undecodable(reason)))
    }

    fn write(&self, index: usize, tar: &[u8]) -> Result<()> {
        let frame = &self.plan.frames[index];
        compare::structure(self.plan, frame, tar).map_err(|fault| self.plan.invalid(fault))?;
        for at in self.plan.entries_in(frame) {
            let (entry, span) = (&self.plan.manifest.entries[at], &self.plan.spans[at]);
            let Some(expected) = entry.digest() else {
                continue;
            };
            let mut file = match span.start < frame.start {
                false => self.tree.create(entry)?,
                true => match self.take_turn(index) {
                    Some(file) => file,
                    None => return Ok(()),
                },
            };
            file.write(compare::slice(tar, frame, &span.data))?;
            if span.end > frame.end {
                locked(&self.shared).begun.insert(index + 1, file);
                self.changed.notify_all();
            } else if file.finish()? != expected {
                return Err(self.plan.invalid(ArchiveFault::Contents(entry.path.clone())));
            }
        }
        Ok(())
    }

    /// Waits for the file that frame `index` goes on with. There is none if an earlier frame failed.
    fn take_turn(&self, index: usize) -> Option<NewFile> {
        let waiting = |shared: &mut Shared| {
            !shared.begun.contains_key(&index)
                && shared.failure.as_ref().is_none_or(|(failed, _)| *failed > index)
        };
        let shared = self.changed.wait_while(locked(&self.shared), waiting);
        shared.unwrap_or_else(PoisonError::into_inner).begun.remove(&index)
    }
}
