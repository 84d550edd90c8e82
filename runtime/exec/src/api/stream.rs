//! Work that runs in order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, mem};

use super::device::Device;
use super::event::Event;
use super::graph::Graph;
use super::kernel::Kernel;
use super::pool::size_class;
use super::progress::{Hold, Progress};
use super::watcher;
use crate::error::{Error, Result};
use crate::id::unique_id;
use crate::memory::allocation::{Allocation, EarlierWork, Lease, OwnedRegion, Region};
use crate::memory::arg::{Arg, Value};
use crate::memory::buffer::Buffer;
use crate::process::ProcessLocal;
use crate::traits::{BATCH_COMMANDS, Command, MAX_IN_FLIGHT, Placement, Queue};
use crate::types::element::Plain;
use crate::types::grid::Grid;

/// Announcing the end of a batch can cost a third of a launch, so this many may share one.
const BATCH_LAUNCHES: usize = 8;

/// A queue of work on a device. Each operation sees the results of those before it.
///
/// Operations return at once and are sent to the device in batches: when a batch is full, and by
/// [`flush`](Self::flush), [`event`](Self::event), [`launch`](Self::launch) and anything that
/// waits. Different streams are unordered unless one [waits for](Self::wait_for) the other's
/// event. A stream can move to another thread. Dropping it waits for its work, unless a wait for
/// that work has already timed out: then the work is left to run, and what it holds is freed when it
/// has finished.
pub struct Stream {
    id: u64,
    /// Absent once a submission has failed.
    queue: Option<ProcessLocal<Box<dyn Queue>>>,
    pub(crate) progress: Arc<Progress>,
    /// The last point that was submitted.
    pub(crate) submitted: u64,
    /// Names the batch that is being recorded.
    batch: u64,
    commands: usize,
    /// How many of the batch's commands are waits, which all come at its start.
    waits: usize,
    pub(crate) holds: Vec<Hold>,
    pub(crate) timeout: Option<Duration>,
    /// What is left of the staging that small uploads share.
    pub(crate) staging: Option<OwnedRegion>,
    pub(crate) device: Device,
}

impl Device {
    /// Makes a stream.
    pub fn stream(&self) -> Result<Stream> {
        let queue = self.0.raw.own()?.queue()?;
        Ok(Stream {
            id: unique_id(),
            progress: Arc::new(Progress::new(self.0.id, queue.timeline())),
            queue: Some(ProcessLocal::new(queue)),
            submitted: 0,
            batch: unique_id(),
            commands: 0,
            waits: 0,
            holds: Vec::with_capacity(16),
            timeout: None,
            staging: None,
            device: self.clone(),
        })
    }
}

impl Stream {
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

