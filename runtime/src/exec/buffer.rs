//! Device memory: typed buffers and views, and the shared ownership beneath them.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::backend::{self, Memory};
use super::budget::Charge;
use super::{Element, Error, Result};

/// Memory, kept alive by its [`Lease`] and by pending work.
pub(super) struct Allocation {
    pub memory: Box<dyn Memory>,
    /// Declared after `memory`, so that the budget is refunded only once that is freed.
    pub _charge: Option<Charge>,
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
}

/// The right to name an allocation in new work. Buffers, graphs and pools hold it; pending work
/// doesn't. So a pool can tell "nobody can use this again" from "nothing is using this now".
pub(super) struct Lease(pub Arc<Allocation>);

/// A checked range of bytes in an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub(super) lease: &'a Arc<Lease>,
    pub offset: u64,
    pub bytes: u64,
}

impl<'a> Region<'a> {
    /// The back end's own object for the allocation.
    #[inline]
    pub fn memory<M: Any>(&self) -> &'a M {
        backend::own(&*self.lease.0.memory)
    }

    #[inline]
    pub(super) fn check_device(&self, device: u64) -> Result<()> {
        if self.lease.0.device == device {
            Ok(())
        } else {
            Err(Error::ForeignDevice { what: "buffer" })
        }
    }

    #[inline]
    pub(super) fn overlaps(&self, other: &Region<'_>) -> bool {
        Arc::ptr_eq(self.lease, other.lease)
            && self.offset < other.offset + other.bytes
            && other.offset < self.offset + self.bytes
    }

    /// A part of this region, which the caller has checked.
    pub(super) fn part(&self, start: u64, bytes: u64) -> Self {
        debug_assert!(start + bytes <= self.bytes);
        Self { lease: self.lease, offset: self.offset + start, bytes }
    }
}

/// A [`Region`] that keeps its allocation.
#[derive(Clone)]
pub(super) struct OwnedRegion {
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

/// An array in a device's memory.
///
/// Dropping it is always safe: the memory is freed, or goes back to the scratch pool, once the
/// work and the graphs that use it are done with it.
pub struct Buffer<T> {
    lease: Arc<Lease>,
    len: usize,
    element: PhantomData<T>,
}

#[allow(clippy::len_without_is_empty, reason = "a buffer is never empty")]
impl<T: Element> Buffer<T> {
    pub(super) fn new(lease: Arc<Lease>, len: usize) -> Self {
        Self { lease, len, element: PhantomData }
    }

    /// How many elements it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// A view of all of it. `&buffer` converts to the same.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View::new(Region {
            lease: &self.lease,
            offset: 0,
            bytes: (self.len * size_of::<T>()) as u64,
        })
    }

    /// A view of these elements.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.view().slice(range)
    }
}

impl<T: Element> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>[{}]", T::TYPE, self.len)
    }
}

/// A range of a [`Buffer`]'s elements.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub(super) region: Region<'a>,
    element: PhantomData<T>,
}

impl<'a, T: Element> View<'a, T> {
    #[inline]
    fn new(region: Region<'a>) -> Self {
        Self { region, element: PhantomData }
    }

    /// How many elements it covers.
    pub fn len(&self) -> usize {
        self.region.bytes as usize / size_of::<T>()
    }

    /// Whether it covers none.
    pub fn is_empty(&self) -> bool {
        self.region.bytes == 0
    }

    /// A view of these elements, counted from the start of this view.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let len = self.len();
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        if start > end || end > len {
            return Err(Error::OutOfRange { start, end, len });
        }
        let size = size_of::<T>() as u64;
        Ok(Self::new(self.region.part(start as u64 * size, (end - start) as u64 * size)))
    }

    /// The same bytes as another element type.
    pub fn cast<U: Element>(&self) -> Result<View<'a, U>> {
        let Region { offset, bytes, .. } = self.region;
        if !(offset | bytes).is_multiple_of(size_of::<U>() as u64) {
            return Err(Error::InvalidCast { offset, bytes, element: U::TYPE });
        }
        Ok(View::new(self.region))
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for View<'a, T> {
    #[inline]
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.view()
    }
}

impl<T: Element> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.region.offset as usize / size_of::<T>();
        write!(f, "View<{}>[{start}..{}]", T::TYPE, start + self.len())
    }
}
