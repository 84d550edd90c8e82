//! Work that runs in order.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::arg::Value;
use super::backend::{BATCH_COMMANDS, Command, MAX_IN_FLIGHT, Placement, Queue, Stamp};
use super::buffer::{Allocation, OwnedRegion, Region};
use super::device::Orphan;
use super::event::{Hold, Progress};
use super::pool::size_class;
use super::{
    Arg, Buffer, Device, Element, Error, Event, Graph, Grid, Kernel, Result, Timestamp, unique_id,
};

/// Announcing the end of a batch can cost a third of a launch, so this many may share one.
const BATCH_LAUNCHES: usize = 8;

/// A queue of work on a device. Each operation sees the results of those before it.
///
/// Operations return at once and are sent to the device in batches: when a batch is full, and by
/// [`flush`](Self::flush), [`event`](Self::event), [`launch`](Self::launch) and anything that
/// waits. Different streams are unordered unless one [waits for](Self::wait_for) the other's
/// event. A stream can move to another thread. Dropping it waits for its work, unless a wait for
/// that work has already timed out.
pub struct Stream {
    id: u64,
    /// Absent once a submission has failed.
    queue: Option<Box<dyn Queue>>,
    pub(super) progress: Arc<Progress>,
    /// The last point that was submitted.
    pub(super) submitted: u64,
    /// Names the batch that is being recorded.
    batch: u64,
    commands: usize,
    /// How many of the batch's commands are waits, which all come at its start.
    waits: usize,
    holds: Vec<Hold>,
    pub(super) timeout: Option<Duration>,
    /// What is left of the staging that small uploads share.
    pub(super) staging: Option<OwnedRegion>,
    pub(super) device: Device,
}

impl Stream {
    pub(super) fn new(device: Device, queue: Box<dyn Queue>, progress: Arc<Progress>) -> Self {
        Self {
            id: unique_id(),
            queue: Some(queue),
            progress,
            submitted: 0,
            batch: unique_id(),
            commands: 0,
            waits: 0,
            holds: Vec::with_capacity(16),
            timeout: None,
            staging: None,
            device,
        }
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Bounds each wait that the stream makes: in [`synchronize`](Self::synchronize), in reading
    /// back, for room when much is pending, and on being dropped. At first there is no bound.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
        if let Some(queue) = &mut self.queue {
            queue.set_timeout(timeout);
        }
    }

