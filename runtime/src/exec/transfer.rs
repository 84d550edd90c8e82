//! Fills, copies, and transfers between the host and a device through reused staging.

use std::marker::PhantomData;
use std::num::NonZero;
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use super::backend::{Command, Placement};
use super::buffer::{OwnedRegion, Region};
use super::{Buffer, Device, Element, Error, Event, Result, Stream, View, lock};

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

/// Checks a copy and passes on its command, if it has anything to do.
pub(super) fn copy<T: Element>(
    device: &Device,
    to: View<'_, T>,
    from: View<'_, T>,
    emit: impl FnOnce(Command<'_>) -> Result<()>,
) -> Result<()> {
    from.region.check_device(device.0.id)?;
    let (to, from) = (destination(device, to, from.len())?, from.region);
    if to.overlaps(&from) {
        return Err(Error::Overlap { what: "the source and the destination of the copy".into() });
    }
    if to.bytes == 0 { Ok(()) } else { emit(Command::Copy { to, from }) }
}

/// Checks a fill and passes on its commands, in order.
pub(super) fn fill<T: Element>(
    device: &Device,
    to: View<'_, T>,
    value: T,
    mut emit: impl FnMut(Command<'_>) -> Result<()>,
) -> Result<()> {
    let to = destination(device, to, to.len())?;
    if to.bytes == 0 {
        return Ok(());
    }
    let value = bytemuck::bytes_of(&value);
    let word = |start: usize| std::array::from_fn(|index| value[(start + index) % value.len()]);
    if word(0) == word(4) {
        return emit(Command::Fill { to, pattern: word(0) });
    }
    // Devices fill with four bytes. Write one wide element, then keep doubling it.
    emit(Command::Fill { to: to.part(0, 4), pattern: word(0) })?;
    emit(Command::Fill { to: to.part(4, 4), pattern: word(4) })?;
    let mut done = 8;
    while done < to.bytes {
        let bytes = done.min(to.bytes - done);
        emit(Command::Copy { to: to.part(done, bytes), from: to.part(0, bytes) })?;
        done += bytes;
    }
    Ok(())
}

/// Checks that `to` is on this device and has room for exactly `len` elements.
fn destination<'a, T: Element>(device: &Device, to: View<'a, T>, len: usize) -> Result<Region<'a>> {
    to.region.check_device(device.0.id)?;
    if to.len() == len {
        Ok(to.region)
    } else {
        Err(Error::LengthMismatch { to: to.len(), from: len })
    }
}

impl Stream {
    /// Queues setting every element of `to` to `value`.
    pub fn fill<'a, T: Element>(&mut self, to: impl Into<View<'a, T>>, value: T) -> Result<()> {
        fill(&self.device.clone(), to.into(), value, |command| self.record(&command))
    }

    /// Queues a copy between views of the same length that don't overlap.
    pub fn copy<'a, T: Element>(
        &mut self,
        to: impl Into<View<'a, T>>,
        from: impl Into<View<'a, T>>,
    ) -> Result<()> {
        copy(&self.device.clone(), to.into(), from.into(), |command| self.record(&command))
    }

    /// Allocates a buffer and queues the upload of `values` to it.
    pub fn buffer_from<T: Element>(&mut self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.device.buffer(values.len())?;
        self.upload(&buffer, values)?;
        Ok(buffer)
    }

    /// Copies `values` into staging and queues their transfer to a view of the same length.
    ///
    /// It waits for the device only when 256 MiB of staging are already pending.
    pub fn upload<'a, T: Element>(
        &mut self,
        to: impl Into<View<'a, T>>,
        values: &[T],
    ) -> Result<()> {
        let to = destination(&self.device, to.into(), values.len())?;
        let bytes: &[u8] = bytemuck::cast_slice(values);
        if to.bytes > 4 * PIECE && *COPIERS > 1 {
            return self.upload_in_parallel(to, bytes);
        }
        for (to, bytes) in pieces(to).zip(bytes.chunks(PIECE as usize)) {
            let staging = self.upload_staging(to.bytes)?;
            staging.lease.0.memory.write(staging.offset, bytes);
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
            staging.lease.0.memory.write(staging.offset, bytes);
            report.send((to, staging)).ok()
        };
        thread::scope(|scope| {
            let jobs = jobs;
            let spawn = |_: &usize| {
                let report = report.clone();
                let copier = move || while fill_next(&report).is_some() {};
                thread::Builder::new().name("hrx-upload".into()).spawn_scoped(scope, copier).is_ok()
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
        let Device(device) = self.device.clone();
        let upload = placement == Placement::Upload;
        let pool = if upload { &device.uploads } else { &device.readbacks };
        let size = bytes.next_power_of_two().max(4096);
        let mut lease = pool.take(size, None).or_else(|| {
            device.collect();
            pool.take(size, None)
        });
        while lease.is_none() && pool.bytes() >= STAGING_LIMIT {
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
            lease = pool.take(size, None);
        }
        let lease = match lease {
            Some(lease) => lease,
            None => device.allocate(size, placement).inspect(|lease| pool.adopt(lease))?,
        };
        Ok(OwnedRegion { lease, offset: 0, bytes })
    }

    /// Queues a read of what `from` holds at this point in the stream, and starts it.
    pub fn read<'a, T: Element>(&mut self, from: impl Into<View<'a, T>>) -> Result<Readback<T>> {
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
            device: self.device.clone(),
            element: PhantomData,
        })
    }

    /// Waits for the work queued so far, and returns what `from` then holds.
    pub fn download<'a, T: Element>(&mut self, from: impl Into<View<'a, T>>) -> Result<Vec<T>> {
        self.read(from)?.wait()
    }
}

fn pieces(whole: Region<'_>) -> impl Iterator<Item = Region<'_>> {
    (0..whole.bytes)
        .step_by(PIECE as usize)
        .map(move |start| whole.part(start, PIECE.min(whole.bytes - start)))
}

/// Values on their way to the host, from [`Stream::read`]. It can be waited for on any thread.
pub struct Readback<T> {
    staged: Vec<OwnedRegion>,
    len: usize,
    event: Event,
    timeout: Option<Duration>,
    device: Device,
    element: PhantomData<T>,
}

impl<T: Element> Readback<T> {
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
        self.event.progress.wait(self.event.point, self.timeout)?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
        for (staging, bytes) in self.staged.iter().zip(bytes.chunks_mut(PIECE as usize)) {
            staging.lease.0.memory.read(staging.offset, bytes);
        }
        Ok(())
    }
}

impl<T> Drop for Readback<T> {
    fn drop(&mut self) {
        self.staged.clear();
        let pool = &self.device.0.readbacks;
        pool.evict(pool.bytes().saturating_sub(STAGING_LIMIT));
    }
}

impl<T: Element> fmt::Debug for Readback<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Readback<{}>[{}]", T::TYPE, self.len)
    }
}
