//! Ends a child process whose compiler hangs.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Runs `work`, and aborts the process if that takes longer than `limit`.
pub fn within<T>(limit: Duration, work: impl FnOnce() -> T) -> T {
    let (_working, done) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if done.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            std::process::abort();
        }
    });
    work()
}
