//! A kernel's arguments.

use std::fmt;

use super::buffer::Region;
use super::{Access, Buffer, Element, ElementType, View};

/// One argument of a kernel: a buffer, a view or a number. [`args!`](super::args) makes the list.
#[derive(Clone, Copy)]
pub struct Arg<'a>(pub(crate) Value<'a>);

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Buffer {
        region: Region<'a>,
        element: ElementType,
        /// What the caller declared. Without it, what the kernel declares holds.
        access: Option<Access>,
    },
    /// Little-endian and padded with zeros. The kernel takes as many bytes as its parameter has.
    Scalar { bytes: [u8; 8], element: ElementType },
    /// Exactly as long as the parameter.
    Bytes(&'a [u8]),
}

impl<'a> Arg<'a> {
    /// A view that the kernel only reads, where its code doesn't say so.
    pub fn read<T: Element>(view: impl Into<View<'a, T>>) -> Self {
        Self::buffer(view.into(), Some(Access::Read))
    }

    /// A view that the kernel only writes, where its code doesn't say so.
    pub fn write<T: Element>(view: impl Into<View<'a, T>>) -> Self {
        Self::buffer(view.into(), Some(Access::Write))
    }

    /// A by-value argument as its raw bytes, such as a structure.
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self(Value::Bytes(bytes))
    }

    #[inline]
    fn buffer<T: Element>(view: View<'a, T>, access: Option<Access>) -> Self {
        Self(Value::Buffer { region: view.region, element: T::TYPE, access })
    }
}

impl<'a, T: Element> From<View<'a, T>> for Arg<'a> {
    #[inline]
    fn from(view: View<'a, T>) -> Self {
        Self::buffer(view, None)
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Arg<'a> {
    #[inline]
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self::buffer(buffer.view(), None)
    }
}

impl<T: Element> From<T> for Arg<'_> {
    #[inline]
    fn from(value: T) -> Self {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Self(Value::Scalar { bytes, element: T::TYPE })
    }
}

impl fmt::Debug for Arg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Buffer { region, element, access } => {
                write!(f, "a buffer of {} {element}", region.bytes / element.size() as u64)?;
                access.map_or(Ok(()), |access| write!(f, " declared {access}"))
            }
            Value::Scalar { element, .. } => write!(f, "a value of type {element}"),
            Value::Bytes(bytes) => write!(f, "a value of {} bytes", bytes.len()),
        }
    }
}

/// Lists a kernel's arguments in order: `args![&input, output.slice(..n)?, 1.5f32]`.
#[doc(hidden)]
#[macro_export]
macro_rules! __hrx_args {
    ($($arg:expr),* $(,)?) => { &[$($crate::exec::Arg::from($arg)),*] };
}
