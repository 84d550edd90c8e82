//! Points in a stream, and the release of resources as the device passes them.

use std::any::Any;
use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::backend::{MAX_IN_FLIGHT, Stamp, Timeline};
use super::{Error, Result, lock};

/// Something that pending work depends on.
pub(super) enum Hold {
    /// Memory, a kernel, a graph or a timestamp.
    Resource(#[expect(dead_code, reason = "held only to be dropped")] Arc<dyn Any + Send + Sync>),
    /// Another stream's work, which has finished once this has.
    Upstream(Event),
}

/// A stream's submitted work, shared with its events.
pub(super) struct Progress {
    pub device: u64,
    /// What each unfinished submission holds, oldest first.
    held: Mutex<VecDeque<(u64, Hold)>>,
    /// The last point that has finished and whose resources have been released.
    retired: AtomicU64,
    /// The last point that a wait gave up on.
    overdue: AtomicU64,
    pub timeline: Arc<dyn Timeline>,
}

impl Progress {
    pub fn new(device: u64, timeline: Arc<dyn Timeline>) -> Self {
        let held = Mutex::new(VecDeque::with_capacity(2 * MAX_IN_FLIGHT as usize));
        Self { device, held, retired: 0.into(), overdue: 0.into(), timeline }
    }

    /// Keeps these until `point` has finished.
    #[inline]
    pub fn hold(&self, point: u64, holds: &mut Vec<Hold>) {
        if !holds.is_empty() {
            lock(&self.held).extend(holds.drain(..).map(|hold| (point, hold)));
        }
    }

    #[inline]
    pub fn retired(&self) -> u64 {
        self.retired.load(Acquire)
    }

    #[inline]
    pub fn has_retired(&self, point: u64) -> bool {
        self.retired() >= point
    }

    /// Whether work that a wait gave up on is still unfinished.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        !self.has_retired(self.overdue.load(Acquire))
    }

    /// Retires whatever has finished, without waiting.
    pub fn poll(&self) -> Result<()> {
        self.retire(self.timeline.reached()?);
        Ok(())
    }

    pub fn wait(&self, point: u64, timeout: Option<Duration>) -> Result<()> {
        if !self.has_retired(point) {
            if !self.timeline.wait(point, timeout)? {
                self.overdue.fetch_max(point, Release);
                return Err(Error::Timeout { after: timeout.unwrap_or(Duration::MAX) });
            }
            self.retire(point);
        }
        Ok(())
    }

    /// Releases everything up to a finished point, and only then announces it.
    ///
    /// Resources are dropped under the lock, so a second waiter cannot return while the first is
    /// still releasing. Upstream events are retired outside it, because two streams may wait on
    /// each other; oldest first, so the recursion is no deeper than there are streams.
    fn retire(&self, point: u64) {
        while !self.has_retired(point) {
            let mut held = lock(&self.held);
            let upstream = loop {
                match held.front().filter(|(at, _)| *at <= point) {
                    Some((_, Hold::Upstream(event))) if !event.is_retired() => break event.clone(),
                    Some(_) => drop(held.pop_front()),
                    None => {
                        self.retired.fetch_max(point, Release);
                        return;
                    }
                }
            };
            drop(held);
            upstream.progress.retire(upstream.point);
        }
    }
}

/// A point in a stream, from [`Stream::event`](super::Stream::event).
///
/// Once it is seen to be complete, all earlier work on that stream has finished, along with the
/// work that it waited for, and everything that only that work kept alive has been released.
#[derive(Clone)]
pub struct Event {
    pub(super) progress: Arc<Progress>,
    pub(super) point: u64,
}

impl Event {
    pub(super) fn is_retired(&self) -> bool {
        self.progress.has_retired(self.point)
    }

    /// Whether the stream has got this far. Doesn't wait.
    pub fn is_complete(&self) -> Result<bool> {
        if !self.is_retired() {
            self.progress.poll()?;
        }
        Ok(self.is_retired())
    }

    /// Waits for as long as it takes.
    pub fn wait(&self) -> Result<()> {
        self.progress.wait(self.point, None)
    }

    /// Waits, or fails with [`Error::Timeout`]. The work then goes on, keeps its memory, and can
    /// be waited for again.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.progress.wait(self.point, Some(timeout))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("point", &self.point).finish_non_exhaustive()
    }
}

/// A reading of the device's clock, from [`Stream::timestamp`](super::Stream::timestamp).
#[derive(Clone)]
pub struct Timestamp {
    pub(super) stamp: Arc<dyn Stamp>,
    pub(super) event: Event,
    pub(super) timeout: Option<Duration>,
}

impl Timestamp {
    /// The device time from `earlier` to this reading, or zero if this one came first. Waits for
    /// both, within their streams' timeouts.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        if self.event.progress.device != earlier.event.progress.device {
            return Err(Error::ForeignDevice { what: "timestamp" });
        }
        for Self { event, timeout, .. } in [self, earlier] {
            event.progress.wait(event.point, *timeout)?;
        }
        self.stamp.since(&*earlier.stamp)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timestamp").field(&self.event).finish()
    }
}
