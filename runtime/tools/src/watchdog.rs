//! Ends a process whose compiler hangs or eats memory. A native compiler cannot be stopped in any
//! other way.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// How often the limits are checked.
const INTERVAL: Duration = Duration::from_millis(10);

/// The limit that was passed.
#[derive(Clone, Copy, Debug)]
pub enum Exceeded {
    /// The work took longer than this.
    Time(Duration),
    /// The process's resident memory grew by more than this many bytes.
    Memory(u64),
}

/// Runs `work`, and aborts the process if that takes longer than `limit`.
pub fn within<T>(limit: Duration, work: impl FnOnce() -> T) -> T {
    limited(limit, u64::MAX, |_| std::process::abort(), work)
}

/// Runs `work`. If that passes a limit, calls `report` and ends the process with status 1.
pub fn limited<T>(
    time: Duration,
    memory: u64,
    report: impl FnOnce(Exceeded) + Send,
    work: impl FnOnce() -> T,
) -> T {
    let (started, before) = (Instant::now(), resident_bytes());
    std::thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            let exceeded = loop {
                if done.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout) {
                    return;
                } else if started.elapsed() > time {
                    break Exceeded::Time(time);
                } else if resident_bytes().saturating_sub(before) > memory {
                    break Exceeded::Memory(memory);
                }
            };
            report(exceeded);
            // `exit` would run the compiler's destructors while it is still at work.
            signal_hook::low_level::exit(1);
        });
        work()
    })
}

/// Zero where `/proc` is not mounted.
fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).unwrap_or(0u64) << 10
}
