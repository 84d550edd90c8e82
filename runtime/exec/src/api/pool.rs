//! Allocations that are kept for reuse, as scratch and as staging.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use hrx_install::sync::lock;

use crate::memory::allocation::{Allocation, Block, Home};

/// Memory comes back by itself, in two steps: when its lease is dropped, for the stream whose work
/// still uses it, and when that work has finished, for anyone.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Shelves>);

#[derive(Default)]
struct Shelves {
    /// What nothing uses, by size.
    idle: BTreeMap<u64, Vec<Block>>,
    /// What only one stream's pending work uses, by [`key`].
    pending: BTreeMap<(u64, u64, usize), Weak<Allocation>>,
    /// The size of all the pool's memory, lent or not.
    bytes: u64,
}

/// The stream, the size, and what tells allocations of that stream and size apart.
fn key(allocation: &Allocation) -> (u64, u64, usize) {
    (allocation.stream.load(Relaxed), allocation.bytes, std::ptr::from_ref(allocation).addr())
}

/// Rounds a size up so that near sizes share allocations, wasting less than a quarter.
#[inline]
pub(crate) fn size_class(bytes: u64) -> u64 {
    let bytes = bytes.max(256);
    bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 2)).unwrap_or(bytes)
}

impl Pool {
    /// Takes an allocation of exactly `bytes` that nothing uses.
    pub fn take_idle(self: &Arc<Self>, bytes: u64) -> Option<Arc<Allocation>> {
        let block = lock(&self.0).idle.get_mut(&bytes)?.pop()?;
        Some(Allocation::new(block, Some(Arc::<Self>::downgrade(self))))
    }

    /// Takes an allocation of exactly `bytes` that only the pending work of `stream` uses.
    pub fn take_pending(&self, bytes: u64, stream: u64) -> Option<Arc<Allocation>> {
        let mut shelves = lock(&self.0);
        let mut fitting = shelves.pending.range((stream, bytes, 0)..=(stream, bytes, usize::MAX));
        let (key, allocation) = fitting.find_map(|(key, weak)| Some((*key, weak.upgrade()?)))?;
        shelves.pending.remove(&key);
        Some(allocation)
    }

    /// Makes new memory the pool's, and lends it to the caller.
    pub fn adopt(self: &Arc<Self>, block: Block) -> Arc<Allocation> {
        lock(&self.0).bytes += block.bytes;
        Allocation::new(block, Some(Arc::<Self>::downgrade(self)))
    }

    /// The bytes in the pool, lent or not.
    pub fn bytes(&self) -> u64 {
        lock(&self.0).bytes
    }

    /// Frees idle allocations, the largest first, until `bytes` are freed or none is left. Returns
    /// how many bytes that was.
    pub fn evict(&self, bytes: u64) -> u64 {
        let (mut shelves, mut freed) = (lock(&self.0), 0);
        while freed < bytes
            && let Some(mut largest) = shelves.idle.last_entry()
        {
            match largest.get_mut().pop() {
                Some(block) => freed += block.bytes,
                None => drop(largest.remove()),
            }
        }
        shelves.bytes -= freed;
        freed
    }
}

impl Home for Pool {
    fn lease_ended(&self, allocation: &Arc<Allocation>) {
        if Arc::strong_count(allocation) > 1 {
            lock(&self.0).pending.insert(key(allocation), Arc::downgrade(allocation));
        }
    }

    fn work_ended(&self, allocation: &Allocation, block: Block) {
        let mut shelves = lock(&self.0);
        shelves.pending.remove(&key(allocation));
        shelves.idle.entry(block.bytes).or_default().push(block);
    }
}
