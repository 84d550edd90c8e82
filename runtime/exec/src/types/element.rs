//! The types that buffers hold and kernels take by value.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

mod sealed {
    pub trait Sealed {}
}

/// A type that a [`Buffer`](crate::Buffer) can hold: a number, an array such as `[f32; 4]`, or a
/// structure of your own that is [`bytemuck::Pod`].
///
/// ```
/// # use hrx_exec::{Plain, f16};
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Quantised {
///     scale: f16,
///     weights: [i8; 32],
/// }
///
/// impl Plain for Quantised {}
/// ```
///
/// Its bytes reach the kernel as they are, so give it the padding that the kernel's layout has.
pub trait Plain: bytemuck::Pod + Send + Sync {
    /// The one type of number that it consists of. Where there is one, a dispatch checks it against
    /// the kernel's.
    const ELEMENT: Option<ElementType> = None;
}

impl<T: Plain, const N: usize> Plain for [T; N] {
    const ELEMENT: Option<ElementType> = T::ELEMENT;
}

/// What messages call a type.
pub(crate) fn name_of<T: Plain>() -> &'static str {
    match T::ELEMENT {
        Some(element) if element.size() == size_of::<T>() => element.name(),
        _ => std::any::type_name::<T>(),
    }
}

/// A number type, which a kernel can take by value and a [`Buffer`](crate::Buffer) can hold.
pub trait Element: sealed::Sealed + Plain + fmt::Debug {
    /// This type as a value.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($variant:ident $type:ident),*) => {
        /// An [`Element`] type, chosen at run time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", stringify!($type), "`")] $variant,)*
        }

        impl ElementType {
            /// Bytes in one element.
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$type>(),)* }
            }

            /// The Rust name, such as `f32`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($type),)* }
            }

            /// The type with this Rust name.
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $(stringify!($type) => Some(Self::$variant),)* _ => None }
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Plain for $type { const ELEMENT: Option<ElementType> = Some(ElementType::$variant); }
            impl Element for $type { const TYPE: ElementType = ElementType::$variant; }
        )*
    };
}

elements!(U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F16 f16, Bf16 bf16, F32 f32, F64 f64);

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
