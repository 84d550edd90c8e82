//! Counting device memory against a cap.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::error::{Error, Result};

/// A device's memory account, from [`Device::budget`](crate::Device::budget).
///
/// It counts every buffer until its memory is really freed: live ones, dropped ones that pending
/// work still uses, and idle scratch in the pool. An allocation that would pass the limit first
/// releases what finished work held and evicts idle scratch. Staging is host memory, and is not
/// counted; nor is the free space in a block that small buffers share. The account can be read after the device has gone.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit: AtomicU64,
    used: AtomicU64,
    peak: AtomicU64,
}

impl Budget {
    pub(crate) fn unlimited() -> Self {
        Self(Arc::new(Account { limit: u64::MAX.into(), used: 0.into(), peak: 0.into() }))
    }

    /// The cap in bytes, if there is one.
    pub fn limit(&self) -> Option<u64> {
        Some(self.0.limit.load(SeqCst)).filter(|&limit| limit != u64::MAX)
    }

    /// Sets or lifts the cap for later allocations.
    pub fn set_limit(&self, bytes: Option<u64>) {
        self.0.limit.store(bytes.unwrap_or(u64::MAX), SeqCst);
    }

    /// Bytes allocated now.
    pub fn used(&self) -> u64 {
        self.0.used.load(SeqCst)
    }

    /// The most that [`Self::used`] has been.
    pub fn peak(&self) -> u64 {
        self.0.peak.load(SeqCst)
    }

    /// How far this many bytes more would pass the limit.
    pub(crate) fn excess(&self, bytes: u64) -> u64 {
        self.used().saturating_add(bytes).saturating_sub(self.0.limit.load(SeqCst))
    }

    pub(crate) fn charge(&self, bytes: u64) -> Result<Charge> {
        let limit = self.0.limit.load(SeqCst);
        let add = |used: u64| used.checked_add(bytes).filter(|&total| total <= limit);
        match self.0.used.fetch_update(SeqCst, SeqCst, add) {
            Ok(before) => {
                self.0.peak.fetch_max(before + bytes, SeqCst);
                Ok(Charge { account: self.0.clone(), bytes })
            }
            Err(used) => Err(Error::OverBudget { requested: bytes, used, limit }),
        }
    }
}

/// Bytes taken from a budget until this is dropped.
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.used.fetch_sub(self.bytes, SeqCst);
    }
}
