//! Fills, copies, and transfers between the host and a device through reused staging.

use std::io::{self, Read};
use std::marker::PhantomData;
use std::num::NonZero;
use std::pin::Pin;
use std::sync::{LazyLock, Mutex, mpsc};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use hrx_install::sync::lock;

use super::commands::{copy, destination, fill};
use super::device::Device;
use super::event::Event;
use super::stream::Stream;
use crate::error::{Error, Result};
use crate::memory::allocation::{Lease, OwnedRegion, Region};
use crate::memory::buffer::{Buffer, View};
use crate::traits::{Command, Placement};
use crate::types::element::{Plain, name_of};

/// Transfers are staged in pieces of this size.
const PIECE: u64 = 2 << 20;
/// Uploads up to this size share staging, in blocks of [`SHARED_BLOCK`].
const SMALL: u64 = 64 << 10;
const SHARED_BLOCK: u64 = 256 << 10;
/// Uploads that share staging start on separate cache lines.
const LINE: u64 = 256;
/// A device keeps this much staging in each direction. Past it, an upload waits for earlier ones.
const STAGING_LIMIT: u64 = 256 << 20;

/// How many threads copy a large upload: one cannot keep up with the bus.
static COPIERS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(8));

impl Stream {
    /// Queues setting every element of `to` to `value`.
    pub fn fill<'a, T: Plain>(&mut self, to: impl Into<View<'a, T>>, value: T) -> Result<()> {
        fill(self.device.0.id, to.into(), value, |command| self.record(&command))
    }

    /// Queues a copy between views of the same length that don't overlap.
    pub fn copy<'a, T: Plain>(
        &mut self,
        to: impl Into<View<'a, T>>,
        from: impl Into<View<'a, T>>,
    ) -> Result<()> {
        copy(self.device.0.id, to.into(), from.into(), |command| self.record(&command))
    }

    /// Allocates a buffer and queues the upload of `values` to it.
    pub fn buffer_from<T: Plain>(&mut self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.device.buffer(values.len())?;
        self.upload(&buffer, values)?;
        Ok(buffer)
    }

    /// Copies `values` into staging and queues their transfer to a view of the same length.
    ///
    /// It waits for the device only when 256 MiB of staging are already pending.
    pub fn upload<'a, T: Plain>(&mut self, to: impl Into<View<'a, T>>, values: &[T]) -> Result<()> {
        let to = destination(self.device.0.id, to.into(), values.len())?;
        let bytes: &[u8] = bytemuck::cast_slice(values);
        if to.bytes > 4 * PIECE && *COPIERS > 1 {
            return self.upload_in_parallel(to, bytes);
        }
        for (to, bytes) in pieces(to).zip(bytes.chunks(PIECE as usize)) {
            let staging = self.upload_staging(to.bytes)?;
            staging.lease.allocation.memory().write(staging.offset, bytes);
            self.send(to, &staging)?;
        }
        Ok(())
    }

    /// Allocates a buffer and fills it with the next `len` elements of `reader`, which are in the
    /// device's byte order: little-endian.
    ///
    /// Where the device's memory is the host's, as on an integrated GPU, the reader
    /// writes straight into the buffer. Elsewhere this is [`upload_from`](Self::upload_from).
    pub fn buffer_from_reader<T: Plain>(
        &mut self,
        len: usize,
        mut reader: impl Read,
    ) -> Result<Buffer<T>> {
        let buffer = self.device.buffer(len)?;
        let Region { lease, bytes, .. } = buffer.view().region;
        let memory = lease.allocation.memory();
        if memory.is_unified() {
            memory.write_with(0, bytes as usize, &mut |place| read(&mut reader, place, bytes))?;
        } else {
            self.upload_from(&buffer, reader)?;
        }
        Ok(buffer)
    }

    /// Reads exactly as many bytes as `to` has from `reader` into staging, and queues their
    /// transfer. The device takes each piece of 2 MiB while the next is being read, so a file of any
    /// size needs no copy of its own in memory.
    ///
    /// # Errors
    ///
    /// [`Error::Upload`] if the reader fails or ends early. Earlier pieces are then already queued,
    /// and the stream stays usable.
    pub fn upload_from<'a, T: Plain>(
        &mut self,
        to: impl Into<View<'a, T>>,
        mut reader: impl Read,
    ) -> Result<()> {
        let whole = to.into().region;
        whole.check_device(self.device.0.id)?;
        for to in pieces(whole) {
            let staging = self.upload_staging(to.bytes)?;
            let produce = &mut |place: &mut [u8]| read(&mut reader, place, whole.bytes);
            staging.lease.allocation.memory().write_with(
                staging.offset,
                to.bytes as usize,
                produce,
            )?;
            self.send(to, &staging)?;
        }
        Ok(())
    }

    /// Has threads fill pieces of staging, and sends each to the device as soon as it is full.
    fn upload_in_parallel(&mut self, to: Region<'_>, bytes: &[u8]) -> Result<()> {
        let (jobs, waiting) = mpsc::channel::<(Region<'_>, OwnedRegion, &[u8])>();
        let (report, filled) = mpsc::channel();
        let waiting = Mutex::new(waiting);
        let fill_next = |report: &mpsc::Sender<_>| {
            let (to, staging, bytes) = lock(&waiting).recv().ok()?;
            staging.lease.allocation.memory().write(staging.offset, bytes);
            report.send((to, staging)).ok()
        };
        thread::scope(|scope| {
            let jobs = jobs;
            let spawn = |_: &usize| {
                let report = report.clone();
                let copier = move || while fill_next(&report).is_some() {};
                let spawned =
                    thread::Builder::new().name("hrx-upload".into()).spawn_scoped(scope, copier);
                spawned
                    .inspect_err(|error| log::debug!("uploading with fewer threads: {error}"))
                    .is_ok()
            };
            let copiers = (0..COPIERS.min(to.bytes.div_ceil(PIECE) as usize)).filter(spawn).count();
            let mut pieces = pieces(to).zip(bytes.chunks(PIECE as usize));
            let mut outstanding = 0;
            loop {
                for (to, bytes) in pieces.by_ref().take(2 * copiers + 1 - outstanding) {
                    jobs.send((to, self.upload_staging(to.bytes)?, bytes))
                        .expect("the receiver outlives the scope");
                    outstanding += 1;
                }
                if outstanding == 0 {
                    return Ok(());
                }
                if copiers == 0 {
                    fill_next(&report);
                }
                let (to, staging) = filled.recv().expect("a sender outlives the scope");
                outstanding -= 1;
                self.send(to, &staging)?;
            }
        })
    }

    /// Queues the copy out of staging, and starts it at once if it is large.
    fn send(&mut self, to: Region<'_>, staging: &OwnedRegion) -> Result<()> {
        self.record(&Command::Copy { to, from: staging.region() })?;
        if to.bytes == PIECE { self.flush() } else { Ok(()) }
    }

    fn upload_staging(&mut self, bytes: u64) -> Result<OwnedRegion> {
        if bytes > SMALL {
            return self.staging(bytes, Placement::Upload);
        }
        self.device.0.raw.own()?;
        let taken = bytes.next_multiple_of(LINE);
        let OwnedRegion { lease, offset, bytes: left } = match self.staging.take() {
            Some(block) if block.bytes >= taken => block,
            _ => self.staging(SHARED_BLOCK, Placement::Upload)?,
        };
        self.staging =
            Some(OwnedRegion { lease: lease.clone(), offset: offset + taken, bytes: left - taken });
        Ok(OwnedRegion { lease, offset, bytes })
    }

    /// Takes staging that nothing is using.
    fn staging(&mut self, bytes: u64, placement: Placement) -> Result<OwnedRegion> {
        self.device.0.raw.own()?;
        let Device(device) = self.device.clone();
        let upload = placement == Placement::Upload;
        let pool = if upload { &device.uploads } else { &device.readbacks };
        let size = bytes.next_power_of_two().max(4096);
        let mut idle = pool.take_idle(size).or_else(|| {
            device.collect_some(&self.progress);
            pool.take_idle(size)
        });
        while idle.is_none() && pool.bytes() >= STAGING_LIMIT {
            pool.evict(size);
            if !upload || pool.bytes() < STAGING_LIMIT {
                break;
            }
            self.flush()?;
            let oldest = self.progress.retired() + 1;
            if oldest > self.submitted {
                break;
            }
            self.progress.wait(oldest, self.timeout)?;
            idle = pool.take_idle(size);
        }
        let allocation = match idle {
            Some(allocation) => allocation,
            None => pool.adopt(device.allocate(size, placement)?),
        };
        Ok(OwnedRegion { lease: Lease::new(allocation), offset: 0, bytes })
    }

    /// Queues a read of what `from` holds at this point in the stream, and starts it.
    pub fn read<'a, T: Plain>(&mut self, from: impl Into<View<'a, T>>) -> Result<Readback<T>> {
        let from = from.into();
        from.region.check_device(self.device.0.id)?;
        let mut staged = Vec::new();
        for from in pieces(from.region) {
            let staging = self.staging(from.bytes, Placement::Readback)?;
            self.record(&Command::Copy { to: staging.region(), from })?;
            staged.push(staging);
        }
        Ok(Readback {
            staged,
            len: from.len(),
            event: self.event()?,
            timeout: self.timeout,
            deadline: None,
            device: self.device.clone(),
            element: PhantomData,
        })
    }

    /// Waits for the work queued so far, and returns what `from` then holds.
    pub fn download<'a, T: Plain>(&mut self, from: impl Into<View<'a, T>>) -> Result<Vec<T>> {
        self.read(from)?.wait()
    }
}

