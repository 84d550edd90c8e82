//! Typed buffers, and views of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::allocation::{Lease, OwnedRegion, Region};
use crate::error::{Error, Result};
use crate::types::element::{Plain, name_of};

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
impl<T: Plain> Buffer<T> {
    pub(crate) fn new(lease: Arc<Lease>, len: usize) -> Self {
        const { assert!(size_of::<T>() > 0, "a buffer's elements must have a size") };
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

impl<T: Plain> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>[{}]", name_of::<T>(), self.len)
    }
}

/// A range of a [`Buffer`]'s elements.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub(crate) region: Region<'a>,
    element: PhantomData<T>,
}

impl<'a, T: Plain> View<'a, T> {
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

    /// The same bytes as another element type. They must be a whole number of its elements, and
    /// start at a multiple of its alignment.
    pub fn cast<U: Plain>(&self) -> Result<View<'a, U>> {
        const { assert!(size_of::<U>() > 0, "a view's elements must have a size") };
        let Region { offset, bytes, .. } = self.region;
        let (size, alignment) = (size_of::<U>(), align_of::<U>());
        if bytes.is_multiple_of(size as u64) && offset.is_multiple_of(alignment as u64) {
            return Ok(View::new(self.region));
        }
        Err(match U::ELEMENT {
            Some(element) if element.size() == size => {
                Error::InvalidCast { offset, bytes, element }
            }
            _ => {
                Error::InvalidStructureCast { offset, bytes, name: name_of::<U>(), size, alignment }
            }
        })
    }

    /// The same range, as a view that keeps the memory and so has no lifetime.
    pub fn owned(&self) -> OwnedView<T> {
        OwnedView { region: self.region.into(), element: PhantomData }
    }
}

impl<'a, T: Plain> From<&'a Buffer<T>> for View<'a, T> {
    #[inline]
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.view()
    }
}

impl<T: Plain> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.region.offset as usize / size_of::<T>();
        write!(f, "View<{}>[{start}..{}]", name_of::<T>(), start + self.len())
    }
}

/// A range of a [`Buffer`]'s elements that keeps the memory alive, from [`View::owned`]. A model
/// can hold its tensors as such views of one buffer. Clones share the memory.
#[derive(Clone)]
pub struct OwnedView<T> {
    region: OwnedRegion,
    element: PhantomData<T>,
}

impl<T: Plain> OwnedView<T> {
    /// How many elements it covers.
    pub fn len(&self) -> usize {
        self.view().len()
    }

    /// Whether it covers none.
    pub fn is_empty(&self) -> bool {
        self.view().is_empty()
    }

    /// A view of all of it. `&owned` converts to the same.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View::new(self.region.region())
    }

    /// A view of these elements, counted from the start of this view.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.view().slice(range)
    }
}

impl<T: Plain> From<Buffer<T>> for OwnedView<T> {
    fn from(buffer: Buffer<T>) -> Self {
        buffer.view().owned()
    }
}

impl<'a, T: Plain> From<&'a OwnedView<T>> for View<'a, T> {
    #[inline]
    fn from(owned: &'a OwnedView<T>) -> Self {
        owned.view()
    }
}

impl<T: Plain> fmt::Debug for OwnedView<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Owned{:?}", self.view())
    }
}
