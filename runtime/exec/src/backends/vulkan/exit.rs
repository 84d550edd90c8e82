//! Leaving the process while a device still works.
//!
//! `exit` runs the destructors of every library. A CPU driver's threads use those libraries, LLVM
//! above all, and crash when their statics go. So a handler that runs before them gives the work a
//! moment to finish, and if a CPU driver is still busy then, ends the process without them.
//!
//! The handler is sure to run first only if the exiting thread is the main one or has used a device.
//! Otherwise some statics may have gone already, so a busy CPU driver gets no such moment.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use hrx_install::sync::lock;

use super::gate::this_thread;
use super::gpu::Gpu;
use crate::process::{PerProcess, stop_background};
use crate::types::info::DeviceKind;

/// How long exiting waits for all devices together.
const GRACE: Duration = Duration::from_secs(1);
/// The C library never frees a handler, so only this many are registered by threads other than the
/// main one.
const MAX_HANDLERS: usize = 1024;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn fflush(stream: *mut c_void) -> c_int;
    fn dladdr(address: *const c_void, info: &mut [*const c_char; 4]) -> c_int;
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    safe fn _exit(status: c_int) -> !;
}

static DEVICES: PerProcess<Mutex<Vec<Weak<Gpu>>>> = PerProcess::new();
/// Completes when the first device is opened.
static PINNED: Once = Once::new();

/// Handlers run newest first, and a driver registers destructors as it goes. But the destructors of
/// the exiting thread's own variables run before any handler, so one of those registers ours last.
struct RegisterLast;

impl Drop for RegisterLast {
    fn drop(&mut self) {
        if PINNED.is_completed() {
            register(this_thread());
        }
    }
}

thread_local!(static REGISTER_LAST: RegisterLast = const { RegisterLast });

/// The main thread is the one that usually exits, though it may leave all devices to others. Loading
/// the program is the only chance to run on it.
// SAFETY: the section holds functions that take no arguments that they need, and this one uses
// nothing that Rust sets up before `main`.
#[unsafe(link_section = ".init_array")]
#[used]
static COVER_MAIN_THREAD: extern "C" fn() = {
    extern "C" fn cover() {
        if is_main_thread() {
            cover_thread();
        }
    }
    cover
};

fn is_main_thread() -> bool {
    this_thread() as u32 == std::process::id()
}

/// Puts the handler ahead of what a CPU driver has registered while it compiled for earlier work.
/// Nearly all of that comes with the first kernels, so this is done ever more rarely.
pub(super) fn note_finished_work() {
    static FINISHED: AtomicUsize = AtomicUsize::new(1);
    if FINISHED.fetch_add(1, Relaxed).is_power_of_two() {
        register(0);
    }
}

/// Has exiting wait for this device.
pub(super) fn cover_device(gpu: &Arc<Gpu>) {
    let mut devices = lock(DEVICES.get());
    devices.retain(|device| device.strong_count() > 0);
    devices.push(Arc::downgrade(gpu));
    drop(devices);
    PINNED.call_once(stay_loaded);
    register(0);
    cover_thread();
}

/// Has the handler run first if it is this thread that exits.
#[inline]
pub(super) fn cover_thread() {
    // This fails only in a thread that is already ending.
    REGISTER_LAST.try_with(|_| ()).unwrap_or_default();
}

/// Where hrx is part of a plug-in, `dlclose` must not take the handler's code away.
fn stay_loaded() {
    const LAZY_NOLOAD_NODELETE: c_int = 0x1 | 0x4 | 0x1000;
    let mut info = [ptr::null(); 4];
    // SAFETY: `Dl_info` is four pointers, of which the first is the file's name. Nothing is loaded.
    unsafe {
        if dladdr(finish as *const c_void, &mut info) != 0 {
            dlopen(info[0], LAZY_NOLOAD_NODELETE);
        }
    }
}

/// `ending` is this thread if it is ending, and otherwise zero.
fn register(ending: c_int) {
    static REGISTERED: AtomicUsize = AtomicUsize::new(0);
    if REGISTERED.fetch_add(1, Relaxed) >= MAX_HANDLERS && !is_main_thread() {
        return;
    }
    // SAFETY: the handler stays loaded, and takes its argument for a number.
    if unsafe { on_exit(finish, ptr::without_provenance_mut(ending as usize)) } != 0 {
        log::debug!("exiting will not wait for the device: on_exit failed");
    }
}

extern "C" fn finish(status: c_int, ending: *mut c_void) {
    let devices = mem::take(&mut *lock(DEVICES.get()));
    if devices.is_empty() {
        return;
    }
    // They are never dropped, since that would call the driver.
    let devices = Vec::from_iter(devices.iter().filter_map(Weak::upgrade)).leak();
    let busy = devices.iter().filter(|gpu| gpu.gate.close()).count();
    if busy > 0 && ending.addr() != this_thread() as usize {
        leave(status);
    }
    stop_background();
    let deadline = Instant::now() + GRACE;
    let is_still_busy = |gpu: &&Arc<Gpu>| {
        !(gpu.gate.empties(deadline) && gpu.drain(deadline))
            && gpu.adapter.info.kind == DeviceKind::Cpu
    };
    if devices.iter().filter(is_still_busy).count() > 0 {
        leave(status);
    }
}

/// Ends the process without the remaining handlers and destructors.
fn leave(status: c_int) -> ! {
    // SAFETY: a null stream means all of them.
    unsafe { fflush(ptr::null_mut()) };
    _exit(status)
}
