//! Points in a stream.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::progress::Progress;
use super::watcher;
use crate::error::{Error, Result};
use crate::process::ProcessLocal;
use crate::traits::Stamp;

/// A point in a stream, from [`Stream::event`](crate::Stream::event).
///
/// Once it is seen to be complete, all earlier work on that stream has finished, along with the
/// work that it waited for, and everything that only that work kept alive has been released.
///
/// It is also a future, on any executor: `event.await` is [`wait`](Self::wait) without the blocked
/// thread. One thread of the library follows all such futures.
#[derive(Clone)]
pub struct Event {
    pub(crate) progress: Arc<Progress>,
    pub(crate) point: u64,
}

impl Event {
    pub(crate) fn is_retired(&self) -> bool {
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

    /// Waits, or fails with [`Error::Timeout`]. The work is not stopped: it keeps its memory, and
    /// can be waited for again.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.progress.wait(self.point, Some(timeout))
    }

    /// Is ready once this is complete. Otherwise the task is woken then, or at `deadline`.
    pub(crate) fn poll_until(
        &self,
        deadline: Option<Instant>,
        task: &Context<'_>,
    ) -> Poll<Result<()>> {
        if self.is_complete()? {
            return Poll::Ready(Ok(()));
        }
        watcher::wake_at(&self.progress, self.point, deadline, task.waker())?;
        Poll::Pending
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_until(None, task)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("point", &self.point).finish_non_exhaustive()
    }
}

/// A reading of the device's clock, from [`Stream::timestamp`](crate::Stream::timestamp).
#[derive(Clone)]
pub struct Timestamp {
    pub(crate) stamp: Arc<ProcessLocal<Arc<dyn Stamp>>>,
    pub(crate) event: Event,
    pub(crate) timeout: Option<Duration>,
}

impl Timestamp {
    /// The device time from `earlier` to this reading, or zero if this one came first. Waits for
    /// both, within their streams' timeouts.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        if self.event.progress.device != earlier.event.progress.device {
            return Err(Error::ForeignDevice { what: "timestamp", kernel: None });
        }
        for Self { event, timeout, .. } in [self, earlier] {
            event.progress.wait(event.point, *timeout)?;
        }
        self.stamp.own()?.since(&***earlier.stamp)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timestamp").field(&self.event).finish()
    }
}
