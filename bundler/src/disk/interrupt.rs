//! What Ctrl-C and its kin do: they remove temporary files and end the process, but while a
//! container runs they are only noted, so that the container can be stopped.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

/// What a signal would find.
pub struct State {
    /// How many containers are running.
    deferred: usize,
    received: bool,
    temporary: Vec<PathBuf>,
}

static STATE: Mutex<State> =
    Mutex::new(State { deferred: 0, received: false, temporary: Vec::new() });

/// Keeps signals waiting until the result is dropped. If one is already being handled, this never
/// returns, so nothing that follows can come from half-removed files.
pub fn hold() -> MutexGuard<'static, State> {
    hrx_install::sync::lock(&STATE)
}

fn listen() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // Handling a signal that the caller ignores would undo `nohup`.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let nohup = mask.is_some_and(|ignored| ignored >> (SIGHUP - 1) & 1 == 1);
        let wanted = [SIGINT, SIGTERM, SIGQUIT].into_iter().chain((!nohup).then_some(SIGHUP));
        let mut signals = Signals::new(wanted).expect("these signals can be handled");
        std::thread::spawn(move || signals.forever().for_each(handle));
    });
}

fn handle(signal: i32) {
    let mut state = hold();
    state.received = true;
    if state.deferred == 0 {
        // Other threads go on writing until they find their directory gone.
        for path in state.temporary.iter().cycle().take(3 * state.temporary.len()) {
            if let Err(error) = hrx_install::files::remove(path) {
                log::debug!("{}", error.message());
            }
        }
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}

/// Has `path` removed if a signal ends the process. No other process may use that name later.
pub fn temporary(path: &Path) {
    listen();
    hold().temporary.push(path.to_owned());
}

/// While this lives, signals are noted and do not end the process.
pub struct Deferred(());

impl Deferred {
    pub fn new() -> Self {
        listen();
        hold().deferred += 1;
        Self(())
    }

    pub fn received(&self) -> bool {
        hold().received
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        hold().deferred -= 1;
    }
}
