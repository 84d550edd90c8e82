//! What streams and graph builders have in common.

use super::device::Device;
use super::graph::GraphBuilder;
use super::kernel::Kernel;
use super::stream::Stream;
use crate::error::Result;
use crate::memory::arg::Arg;
use crate::memory::buffer::View;
use crate::types::element::Plain;
use crate::types::grid::Grid;

mod sealed {
    pub trait Sealed {}
}

/// A [`Stream`] or a [`GraphBuilder`]. A function that takes `&mut impl Recorder` describes work
/// once, to be run now or to be recorded for replay.
#[allow(unsafe_code)]
pub trait Recorder: sealed::Sealed {
    /// The device that runs the work.
    fn device(&self) -> &Device;

    /// Names the work that follows, as [`GraphBuilder::label`] does. A stream ignores it.
    fn label(&mut self, label: &str);

    /// Adds a kernel.
    ///
    /// # Safety
    ///
    /// As for [`Stream::dispatch`] and [`GraphBuilder::dispatch`].
    unsafe fn dispatch(
        &mut self,
        kernel: &Kernel,
        grid: impl Into<Grid>,
        args: &[Arg<'_>],
    ) -> Result<()>;

    /// Adds setting every element of `to` to `value`.
    fn fill<'a, T: Plain>(&mut self, to: impl Into<View<'a, T>>, value: T) -> Result<()>;

    /// Adds a copy between views of the same length that don't overlap.
    fn copy<'a, T: Plain>(
        &mut self,
        to: impl Into<View<'a, T>>,
        from: impl Into<View<'a, T>>,
    ) -> Result<()>;
}

/// Implements [`Recorder`] by the type's own methods of the same names.
macro_rules! recorder {
    ($type:ty, $label:expr) => {
        impl sealed::Sealed for $type {}

        #[allow(unsafe_code)]
        impl Recorder for $type {
            fn device(&self) -> &Device {
                self.device()
            }

            fn label(&mut self, label: &str) {
                $label(self, label);
            }

            #[inline]
            unsafe fn dispatch(
                &mut self,
                kernel: &Kernel,
                grid: impl Into<Grid>,
                args: &[Arg<'_>],
            ) -> Result<()> {
                // SAFETY: the caller makes the same promises.
                unsafe { self.dispatch(kernel, grid, args) }
            }

            fn fill<'a, T: Plain>(&mut self, to: impl Into<View<'a, T>>, value: T) -> Result<()> {
                self.fill(to, value)
            }

            fn copy<'a, T: Plain>(
                &mut self,
                to: impl Into<View<'a, T>>,
                from: impl Into<View<'a, T>>,
            ) -> Result<()> {
                self.copy(to, from)
            }
        }
    };
}

recorder!(Stream, |_, _| ());
recorder!(GraphBuilder, GraphBuilder::label);
