//! The shared ownership beneath buffers and views.

use std::any::Any;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use super::budget::Charge;
use crate::error::{Error, Result};
use crate::process::ProcessLocal;

/// One allocation.
pub(crate) trait Memory: Any + Send + Sync {
    /// Writes to upload memory, for commands submitted afterwards. Different
    /// writes start on different 256-byte lines.
    fn write(&self, offset: u64, bytes: &[u8]);
    /// Reads from readback memory what finished commands wrote.
    fn read(&self, offset: u64, bytes: &mut [u8]);
    /// Like [`Self::write`], with bytes that `produce` puts in place.
    fn write_with(&self, offset: u64, bytes: usize, produce: Produce<'_>) -> Result<()> {
        let mut between = vec![0; bytes];
        produce(&mut between)?;
        self.write(offset, &between);
        Ok(())
    }
    /// Whether this is memory for kernels that the host can write as it does upload memory.
    fn is_unified(&self) -> bool {
        false
    }
    /// Where kernels see it, for a back end that passes them addresses. This is asked for each
    /// argument of each launch, and is cheaper than recovering the back end's own type.
    #[cfg(feature = "amd")]
    fn address(&self) -> u64 {
        0
    }
}

pub(crate) type Produce<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;

/// A back end's memory, with what it costs.
pub(crate) struct Block {
    pub memory: ProcessLocal<Box<dyn Memory>>,
    /// Declared after `memory`, so that the budget is refunded only once that is freed.
    pub _charge: Option<Charge>,
    pub device: u64,
    pub bytes: u64,
}

/// The pool that memory goes back to.
pub(crate) trait Home: Send + Sync {
    /// No new work can name the allocation.
    fn lease_ended(&self, allocation: &Arc<Allocation>);
    /// No work uses it either.
    fn work_ended(&self, allocation: &Allocation, block: Block);
}

/// Memory, kept alive by its [`Lease`] and by pending work.
pub(crate) struct Allocation {
    /// Absent only while this is dropped.
    block: Option<Block>,
    home: Option<Weak<dyn Home>>,
    pub device: u64,
    pub bytes: u64,
    /// The last batch that took a reference, so that a batch takes only one.
    pub batch: AtomicU64,
    /// The one stream whose work uses this, or [`Self::NO_STREAM`] or [`Self::MANY_STREAMS`].
    pub stream: AtomicU64,
}

impl Allocation {
    pub const NO_STREAM: u64 = 0;
    pub const MANY_STREAMS: u64 = u64::MAX;

    pub fn new(block: Block, home: Option<Weak<dyn Home>>) -> Arc<Self> {
        Arc::new(Self {
            device: block.device,
            bytes: block.bytes,
            block: Some(block),
            home,
            batch: 0.into(),
            stream: Self::NO_STREAM.into(),
        })
    }

    #[inline]
    pub fn memory(&self) -> &dyn Memory {
        &**self.block.as_ref().expect("only dropping takes the block").memory
    }

    fn home(&self) -> Option<Arc<dyn Home>> {
        self.home.as_ref()?.upgrade()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let (Some(home), Some(block)) = (self.home(), self.block.take()) {
            home.work_ended(self, block);
        }
    }
}

/// The right to name an allocation in new work. Buffers and graphs hold it; pending work doesn't.
/// So a pool can tell "nobody can use this again" from "nothing is using this now".
pub(crate) struct Lease {
    pub allocation: Arc<Allocation>,
    /// Set on scratch that was lent while work under an earlier lease was pending.
    pub earlier: Option<EarlierWork>,
}

/// The point of a stream at which an earlier lease's work ends.
pub(crate) struct EarlierWork {
    pub stream: u64,
    /// That stream's `Progress`, which belongs to the layer above.
    pub progress: Weak<dyn Any + Send + Sync>,
    pub point: u64,
}

impl Lease {
    pub fn new(allocation: Arc<Allocation>) -> Arc<Self> {
        Arc::new(Self { allocation, earlier: None })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(home) = self.allocation.home() {
            home.lease_ended(&self.allocation);
        }
    }
}

/// A checked range of bytes in an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub(crate) lease: &'a Arc<Lease>,
    pub offset: u64,
    pub bytes: u64,
}

impl<'a> Region<'a> {
    /// The back end's own object for the allocation.
    #[inline]
    pub fn memory<M: Any>(&self) -> &'a M {
        own(self.lease.allocation.memory())
    }

    #[inline]
    pub(crate) fn check_device(&self, device: u64) -> Result<()> {
        if self.lease.allocation.device == device {
            Ok(())
        } else {
            Err(Error::ForeignDevice { what: "buffer", kernel: None })
        }
    }

    #[inline]
    pub(crate) fn overlaps(&self, other: &Region<'_>) -> bool {
        Arc::ptr_eq(self.lease, other.lease)
            && self.offset < other.offset + other.bytes
            && other.offset < self.offset + self.bytes
    }

    /// A part of this region, which the caller has checked.
    pub(crate) fn part(&self, start: u64, bytes: u64) -> Self {
        debug_assert!(start + bytes <= self.bytes);
        Self { lease: self.lease, offset: self.offset + start, bytes }
    }
}

/// A [`Region`] that keeps its allocation.
#[derive(Clone)]
pub(crate) struct OwnedRegion {
    pub lease: Arc<Lease>,
    pub offset: u64,
    pub bytes: u64,
}

impl OwnedRegion {
    #[inline]
    pub fn region(&self) -> Region<'_> {
        Region { lease: &self.lease, offset: self.offset, bytes: self.bytes }
    }
}

impl From<Region<'_>> for OwnedRegion {
    fn from(region: Region<'_>) -> Self {
        Self { lease: region.lease.clone(), offset: region.offset, bytes: region.bytes }
    }
}

/// Recovers a back end's own type from one of the objects that it made.
#[inline]
pub(crate) fn own<T: Any>(object: &dyn Any) -> &T {
    object.downcast_ref().expect("objects are checked to belong to this device")
}
