//! Turns checked frames into checked files, on several threads.
//!
//! Each worker takes the next frame, decodes it, compares its headers with those that the manifest
//! implies, and hashes and writes its contents. Only a file that spans frames orders the workers.

mod compare;
pub mod delta;
pub(crate) mod plan;
pub(crate) mod reuse;
#[cfg(feature = "schema1")]
pub(crate) mod schema1;
pub(crate) mod tree;

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::{Condvar, Mutex, PoisonError};

use plan::Plan;
use reuse::Supply;
use tree::{NewFile, Tree};

use crate::error::{ArchiveFault, Error, IoContext, Result};
use crate::fetch::frames::Frames;
use crate::manifest::{Frame, layout};
use crate::sync::{self, lock};

/// What the workers' buffers may take together.
const MEMORY: u64 = 36 << 20;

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
    shared: Mutex<Shared>,
    changed: Condvar,
}

/// Fails its frame if a panic drops it, so that no other worker waits for that frame for ever.
struct PanicGuard<'a>(&'a Job<'a>, usize);

impl Drop for PanicGuard<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail(self.1, self.0.plan.invalid(ArchiveFault::Undecodable("a panic".into())));
        }
    }
}

/// Writes the files of every frame that is still to be supplied into `tree`.
pub(crate) fn unpack(
    plan: &Plan<'_>,
    supplies: &[Supply],
    frames: Frames<'_>,
    tree: &Tree,
) -> Result<()> {
    let all = &plan.manifest.archive.frames;
    let largest = |size: fn(&Frame) -> u64| all.iter().map(size).max().unwrap_or(1);
    let per_worker = largest(|frame| frame.size) + largest(|frame| frame.tar_size);
    // One more than the cores, since a worker also waits for the source and for its turn.
    let workers = (sync::cores() + 1).min((MEMORY / per_worker) as usize).min(all.len()).min(8);
    let pending =
        supplies.iter().enumerate().filter(|(_, supply)| !matches!(supply, Supply::Copied));
    let (job, queue) = (Job::new(plan, tree), Mutex::new((pending, frames)));
    sync::on_threads(workers, || {
        let (mut packed, mut tar, mut decoder) = (Vec::new(), Vec::new(), None);
        loop {
            let mut queue = lock(&queue);
            let Some((index, supply)) =
                queue.0.next().filter(|_| lock(&job.shared).failure.is_none())
            else {
                return;
            };
            let _guard = PanicGuard(&job, index);
            let read =
                if matches!(supply, Supply::Archive) { queue.1.read(&mut packed) } else { Ok(()) };
            if let Err(error) = read {
                return job.fail(index, error);
            }
            drop(queue);
            let filled = match supply {
                Supply::Donor(part) => part.read_frame(plan, index, &mut tar),
                _ => job.decode(index, &packed, &mut tar, &mut decoder),
            };
            if let Err(error) = filled.and_then(|()| job.write(index, &tar)) {
                job.fail(index, error);
            }
        }
    });
    job.finish()
}

/// Writes the files of the plain `tar` into `tree`.
fn unpack_tar(plan: &Plan<'_>, mut tar: impl Read, tree: &Tree) -> Result<()> {
    let (job, mut buffer) = (Job::new(plan, tree), Vec::new());
    let undecodable = |error: io::Error| plan.invalid(ArchiveFault::Undecodable(error.to_string()));
    for (index, frame) in plan.frames.iter().enumerate() {
        buffer.resize((frame.end - frame.start) as usize, 0);
        tar.read_exact(&mut buffer).map_err(undecodable)?;
        job.write(index, &buffer)?;
    }
    job.finish()
}

impl<'a> Job<'a> {
    fn new(plan: &'a Plan<'a>, tree: &'a Tree) -> Self {
        Self { plan, tree, shared: Mutex::default(), changed: Condvar::new() }
    }

    fn fail(&self, index: usize, error: Error) {
        let failure = &mut lock(&self.shared).failure;
        if failure.as_ref().is_none_or(|(earlier, _)| index < *earlier) {
            *failure = Some((index, error));
        }
        self.changed.notify_all();
    }

    /// Gives the first failure, or else checks that the frames have covered the whole tar.
    fn finish(&self) -> Result<()> {
        if let Some((_, error)) = lock(&self.shared).failure.take() {
            return Err(error);
        }
        let (plan, size) = (self.plan, self.plan.manifest.archive.tar_size);
        match plan.manifest.entries.get(plan.entries_in(&(size..u64::MAX)).start) {
            Some(entry) => Err(plan.invalid(ArchiveFault::Missing(entry.path.clone()))),
            None if size != plan.entries_end() + layout::ENDING => {
                Err(plan.invalid(ArchiveFault::Ending))
            }
            None => Ok(()),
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
                true => match self.wait_for_file(index) {
                    Some(file) => file,
                    None => return Ok(()),
                },
            };
            file.write(compare::slice(tar, frame, &span.data))?;
            if span.end > frame.end {
                lock(&self.shared).begun.insert(index + 1, file);
                self.changed.notify_all();
            } else if file.finish()? != expected {
                return Err(self.plan.invalid(ArchiveFault::Contents(entry.path.clone())));
            }
        }
        Ok(())
    }

    /// Waits for the file that frame `index` goes on with. There is none if an earlier frame failed.
    fn wait_for_file(&self, index: usize) -> Option<NewFile> {
        let waiting = |shared: &mut Shared| {
            !shared.begun.contains_key(&index)
                && shared.failure.as_ref().is_none_or(|(failed, _)| *failed > index)
        };
        let shared = self.changed.wait_while(lock(&self.shared), waiting);
        shared.unwrap_or_else(PoisonError::into_inner).begun.remove(&index)
    }
}
