//! What a `fork` and an `exit` mean for devices.
//!
//! A forked child has copies of its parent's handles, and none of the threads behind them. Using
//! one would hang, and freeing one could free the parent's memory on the device.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};

use hrx_install::sync::lock;

use crate::error::{Error, Result};

/// How many forks lie between the first process that started a back end and this one.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Called in the child after each fork.
pub(crate) extern "C" fn note_fork() {
    GENERATION.fetch_add(1, Relaxed);
}

/// A back end's object, which a forked child must not use and does not drop.
pub(crate) struct ProcessLocal<T> {
    /// Absent only while this is dropped.
    value: Option<T>,
    generation: u64,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), generation: GENERATION.load(Relaxed) }
    }

    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.generation != GENERATION.load(Relaxed)
    }

    /// The object, if this process made it.
    #[inline]
    pub fn own(&self) -> Result<&T> {
        if self.is_inherited() { Err(Error::Forked) } else { Ok(self) }
    }

    #[inline]
    pub fn own_mut(&mut self) -> Result<&mut T> {
        if self.is_inherited() { Err(Error::Forked) } else { Ok(self) }
    }
}

impl<T> Deref for ProcessLocal<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.as_ref().expect("only dropping takes the value")
    }
}

impl<T> DerefMut for ProcessLocal<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("only dropping takes the value")
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}

/// A static that starts afresh in a forked child.
pub(crate) struct PerProcess<T: 'static>(Mutex<Option<(u64, &'static T)>>);

impl<T: Default + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn get(&self) -> &'static T {
        let (mut current, now) = (lock(&self.0), GENERATION.load(Relaxed));
        match *current {
            Some((generation, value)) if generation == now => value,
            _ => current.insert((now, Box::leak(Box::default()))).1,
        }
    }
}

#[derive(Default)]
struct Background {
    busy: Mutex<()>,
    stopped: AtomicBool,
}

static BACKGROUND: PerProcess<Background> = PerProcess::new();

/// Lets the library's own thread call a driver until the guard is dropped. Nothing, once the
/// process is exiting.
pub(crate) fn enter_background() -> Option<MutexGuard<'static, ()>> {
    let Background { busy, stopped } = BACKGROUND.get();
    Some(lock(busy)).filter(|_| !stopped.load(SeqCst))
}

/// Returns once the library's own thread is out of the drivers for good.
pub(crate) fn stop_background() {
    let Background { busy, stopped } = BACKGROUND.get();
    stopped.store(true, SeqCst);
    drop(lock(busy));
}
