//! The one thread that follows work which no thread of the program is waiting for: it wakes
//! futures, and frees what a dropped stream left running. It ends when there is none.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{mem, thread};

use hrx_install::sync::lock;

use super::progress::Progress;
use crate::error::{Error, Result};
use crate::process::{PerProcess, enter_background};

/// No call waits for the first of several devices, so the thread polls. It pauses for an eighth of
/// the time since it was last given something, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE_FOR_FUTURES: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// How long it stays with nothing to follow, so that a loop does not start a thread each round.
const LINGER: Duration = Duration::from_secs(1);

static WATCHER: PerProcess<Watcher> = PerProcess::new();

#[derive(Default)]
struct Watcher {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By the address of their `Progress`.
    streams: HashMap<usize, Watch>,
    /// When the thread was last given something. Nothing while there is no thread.
    last_added: Option<Instant>,
}

struct Watch {
    progress: Arc<Progress>,
    /// By their point and then their identity, so that a future that is polled again adds nothing.
    wakers: BTreeMap<(u64, usize, usize), Waker>,
    /// When the first of these futures times out.
    deadline: Option<Instant>,
    /// What a dropped stream's last point needs.
    kept: Option<Box<dyn Send>>,
}

/// Wakes a task once `point` has retired, the device has failed, or `deadline` has passed.
pub(crate) fn wake_at(
    progress: &Arc<Progress>,
    point: u64,
    deadline: Option<Instant>,
    waker: &Waker,
) -> Result<()> {
    let (key, waker) =
        ((point, waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr()), waker.clone());
    watch(progress, |watch| {
        watch.wakers.entry(key).or_insert(waker);
        watch.deadline = watch.deadline.into_iter().chain(deadline).min();
    })
}

/// Keeps a dropped stream's queue until all its work has finished, or for good if the device fails.
pub(crate) fn keep_until_finished(progress: &Arc<Progress>, queue: Box<dyn Send>) {
    if let Err(error) = watch(progress, |watch| watch.kept = Some(queue)) {
        log::debug!("a dropped stream's memory is kept for now: {}", error.message());
    }
}

fn watch(progress: &Arc<Progress>, add: impl FnOnce(&mut Watch)) -> Result<()> {
    let watcher = WATCHER.get();
    let mut state = lock(&watcher.state);
    add(state.streams.entry(Arc::as_ptr(progress).addr()).or_insert_with(|| Watch {
        progress: progress.clone(),
        wakers: BTreeMap::new(),
        deadline: None,
        kept: None,
    }));
    if state.last_added.is_none() {
        let thread = thread::Builder::new().name("hrx-watcher".into()).spawn(|| watcher.run());
        thread.map_err(|error| Error::Driver {
            call: "starting a thread",
            status: error.to_string(),
        })?;
    }
    state.last_added = Some(Instant::now());
    watcher.changed.notify_one();
    Ok(())
}

impl Watcher {
    fn run(&self) {
        while let Some(streams) = self.pause() {
            let Some(busy) = enter_background() else { return };
            let wakers: Vec<_> = streams.into_iter().flat_map(|it| self.follow(&it)).collect();
            drop(busy);
            for waker in wakers {
                if catch_unwind(AssertUnwindSafe(|| waker.wake())).is_err() {
                    log::debug!("an executor panicked while its task was being woken");
                }
            }
        }
    }

    /// Waits for the next round and gives its streams, or nothing when the thread should end.
    fn pause(&self) -> Option<Vec<Arc<Progress>>> {
        let state = lock(&self.state);
        let has_futures = state.streams.values().any(|watch| !watch.wakers.is_empty());
        let longest = if has_futures { LONGEST_PAUSE_FOR_FUTURES } else { LONGEST_PAUSE };
        let pause = match state.streams.is_empty() {
            true => LINGER,
            false => (state.last_added?.elapsed() / 8).clamp(SHORTEST_PAUSE, longest),
        };
        let (mut state, _) =
            self.changed.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner);
        if state.streams.is_empty() {
            state.last_added = None;
            return None;
        }
        Some(state.streams.values().map(|watch| watch.progress.clone()).collect())
    }

    /// Asks the device about one stream, and returns the tasks to wake.
    fn follow(&self, progress: &Arc<Progress>) -> impl Iterator<Item = Waker> + use<> {
        let polled = progress.poll();
        let (id, retired) = (Arc::as_ptr(progress).addr(), progress.retired());
        let mut state = lock(&self.state);
        let watch = state.streams.get_mut(&id).expect("only this thread removes a stream");
        let is_late = watch.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some();
        let mut wakers = mem::take(&mut watch.wakers);
        if polled.is_ok() && !is_late {
            watch.wakers = wakers.split_off(&(retired + 1, 0, 0));
        }
        let finished = watch.kept.take_if(|_| retired >= progress.submitted());
        if let (Err(error), Some(queue)) = (&polled, watch.kept.take_if(|_| polled.is_err())) {
            log::debug!("a dropped stream's memory is never freed: {}", error.message());
            mem::forget((queue, progress.clone()));
        }
        if watch.wakers.is_empty() && watch.kept.is_none() {
            state.streams.remove(&id);
        }
        drop(state);
        drop(finished);
        wakers.into_values()
    }
}
