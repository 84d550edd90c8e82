//! How far a GPU queue has got. Each submission ends by counting its own signal down to zero.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hrx_install::sync::lock;

use super::Gpu;
use super::signal::Signal;
use crate::error::{Error, Result};
use crate::memory::allocation::own;
use crate::traits::{self, MAX_IN_FLIGHT};

const SLOTS: u64 = MAX_IN_FLIGHT + 1;

pub struct Timeline {
    state: Mutex<State>,
    reached: AtomicU64,
    gpu: Arc<Gpu>,
}

struct State {
    /// The signal of point `n` is at `n % SLOTS`, until it is needed for a later point.
    signals: Vec<Arc<Signal>>,
    submitted: u64,
}

impl Timeline {
    pub fn new(gpu: Arc<Gpu>) -> Result<Self> {
        let signals =
            (0..SLOTS).map(|_| gpu.signals.take().map(Arc::new)).collect::<Result<_>>()?;
        Ok(Self { state: Mutex::new(State { signals, submitted: 0 }), reached: 0.into(), gpu })
    }

    /// The last point that was seen to be reached.
    #[inline]
    pub fn seen(&self) -> u64 {
        self.reached.load(Ordering::Acquire)
    }

    /// Readies the signal of the next point and returns its address.
    #[inline]
    pub fn begin(&self, point: u64) -> Result<u64> {
        let mut state = lock(&self.state);
        // The slot's last point has finished, but that may have been learnt through another queue.
        if point - self.seen() > SLOTS {
            self.advance(&state);
        }
        let signal = &mut state.signals[(point % SLOTS) as usize];
        // Another queue that waits on the slot's last point may not have looked at it yet.
        if Arc::strong_count(signal) > 1 {
            *signal = Arc::new(self.gpu.signals.take()?);
        }
        signal.arm();
        let address = signal.address;
        state.submitted = point;
        Ok(address)
    }

    /// The signal of a submitted point, unless that has been reached.
    pub fn pending(&self, point: u64) -> Option<Arc<Signal>> {
        let state = lock(&self.state);
        (self.advance(&state) < point).then(|| state.signals[(point % SLOTS) as usize].clone())
    }

    /// Looks at the signals, and makes no system call.
    pub fn poll(&self) -> u64 {
        self.advance(&lock(&self.state))
    }

    fn advance(&self, state: &State) -> u64 {
        let mut reached = self.seen();
        while reached < state.submitted && state.signals[((reached + 1) % SLOTS) as usize].is_done()
        {
            reached += 1;
        }
        self.reached.store(reached, Ordering::Release);
        reached
    }
}

impl traits::Timeline for Timeline {
    fn reached(&self) -> Result<u64> {
        let state = lock(&self.state);
        let (before, reached) = (self.seen(), self.advance(&state));
        let stuck = reached == before && reached < state.submitted;
        drop(state);
        if stuck {
            self.gpu.check()?;
        }
        Ok(reached)
    }

    fn wait(&self, point: u64, timeout: Option<Duration>) -> Result<bool> {
        self.gpu.wait_until(timeout, || self.seen() >= point || self.poll() >= point)
    }
}

/// The signal of a dispatch that does nothing, on which firmware notes the time.
pub struct Stamp {
    pub signal: Signal,
    pub hertz: u64,
}

impl traits::Stamp for Stamp {
    fn since(&self, earlier: &dyn traits::Stamp) -> Result<Duration> {
        let (from, to) = (own::<Self>(earlier).signal.end_tick(), self.signal.end_tick());
        if from == 0 || to == 0 || self.hertz == 0 {
            return Err(Error::Driver {
                call: "reading a timestamp",
                status: "no time from the firmware".into(),
            });
        }
        let nanoseconds =
            u128::from(to.saturating_sub(from)) * 1_000_000_000 / u128::from(self.hertz);
        Ok(Duration::from_nanos(nanoseconds.try_into().unwrap_or(u64::MAX)))
    }
}
