//! A kernel's arguments.

use std::fmt;

use half::{bf16, f16};

use crate::error::Result;
use crate::memory::allocation::Region;
use crate::memory::buffer::{Buffer, OwnedView, View};
use crate::types::array::{Scalar, with_type};
use crate::types::element::{Element, ElementType, Plain};
use crate::types::signature::Access;

/// One argument of a kernel: a buffer, a view or a number. [`args!`](crate::args) makes the list.
#[derive(Clone, Copy)]
pub struct Arg<'a>(pub(crate) Value<'a>);

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Buffer {
        region: Region<'a>,
        item: Item,
        /// What the caller declared. Without it, what the kernel declares holds.
        access: Option<Access>,
    },
    /// Little-endian and padded with zeros. The kernel takes as many bytes as its parameter has.
    Scalar { bytes: [u8; 8], element: ElementType },
    /// Exactly as long as the parameter.
    Bytes(&'a [u8]),
}

/// What a view's elements are.
#[derive(Clone, Copy)]
pub(crate) struct Item {
    pub bytes: u32,
    /// The one type of number that they consist of, if there is one.
    pub element: Option<ElementType>,
    /// Whether each is an array or a structure.
    pub is_compound: bool,
}

impl<'a> Arg<'a> {
    /// A view that the kernel only reads, where its code doesn't say so.
    pub fn read<T: Plain>(view: impl Into<View<'a, T>>) -> Self {
        Self::buffer(view.into(), Some(Access::Read))
    }

    /// A view that the kernel only writes, where its code doesn't say so.
    pub fn write<T: Plain>(view: impl Into<View<'a, T>>) -> Self {
        Self::buffer(view.into(), Some(Access::Write))
    }

    /// A structure or an array, by value.
    ///
    /// A SPIR-V kernel's push constants count as one parameter for each number. This one argument
    /// stands for all those that its bytes cover, so it can be the whole block, or one vector,
    /// matrix or structure in it. It must have the block's padding, and may have up to 15 bytes
    /// more at its end.
    pub fn value<T: Plain>(value: &'a T) -> Self {
        Self::bytes(bytemuck::bytes_of(value))
    }

    /// Like [`Self::value`], from raw bytes.
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self(Value::Bytes(bytes))
    }

    #[inline]
    fn buffer<T: Plain>(view: View<'a, T>, access: Option<Access>) -> Self {
        let item = Item {
            bytes: size_of::<T>() as u32,
            element: T::ELEMENT,
            is_compound: T::ELEMENT.is_none_or(|element| element.size() != size_of::<T>()),
        };
        Self(Value::Buffer { region: view.region, item, access })
    }
}

impl<'a, T: Plain> From<View<'a, T>> for Arg<'a> {
    #[inline]
    fn from(view: View<'a, T>) -> Self {
        Self::buffer(view, None)
    }
}

impl<'a, T: Plain> From<&'a OwnedView<T>> for Arg<'a> {
    #[inline]
    fn from(owned: &'a OwnedView<T>) -> Self {
        Self::buffer(owned.view(), None)
    }
}

impl<'a, T: Plain> From<&'a Buffer<T>> for Arg<'a> {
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
            Value::Buffer { region, item, access } => {
                write!(f, "a buffer of {} ", region.bytes / u64::from(item.bytes))?;
                match item.element.map(|element| (element, item.bytes as usize / element.size())) {
                    Some((element, 1)) => write!(f, "{element}")?,
                    Some((element, count)) => write!(f, "[{element}; {count}]")?,
                    None => write!(f, "structures of {} bytes", item.bytes)?,
                }
                access.map_or(Ok(()), |access| write!(f, " declared {access}"))
            }
            Value::Scalar { element, .. } => write!(f, "a value of type {element}"),
            Value::Bytes(bytes) => write!(f, "a value of {} bytes", bytes.len()),
        }
    }
}

/// Lists a kernel's arguments in order: `args![&input, output.slice(..n)?, 1.5f32]`.
#[macro_export]
macro_rules! args {
    ($($arg:expr),* $(,)?) => { &[$($crate::Arg::from($arg)),*] };
}

impl From<Scalar> for Arg<'_> {
    fn from(scalar: Scalar) -> Self {
        Self(Value::Scalar { bytes: scalar.bits().to_le_bytes(), element: scalar.element() })
    }
}

impl<'a> Arg<'a> {
    /// Passes a view of bytes as a buffer of `element`, where that is known only at run time.
    pub fn typed(bytes: impl Into<View<'a, u8>>, element: ElementType) -> Result<Self> {
        let bytes = bytes.into();
        with_type!(element, T => bytes.cast::<T>().map(Self::from))
    }
}
