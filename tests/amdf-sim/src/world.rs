//! Live objects, and the checks that every call makes on its arguments.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::abi::{self, Status, Tagged};
use crate::{control, discovery, memory, npu, queue, space};

pub enum Failure {
    /// An answer that a correct client can get.
    Status(Status),
    Misuse(String),
    /// A device touched memory that it may not. Its queue stops.
    Fault(String),
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

macro_rules! misuse {
    ($($text:tt)*) => { $crate::world::Failure::Misuse(format!($($text)*)) };
}

macro_rules! ensure {
    ($holds:expr, $($text:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(misuse!($($text)*));
        }
    };
}

/// Objects of one kind. A handle is a number that is never used twice, so a stale one is seen.
pub struct Objects<T>(&'static str, pub BTreeMap<usize, T>);

impl<T> Objects<T> {
    const fn new(kind: &'static str) -> Self {
        Self(kind, BTreeMap::new())
    }

    pub fn add<H>(&mut self, object: T) -> *mut H {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let id = NEXT.fetch_add(16, Ordering::Relaxed);
        self.1.insert(id, object);
        id as *mut H
    }

    pub fn get(&self, id: usize) -> Outcome<&T> {
        self.1.get(&id).ok_or_else(|| misuse!("{id:#x} is not a live {}", self.0))
    }

    pub fn get_mut(&mut self, id: usize) -> Outcome<&mut T> {
        self.get(id)?;
        Ok(self.1.get_mut(&id).unwrap())
    }

    pub fn remove(&mut self, id: usize) -> Outcome<T> {
        self.get(id)?;
        Ok(self.1.remove(&id).unwrap())
    }

    /// Fails if an object that `depends` on the one being destroyed is still live.
    pub fn none_left(&self, depends: impl Fn(&T) -> bool) -> Outcome {
        ensure!(!self.1.values().any(depends), "wrong teardown order: a {} is still live", self.0);
        Ok(())
    }
}

pub struct World {
    pub instances: Objects<discovery::Instance>,
    pub endpoints: Objects<discovery::Endpoint>,
    pub devices: Objects<Arc<discovery::Device>>,
    pub scopes: Objects<memory::Scope>,
    pub memories: Objects<Arc<space::Allocation>>,
    pub mappings: Objects<memory::Mapping>,
    pub queues: Objects<queue::Owner>,
    /// Each holds the handle of its queue.
    pub queue_mappings: Objects<usize>,
    pub contexts: Objects<npu::Context>,
    pub npu_queues: Objects<npu::Queue>,
}

static WORLD: Mutex<World> = Mutex::new(World {
    instances: Objects::new("instance"),
    endpoints: Objects::new("endpoint"),
    devices: Objects::new("device"),
    scopes: Objects::new("memory scope"),
    memories: Objects::new("memory"),
    mappings: Objects::new("host mapping"),
    queues: Objects::new("user queue"),
    queue_mappings: Objects::new("queue mapping"),
    contexts: Objects::new("context"),
    npu_queues: Objects::new("kernel queue"),
});

pub fn live() -> u64 {
    let w = WORLD.lock().unwrap();
    let discovery = w.instances.1.len() + w.endpoints.1.len() + w.devices.1.len();
    let queues = w.queues.1.len() + w.queue_mappings.1.len() + w.npu_queues.1.len();
    (discovery + queues + w.memories.1.len() + w.mappings.1.len() + w.contexts.1.len()) as u64
}

/// Runs one entry of a table.
pub fn call(name: &'static str, body: impl FnOnce(&mut World) -> Outcome) -> Status {
    control::count(name);
    control::injected(name).unwrap_or_else(|| status(name, body(&mut WORLD.lock().unwrap())))
}

/// Runs an entry that waits, without holding up other threads. `done` is asked until it agrees.
pub fn wait(
    name: &'static str,
    nanoseconds: u64,
    done: impl Fn(&mut World) -> Outcome<bool>,
) -> Status {
    let start = std::time::Instant::now();
    control::count(name);
    control::injected(name).unwrap_or_else(|| {
        loop {
            let outcome = done(&mut WORLD.lock().unwrap());
            match outcome {
                Ok(false) if start.elapsed().as_nanos() >= nanoseconds.into() => {
                    return abi::STATUS_CODE_DEADLINE_EXCEEDED;
                }
                Ok(false) => queue::pause(),
                other => return status(name, other.map(drop)),
            }
        }
    })
}

/// What a failure looks like to the client, once it has been reported.
pub fn status(name: &str, outcome: Outcome) -> Status {
    match outcome {
        Ok(()) => 0,
        Err(Failure::Status(status)) => status,
        Err(Failure::Misuse(what)) => {
            control::misuse(&format!("{name}: {what}"));
            abi::STATUS_CODE_INVALID_ARGUMENT
        }
        Err(Failure::Fault(what)) => {
            eprintln!("simulated libamdf: {name} faulted: {what}");
            control::count("faults");
            abi::STATUS_CODE_DEVICE_LOST
        }
    }
}

/// Reads an argument structure, after checking its header.
pub fn get<T: Tagged>(pointer: *const T) -> Outcome<T> {
    let name = std::any::type_name::<T>().rsplit("::").next().unwrap();
    ensure!(!pointer.is_null(), "{name} is null");
    // SAFETY: the client passes a structure, and all of them open with these 16 bytes.
    let [tag, size, low, high] = unsafe { pointer.cast::<[u32; 4]>().read() };
    ensure!(tag == T::TYPE, "{name} has type {tag:#x}");
    ensure!(size as usize == size_of::<T>(), "{name} has the wrong size, {size}");
    ensure!(low | high == 0, "{name} has an extension chain");
    // SAFETY: the header gives the size.
    Ok(unsafe { pointer.read() })
}

pub fn put<T>(pointer: *mut T, value: T) -> Outcome {
    ensure!(!pointer.is_null(), "the output is null");
    // SAFETY: the client passes a place for the output.
    unsafe { pointer.write(value) };
    Ok(())
}

/// Fills in an output structure, whose header the client must have set.
pub fn fill<T: Tagged>(pointer: *mut T, value: T) -> Outcome {
    get(pointer)?;
    put(pointer, value)
}

pub fn array<T: Copy>(pointer: *const T, count: u32) -> Outcome<Vec<T>> {
    ensure!(count == 0 || !pointer.is_null(), "the array is null");
    // SAFETY: the client passes that many elements.
    Ok((0..count as usize).map(|i| unsafe { pointer.add(i).read() }).collect())
}

/// Answers an enumeration with as many items as fit, and with their number.
pub fn list<T: Copy>(items: &[T], capacity: u32, out: *mut T, count: *mut u32) -> Outcome {
    ensure!(capacity == 0 || !out.is_null(), "the array is null");
    for (i, item) in items.iter().take(capacity as usize).enumerate() {
        put(out.wrapping_add(i), *item)?;
    }
    put(count, items.len() as u32)?;
    if items.len() > capacity as usize {
        Err(abi::STATUS_CODE_BUFFER_TOO_SMALL.into())
    } else {
        Ok(())
    }
}

pub fn c_text<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|i| text.as_bytes().get(i).map_or(0, |byte| *byte as c_char))
}