    /// Queues a kernel. The count, types, sizes and device of the arguments and the size of the
    /// grid are checked first.
    ///
    /// # Safety
    ///
    /// A kernel is native code, which may reach any of the process's memory. The caller vouches
    /// that, with this grid and these arguments, it stays within the views that it is given, and
    /// writes none that it or [`Arg::read`] declares read-only.
    #[allow(unsafe_code)]
    #[inline]
    pub unsafe fn dispatch(
        &mut self,
        kernel: &Kernel,
        grid: impl Into<Grid>,
        args: &[Arg<'_>],
    ) -> Result<()> {
        self.run(kernel, grid.into(), args)
    }

    fn run(&mut self, kernel: &Kernel, grid: Grid, args: &[Arg<'_>]) -> Result<()> {
        let dispatch = kernel.check(self.device.0.id, grid, args)?;
        self.record(&Command::Dispatch(dispatch))?;
        if kernel.0.batch.load(Relaxed) != self.batch {
            kernel.0.batch.store(self.batch, Relaxed);
            self.holds.push(Hold::Resource(kernel.0.clone()));
        }
        Ok(())
    }

    /// Queues a graph and starts it. It reads what its buffers hold when its turn comes, and is
    /// kept at least until the next [`flush`](Self::flush), event or wait.
    pub fn launch(&mut self, graph: &Graph) -> Result<()> {
        self.replay(graph)?;
        let queue = self.queue.as_deref_mut().filter(|_| self.commands < BATCH_LAUNCHES);
        match queue.map_or(Ok(false), Queue::start) {
            Ok(true) => Ok(()),
            Ok(false) => self.flush(),
            Err(error) => Err(self.abandon(error)),
        }
    }

    /// Runs a graph, waits, and gives its time by the device's clock. The two readings go to the
    /// device together with the graph, so no delay on the host comes between them.
    pub fn time(&mut self, graph: &Graph) -> Result<Duration> {
        self.flush()?;
        let stamp = self.stamp()?;
        self.replay(graph)?;
        let end = self.timestamp()?;
        end.since(&Timestamp { stamp, ..end.clone() })
    }

    /// Takes `len` elements from the device's pool, with arbitrary values. Dropping the buffer
    /// returns them.
    ///
    /// The memory may be what this stream's earlier work is still using, so that a loop needs no
    /// more than one round does. Before another stream uses it, have that one wait for an event
    /// of this one.
    pub fn scratch<T: Element>(&mut self, len: usize) -> Result<Buffer<T>> {
        let device = &*self.device.0;
        let exact = device.size_of::<T>(len)?;
        let bytes = size_class(exact).min(device.info.limits.buffer_bytes);
        let stream = (!self.progress.is_stalled() && self.queue.is_some()).then_some(self.id);
        let pooled = device.scratch.take(bytes, stream).or_else(|| {
            device.collect();
            device.scratch.take(bytes, stream)
        });
        if let Some(lease) = pooled {
            return Ok(Buffer::new(lease, len));
        }
        match device.allocate(bytes, Placement::Device) {
            Ok(lease) => {
                device.scratch.adopt(&lease);
                Ok(Buffer::new(lease, len))
            }
            // Rounding up must not refuse what would fit.
            Err(Error::OverBudget { .. }) if bytes > exact => self.device.buffer(len),
            Err(error) => Err(error),
        }
    }

    /// Sends what has been queued to the device, without waiting for it.
    pub fn flush(&mut self) -> Result<()> {
        if self.commands == 0 && self.queue.is_some() {
            return Ok(());
        }
        let Some(queue) = self.queue.as_deref_mut() else { return Err(Error::StreamFailed) };
        let point = self.submitted + 1;
        self.progress.hold(point, &mut self.holds);
        (self.commands, self.batch) = (0, unique_id());
        queue.submit(point).map_err(|error| self.abandon(error))?;
        self.submitted = point;
        Ok(())
    }

    /// Gives up the queue. Some of the batch may be running, and its end will never be announced.
    #[cold]
    fn abandon(&mut self, error: Error) -> Error {
        let point = self.submitted + 1;
        self.progress.hold(point, &mut self.holds);
        if let Some(queue) = self.queue.take() {
            self.device.0.adopt(Orphan { _queue: queue, progress: self.progress.clone(), point });
        }
        error
    }

    /// Marks the end of the work queued so far, and starts that work.
    pub fn event(&mut self) -> Result<Event> {
        self.flush()?;
        Ok(Event { progress: self.progress.clone(), point: self.submitted })
    }

    /// Holds back later work until another stream's event is complete. The device does the
    /// waiting, unless the event is another device's: then this call does.
    pub fn wait_for(&mut self, event: &Event) -> Result<()> {
        if event.is_retired() || Arc::ptr_eq(&event.progress, &self.progress) {
            return Ok(());
        }
        if event.progress.device != self.device.0.id {
            return event.progress.wait(event.point, self.timeout);
        }
        if self.commands > self.waits {
            self.flush()?;
        }
        self.append(|queue| queue.wait_for(&*event.progress.timeline, event.point))?;
        self.waits += 1;
        self.holds.push(Hold::Upstream(event.clone()));
        Ok(())
    }

    /// Reads the device's clock when the work queued so far has finished, and starts that work.
    pub fn timestamp(&mut self) -> Result<Timestamp> {
        Ok(Timestamp { stamp: self.stamp()?, event: self.event()?, timeout: self.timeout })
    }

    fn stamp(&mut self) -> Result<Arc<dyn Stamp>> {
        let info = self.device.info();
        if !info.timestamps {
            return Err(Error::Unsupported { what: "a timestamp".into(), by: info.name.clone() });
        }
        let stamp = self.append(|queue| queue.timestamp())?;
        self.holds.push(Hold::Resource(Arc::new(stamp.clone())));
        Ok(stamp)
    }

    /// Waits until all its work has finished and what that held has been released.
    pub fn synchronize(&mut self) -> Result<()> {
        self.flush()?;
        self.progress.wait(self.submitted, self.timeout)
    }

    #[inline]
    fn replay(&mut self, graph: &Graph) -> Result<()> {
        if graph.0.device != self.device.0.id {
            return Err(Error::ForeignDevice { what: "graph" });
        }
        self.append(|queue| queue.replay(&*graph.0.program))?;
        if graph.0.batch.load(Relaxed) != self.batch {
            graph.0.batch.store(self.batch, Relaxed);
            self.holds.push(Hold::Resource(graph.0.clone()));
        }
        Ok(())
    }

    /// Records a checked command and holds its memory.
    #[inline]
    pub(super) fn record(&mut self, command: &Command<'_>) -> Result<()> {
        self.append(|queue| queue.record(command))?;
        match *command {
            Command::Dispatch(dispatch) => {
                for arg in dispatch.args {
                    if let Value::Buffer { region, .. } = &arg.0 {
                        self.hold(region);
                    }
                }
            }
            Command::Copy { to, from } => {
                self.hold(&to);
                self.hold(&from);
            }
            Command::Fill { to, .. } => self.hold(&to),
        }
        Ok(())
    }

    /// Makes room in the batch, then lets `add` put one thing into it.
    #[inline]
    fn append<T>(&mut self, add: impl FnOnce(&mut dyn Queue) -> Result<T>) -> Result<T> {
        if self.commands == BATCH_COMMANDS {
            self.flush()?;
        }
        if self.commands == 0 {
            self.begin_batch()?;
        }
        let Some(queue) = self.queue.as_deref_mut() else { return Err(Error::StreamFailed) };
        let added = add(queue)?;
        self.commands += 1;
        Ok(added)
    }

    fn begin_batch(&mut self) -> Result<()> {
        self.waits = 0;
        if self.submitted - self.progress.retired().min(self.submitted) >= MAX_IN_FLIGHT {
            self.progress.poll()?;
            self.progress.wait(self.submitted + 1 - MAX_IN_FLIGHT, self.timeout)?;
        }
        Ok(())
    }

    #[inline]
    fn hold(&mut self, region: &Region<'_>) {
        let allocation = &region.lease.0;
        if allocation.batch.load(Relaxed) == self.batch {
            return;
        }
        allocation.batch.store(self.batch, Relaxed);
        let claim =
            allocation.stream.compare_exchange(Allocation::NO_STREAM, self.id, Relaxed, Relaxed);
        if claim.is_err_and(|user| user != self.id) {
            allocation.stream.store(Allocation::MANY_STREAMS, Relaxed);
        }
        self.holds.push(Hold::Resource(allocation.clone()));
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Nobody is left to hear of a failure. What it leaves unfinished is kept below.
        if self.flush().is_ok() && !self.progress.is_stalled() {
            let _ = self.progress.wait(self.submitted, self.timeout);
        }
        if let Some(queue) = self.queue.take()
            && !self.progress.has_retired(self.submitted)
        {
            self.device.0.adopt(Orphan {
                _queue: queue,
                progress: self.progress.clone(),
                point: self.submitted,
            });
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("device", &self.device).finish_non_exhaustive()
    }
}
