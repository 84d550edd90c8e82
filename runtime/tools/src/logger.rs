//! The log that `--verbose` shows.

use std::time::Instant;

use log::{LevelFilter, Log, Metadata, Record};

use crate::terminal;

struct Logger {
    start: Instant,
}

impl Log for Logger {
    /// Only the crates of hrx are shown. An HTTP library may log a URL with its token.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("hrx")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let seconds = self.start.elapsed().as_secs_f64();
            terminal::debug(format_args!("[{seconds:.3} s] {}", record.args()));
        }
    }

    fn flush(&self) {}
}

/// Writes the log to standard error from now on.
pub fn enable() {
    if log::set_logger(Box::leak(Box::new(Logger { start: Instant::now() }))).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}