    /// Queues a kernel.
    ///
    /// # Errors
    ///
    /// The count, types, sizes, alignment and device of the arguments and the size of the grid are
    /// checked first. Such an error [names the kernel](Error::kernel), queues nothing and leaves
    /// the stream usable. So does [`Error::ScratchInUse`]. When the batch is full, the errors of
    /// [`flush`](Self::flush) and of a wait can come from here too.
    ///
    /// # Safety
    ///
    /// A kernel is native code, which may reach any of the process's memory. The caller vouches for
    /// all of the following.
    ///
    /// - With this grid and these arguments, the kernel stays within the views that it is given.
    ///   It writes none that it or [`Arg::read`] declares read-only, and follows no address that
    ///   was not passed as a view: only arguments are kept alive for it.
    /// - That holds for what the buffers contain *when it runs*, which is after this returns. A
    ///   kernel that takes an index or a length from a buffer depends on all earlier writes to it,
    ///   those of safe calls such as [`upload`](Self::upload) included. A new buffer, and scratch,
    ///   hold arbitrary values.
    /// - Until it has finished, no other stream writes what it reads, or uses what it writes, unless
    ///   the kernel stays within its views even then. Order such work with
    ///   [`wait_for`](Self::wait_for). Later work on this stream needs no care, nor does dropping a
    ///   buffer, a kernel or the stream.
    /// - The code is valid, and does nothing that its language leaves undefined, such as a barrier
    ///   that only some threads reach.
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
        let args = kernel.spread(args)?;
        let dispatch = kernel.check(self.device.0.id, grid, &args)?;
        self.record(&Command::Dispatch(dispatch))
            .map_err(|error| error.in_kernel(&kernel.0.name))?;
        if kernel.0.batch.load(Relaxed) != self.batch {
            kernel.0.batch.store(self.batch, Relaxed);
            self.holds.push(Hold::Resource(kernel.0.clone()));
        }
        Ok(())
    }

    /// Queues a graph and starts it. It reads what its buffers hold when its turn comes, and is
    /// kept at least until the next [`flush`](Self::flush), event or wait.
    pub fn launch(&mut self, graph: &Graph) -> Result<()> {
        self.admit(graph)?;
        self.replay(graph)?;
        let queue = self.queue.as_deref_mut().filter(|_| self.commands < BATCH_LAUNCHES);
        match queue.map_or(Ok(false), |queue| queue.start()) {
            Ok(true) => Ok(()),
            Ok(false) => self.flush(),
            Err(error) => Err(self.abandon(error)),
        }
    }

    /// Takes `len` elements from the device's pool, with arbitrary values. Dropping the buffer
    /// returns them.
    ///
    /// The memory may be what this stream's earlier work is still using, so that a loop needs no
    /// more than one round does. Another stream that is given the buffer waits for that earlier
    /// work by itself. It cannot wait for work that this stream has not yet sent to the device, and
    /// then fails with [`Error::ScratchInUse`]; call [`flush`](Self::flush) or
    /// [`event`](Self::event) before you hand the buffer over.
    pub fn scratch<T: Plain>(&mut self, len: usize) -> Result<Buffer<T>> {
        let device = &*self.device.0;
        let exact = device.size_of::<T>(len)?;
        let bytes = size_class(exact).min(device.info.limits.buffer_bytes);
        let pooled = self.pooled_scratch(bytes).or_else(|| {
            device.collect_some(&self.progress);
            self.pooled_scratch(bytes)
        });
        if let Some(lease) = pooled {
            return Ok(Buffer::new(lease, len));
        }
        match device.allocate(bytes, Placement::Device) {
            Ok(block) => Ok(Buffer::new(Lease::new(device.scratch.adopt(block)), len)),
            // Rounding up must not refuse what would fit.
            Err(Error::OverBudget { .. }) if bytes > exact => self.device.buffer(len),
            Err(error) => Err(error),
        }
    }

    fn pooled_scratch(&self, bytes: u64) -> Option<Arc<Lease>> {
        let pool = &self.device.0.scratch;
        if self.queue.is_some()
            && !self.progress.is_stalled()
            && let Some(allocation) = pool.take_pending(bytes, self.id)
        {
            let is_unsent = allocation.batch.load(Relaxed) == self.batch;
            let earlier = EarlierWork {
                stream: self.id,
                progress: Arc::<Progress>::downgrade(&self.progress),
                point: self.submitted + u64::from(is_unsent),
            };
            return Some(Arc::new(Lease { allocation, earlier: Some(earlier) }));
        }
        pool.take_idle(bytes).map(Lease::new)
    }

    /// Orders what comes next after the work that another stream did under an earlier lease.
    #[inline]
    fn follow_earlier_work(&mut self, lease: &Lease) -> Result<()> {
        match &lease.earlier {
            Some(earlier) if earlier.stream != self.id => self.wait_for_earlier(earlier),
            _ => Ok(()),
        }
    }

    #[cold]
    fn wait_for_earlier(&mut self, earlier: &EarlierWork) -> Result<()> {
        // Unfinished work keeps its stream's progress alive.
        let Some(progress) = earlier.progress.upgrade() else { return Ok(()) };
        let progress: Arc<Progress> = progress.downcast().expect("a stream stored its progress");
        if progress.submitted() < earlier.point {
            return Err(Error::ScratchInUse { kernel: None });
        }
        self.wait_for(&Event { progress, point: earlier.point })
    }

    /// Sends what has been queued to the device, without waiting for it.
    pub fn flush(&mut self) -> Result<()> {
        self.queue()?;
        if self.commands == 0 {
            return Ok(());
        }
        let point = self.end_batch();
        self.queue()?.submit(point).map_err(|error| self.abandon(error))?;
        self.submitted = point;
        self.progress.set_submitted(point);
        Ok(())
    }

    #[inline]
    fn queue(&mut self) -> Result<&mut dyn Queue> {
        let Some(queue) = &mut self.queue else { return Err(Error::StreamFailed) };
        Ok(&mut **queue.own_mut()?)
    }

    /// Keeps what the batch holds until its point, which this returns.
    #[inline]
    fn end_batch(&mut self) -> u64 {
        let point = self.submitted + 1;
        if self.progress.hold(point, &mut self.holds) {
            self.device.0.list(&self.progress);
        }
        (self.commands, self.batch) = (0, unique_id());
        point
    }

    /// Gives up the queue. Some of the batch may be running, and its end will never be announced,
    /// so neither the queue nor what the batch holds is ever freed.
    #[cold]
    fn abandon(&mut self, error: Error) -> Error {
        self.end_batch();
        mem::forget((self.queue.take(), self.progress.clone()));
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
        self.append(|queue| queue.wait_for(&**event.progress.timeline, event.point))?;
        self.waits += 1;
        self.holds.push(Hold::Upstream(event.progress.clone(), event.point));
        Ok(())
    }

    /// Waits until all its work has finished and what that held has been released.
    pub fn synchronize(&mut self) -> Result<()> {
        self.flush()?;
        self.progress.wait(self.submitted, self.timeout)
    }

    /// Does all that must come before a graph's work in this stream.
    #[inline]
    pub(crate) fn admit(&mut self, graph: &Graph) -> Result<()> {
        if graph.0.plan.device != self.device.0.id {
            return Err(Error::ForeignDevice { what: "graph", kernel: None });
        }
        graph.0.program(&self.device)?;
        graph.0.plan.lent_early.values().try_for_each(|lease| self.follow_earlier_work(lease))
    }

    /// Queues a graph that was admitted.
    #[inline]
    pub(crate) fn replay(&mut self, graph: &Graph) -> Result<()> {
        let program = graph.0.program(&self.device)?;
        self.append(|queue| queue.replay(program))?;
        self.hold_graph(graph);
        Ok(())
    }

    #[inline]
    pub(crate) fn hold_graph(&mut self, graph: &Graph) {
        if graph.0.batch.load(Relaxed) != self.batch {
            graph.0.batch.store(self.batch, Relaxed);
            self.holds.push(Hold::Resource(graph.0.clone()));
        }
    }

    /// Records a checked command and holds its memory.
    #[inline(always)]
    pub(crate) fn record(&mut self, command: &Command<'_>) -> Result<()> {
        each_region(command, |region| self.follow_earlier_work(region.lease))?;
        self.append(|queue| queue.record(command))?;
        each_region(command, |region| {
            self.hold(region);
            Ok(())
        })
    }

    /// Makes sure that this many commands more go to the device in one batch.
    #[inline]
    pub(crate) fn reserve(&mut self, commands: usize) -> Result<()> {
        if self.commands + commands > BATCH_COMMANDS { self.flush() } else { Ok(()) }
    }

    /// Makes room in the batch, then lets `add` put one thing into it.
    #[inline]
    pub(crate) fn append<T>(&mut self, add: impl FnOnce(&mut dyn Queue) -> Result<T>) -> Result<T> {
        self.reserve(1)?;
        if self.commands == 0 {
            self.begin_batch()?;
        }
        let added = add(self.queue()?)?;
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
        let allocation = &region.lease.allocation;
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

#[inline(always)]
fn each_region(
    command: &Command<'_>,
    mut visit: impl FnMut(&Region<'_>) -> Result<()>,
) -> Result<()> {
    match command {
        Command::Dispatch(dispatch) => dispatch.args.iter().try_for_each(|arg| match &arg.0 {
            Value::Buffer { region, .. } => visit(region),
            _ => Ok(()),
        }),
        Command::Copy { to, from } => visit(to).and_then(|()| visit(from)),
        Command::Fill { to, .. } => visit(to),
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.progress.timeline.is_inherited() {
            return;
        }
        let finished = if self.progress.is_stalled() { self.flush() } else { self.synchronize() };
        if let Err(error) = finished {
            log::debug!("dropping a stream whose work has not finished: {}", error.message());
        }
        if let Some(queue) = self.queue.take()
            && !self.progress.has_retired(self.submitted)
        {
            let driver = Arc::clone(&self.device.0.driver);
            watcher::keep_until_finished(&self.progress, Box::new((queue, driver)));
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("device", &self.device).finish_non_exhaustive()
    }
}
