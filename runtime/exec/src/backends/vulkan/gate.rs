//! Keeping other threads out of a CPU driver while the process exits.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// How long a call that comes too late is held back. The process has usually ended by then. If it
/// has not, an exit handler may be waiting for this very thread, so the call fails.
const HOLD: Duration = Duration::from_secs(2);

/// What a device's driver is doing for the program.
#[derive(Default)]
pub(super) struct Gate {
    pub is_cpu: bool,
    /// The thread that is exiting, or zero.
    exiting: AtomicI32,
    calls: AtomicUsize,
    /// Submissions that are not yet known to have finished, where there are receipts to count.
    pub unfinished: AtomicUsize,
}

/// A call that starts work or runs the driver's compiler, until this is dropped.
pub(super) struct Call<'a>(&'a Gate);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, SeqCst);
    }
}

pub(super) fn this_thread() -> i32 {
    unsafe extern "C" {
        safe fn gettid() -> i32;
    }
    gettid()
}

impl Gate {
    /// Only a CPU driver's gate ever closes.
    pub fn new(is_cpu: bool) -> Self {
        Self { is_cpu, ..Self::default() }
    }

    #[inline]
    pub fn enter(&self) -> Result<Option<Call<'_>>> {
        if self.is_cpu { self.count_call().map(Some) } else { Ok(None) }
    }

    fn count_call(&self) -> Result<Call<'_>> {
        self.calls.fetch_add(1, SeqCst);
        let (call, exiting) = (Call(self), self.exiting.load(SeqCst));
        if exiting == 0 || exiting == this_thread() {
            return Ok(call);
        }
        drop(call);
        thread::sleep(HOLD);
        Err(Error::DeviceLost { cause: "the process is exiting".into() })
    }

    /// Lets only this thread in from now on. True means that a CPU driver may still be at work.
    pub fn close(&self) -> bool {
        self.exiting.store(this_thread(), SeqCst);
        self.is_cpu && (self.calls.load(SeqCst) > 0 || self.unfinished.load(SeqCst) > 0)
    }

    /// Waits for the calls that got in. False means that one was still there at the deadline.
    pub fn empties(&self, deadline: Instant) -> bool {
        while self.calls.load(SeqCst) > 0 {
            if Instant::now() >= deadline {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
        true
    }
}
