//! Allocations that are kept for reuse, as scratch and as staging.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;
use std::sync::{Arc, Mutex};

use super::buffer::{Allocation, Lease};
use super::lock;

/// Allocations by size. The pool keeps a reference to each, taken or not, so returning one is just
/// dropping it, and an entry is free when the pool's reference is the only one.
#[derive(Default)]
pub(super) struct Pool(Mutex<BTreeMap<u64, Vec<Arc<Lease>>>>);

/// Rounds a size up so that near sizes share allocations, wasting less than a quarter.
#[inline]
pub(super) fn size_class(bytes: u64) -> u64 {
    let bytes = bytes.max(256);
    bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 2)).unwrap_or(bytes)
}

/// Whether `owner` is the only reference, with all that its other holders did now visible.
#[inline]
fn is_sole<T>(owner: &Arc<T>) -> bool {
    let sole = Arc::strong_count(owner) == 1;
    fence(Acquire);
    sole
}

fn is_idle(lease: &Arc<Lease>) -> bool {
    is_sole(lease) && is_sole(&lease.0)
}

impl Pool {
    /// Takes an allocation of exactly `bytes` that nothing uses, or that only the pending work of
    /// `stream` does.
    #[inline]
    pub fn take(&self, bytes: u64, stream: Option<u64>) -> Option<Arc<Lease>> {
        let sizes = lock(&self.0);
        for lease in sizes.get(&bytes)?.iter().filter(|lease| is_sole(lease)) {
            if is_sole(&lease.0) {
                lease.0.stream.store(Allocation::NO_STREAM, Relaxed);
            } else if stream != Some(lease.0.stream.load(Relaxed)) {
                continue;
            }
            return Some(lease.clone());
        }
        None
    }

    /// Adds an allocation that the caller is already using.
    pub fn adopt(&self, lease: &Arc<Lease>) {
        lock(&self.0).entry(lease.0.bytes).or_default().push(lease.clone());
    }

    /// The bytes in the pool, taken or not.
    pub fn bytes(&self) -> u64 {
        lock(&self.0).iter().map(|(size, leases)| size * leases.len() as u64).sum()
    }

    /// Frees idle allocations, the largest first, until `bytes` are freed or none is left.
    pub fn evict(&self, mut bytes: u64) {
        let mut sizes = lock(&self.0);
        for (&size, leases) in sizes.iter_mut().rev() {
            leases.retain(|lease| {
                let evict = bytes > 0 && is_idle(lease);
                if evict {
                    bytes = bytes.saturating_sub(size);
                }
                !evict
            });
        }
        sizes.retain(|_, leases| !leases.is_empty());
    }
}
