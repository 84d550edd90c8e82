//! How far a stream has got, and the release of resources as the device passes its points.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hrx_install::sync::lock;

use crate::error::{Error, Result};
use crate::process::ProcessLocal;
use crate::traits::{MAX_IN_FLIGHT, Timeline};

/// Something that pending work depends on.
pub(crate) enum Hold {
    /// Memory, a kernel, a graph or a timestamp.
    Resource(#[expect(dead_code, reason = "held only to be dropped")] Arc<dyn Any + Send + Sync>),
    /// A point of another stream, which has finished once this has.
    Upstream(Arc<Progress>, u64),
}

/// A stream's submitted work, shared with its events.
pub(crate) struct Progress {
    pub device: u64,
    held: Mutex<Held>,
    /// The last point that was handed to the device.
    submitted: AtomicU64,
    /// The last point that has finished and whose resources have been released.
    retired: AtomicU64,
    /// The last point that a wait gave up on.
    overdue: AtomicU64,
    pub timeline: ProcessLocal<Arc<dyn Timeline>>,
}

struct Held {
    /// What each unfinished submission holds, oldest first.
    holds: VecDeque<(u64, Hold)>,
    /// Whether the device has this among its streams that hold something.
    is_listed: bool,
}

impl Progress {
    pub fn new(device: u64, timeline: Arc<dyn Timeline>) -> Self {
        let holds = VecDeque::with_capacity(2 * MAX_IN_FLIGHT as usize);
        Self {
            device,
            held: Mutex::new(Held { holds, is_listed: false }),
            submitted: 0.into(),
            retired: 0.into(),
            overdue: 0.into(),
            timeline: ProcessLocal::new(timeline),
        }
    }

    /// Keeps these until `point` has finished. True asks the caller to list this with its device.
    #[inline]
    #[must_use]
    pub fn hold(&self, point: u64, holds: &mut Vec<Hold>) -> bool {
        if holds.is_empty() {
            return false;
        }
        let mut held = lock(&self.held);
        // A launch of a graph has one, for which this is cheaper than `extend`.
        for hold in holds.drain(..) {
            held.holds.push_back((point, hold));
        }
        !std::mem::replace(&mut held.is_listed, true)
    }

    /// Whether it still holds anything. If not, the caller takes it off the device's list.
    pub fn stays_listed(&self) -> bool {
        let mut held = lock(&self.held);
        held.is_listed = !held.holds.is_empty();
        held.is_listed
    }

    #[inline]
    pub fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    #[inline]
    pub fn set_submitted(&self, point: u64) {
        self.submitted.store(point, Release);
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
        self.retire(self.timeline.own()?.reached()?)
    }

    pub fn wait(&self, point: u64, timeout: Option<Duration>) -> Result<()> {
        if self.has_retired(point) {
            return Ok(());
        }
        if !self.timeline.own()?.wait(point, timeout)? {
            return Err(self.give_up(point, timeout.unwrap_or(Duration::MAX)));
        }
        self.retire(point)
    }

    /// Notes that a wait for `point` ran out.
    pub fn give_up(&self, point: u64, after: Duration) -> Error {
        self.overdue.fetch_max(point, Release);
        Error::Timeout { after }
    }

    /// Releases everything up to a finished point, with all the points that it waited for. A chain
    /// of streams may be of any length, so this does not recurse.
    fn retire(&self, point: u64) -> Result<()> {
        let mut chain: Vec<(Arc<Self>, u64)> = Vec::new();
        loop {
            let (progress, point) = chain.last().map_or((self, point), |(up, at)| (&**up, *at));
            match progress.release(point) {
                Some((upstream, point)) => {
                    // It has ended, so this returns at once, but it fails if the work never ran.
                    upstream.timeline.wait(point, None)?;
                    chain.push((upstream, point));
                }
                None if chain.pop().is_none() => return Ok(()),
                None => {}
            }
        }
    }

    /// Releases what is held up to `point`, and only then announces it. Stops at a point of another
    /// stream that must be retired first, and returns that.
    ///
    /// Resources are dropped under the lock, so a second waiter cannot return while the first is
    /// still releasing. Other streams are retired outside it, because two may wait on each other.
    fn release(&self, point: u64) -> Option<(Arc<Self>, u64)> {
        if self.has_retired(point) {
            return None;
        }
        let holds = &mut lock(&self.held).holds;
        while let Some((_, hold)) = holds.front().filter(|(at, _)| *at <= point) {
            match hold {
                Hold::Upstream(other, at) if !other.has_retired(*at) => {
                    return Some((other.clone(), *at));
                }
                _ => drop(holds.pop_front()),
            }
        }
        self.retired.fetch_max(point, Release);
        None
    }
}
