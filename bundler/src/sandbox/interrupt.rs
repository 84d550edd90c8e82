//! Holds Ctrl-C and its kin back while a container runs, so that the container can be stopped.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::flag;

struct Flags {
    /// While set, signals end the process as they would with no handler.
    idle: Arc<AtomicBool>,
    received: Arc<AtomicBool>,
}

static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    let flags = Flags { idle: Arc::new(AtomicBool::new(true)), received: Arc::default() };
    // Handling a signal that the caller ignores would undo `nohup`.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let nohup = mask.is_some_and(|ignored| ignored >> (SIGHUP - 1) & 1 == 1);
    for signal in [SIGINT, SIGTERM, SIGQUIT].into_iter().chain((!nohup).then_some(SIGHUP)) {
        flag::register_conditional_default(signal, flags.idle.clone())
            .and_then(|_| flag::register(signal, flags.received.clone()))
            .expect("these signals can be handled");
    }
    flags
});

/// While this lives, signals are noted and do not end the process.
pub struct Deferred(());

impl Deferred {
    pub fn new() -> Self {
        FLAGS.received.store(false, SeqCst);
        FLAGS.idle.store(false, SeqCst);
        Self(())
    }

    pub fn received(&self) -> bool {
        FLAGS.received.load(SeqCst)
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        FLAGS.idle.store(true, SeqCst);
    }
}