/// Fills `place`, which is part of an upload of `bytes`.
fn read(reader: &mut impl Read, place: &mut [u8], bytes: u64) -> Result<()> {
    reader.read_exact(place).map_err(|source| match source.kind() {
        io::ErrorKind::UnexpectedEof => {
            Error::Upload { bytes, source: io::Error::new(source.kind(), "it ends too early") }
        }
        _ => Error::Upload { bytes, source },
    })
}

fn pieces(whole: Region<'_>) -> impl Iterator<Item = Region<'_>> {
    (0..whole.bytes)
        .step_by(PIECE as usize)
        .map(move |start| whole.part(start, PIECE.min(whole.bytes - start)))
}

/// Values on their way to the host, from [`Stream::read`]. It can be waited for on any thread.
///
/// It is also a future, on any executor: `readback.await` is [`wait`](Self::wait) without the
/// blocked thread, within the same timeout. Await `&mut readback` to try again after a timeout.
pub struct Readback<T> {
    staged: Vec<OwnedRegion>,
    len: usize,
    event: Event,
    timeout: Option<Duration>,
    /// When the future times out, once it has been polled.
    deadline: Option<Instant>,
    device: Device,
    element: PhantomData<T>,
}

impl<T: Plain> Readback<T> {
    /// Completes when the values have arrived.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Waits, within the stream's timeout, and returns the values. After a timeout it can be
    /// called again.
    pub fn wait(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len];
        self.wait_into(&mut values)?;
        Ok(values)
    }

    /// Like [`Self::wait`], into a slice of the same length.
    pub fn wait_into(&self, values: &mut [T]) -> Result<()> {
        if values.len() != self.len {
            return Err(Error::LengthMismatch { to: values.len(), from: self.len });
        }
        self.device.0.raw.own()?;
        self.event.progress.wait(self.event.point, self.timeout)?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
        for (staging, bytes) in self.staged.iter().zip(bytes.chunks_mut(PIECE as usize)) {
            staging.lease.allocation.memory().read(staging.offset, bytes);
        }
        Ok(())
    }
}

impl<T> Unpin for Readback<T> {}

impl<T: Plain> Future for Readback<T> {
    type Output = Result<Vec<T>>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let now = Instant::now();
        self.deadline = self.deadline.or_else(|| now.checked_add(self.timeout?));
        if let Some(after) = self.timeout
            && self.deadline.take_if(|deadline| *deadline <= now).is_some()
            && !self.event.is_complete()?
        {
            return Poll::Ready(Err(self.event.progress.give_up(self.event.point, after)));
        }
        self.event.poll_until(self.deadline, task).map(|arrived| arrived.and_then(|()| self.wait()))
    }
}

impl<T> Drop for Readback<T> {
    fn drop(&mut self) {
        self.staged.clear();
        let pool = &self.device.0.readbacks;
        pool.evict(pool.bytes().saturating_sub(STAGING_LIMIT));
    }
}

impl<T: Plain> fmt::Debug for Readback<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Readback<{}>[{}]", name_of::<T>(), self.len)
    }
}
