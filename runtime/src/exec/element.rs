//! The types that buffers hold and kernels take by value.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

/// A number type that a [`Buffer`](super::Buffer) can hold.
pub trait Element: sealed::Sealed + Send + Sync + fmt::Debug {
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
            #[doc(hidden)]
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($type),)* }
            }

            /// The type with this Rust name.
            #[doc(hidden)]
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $(stringify!($type) => Some(Self::$variant),)* _ => None }
            }
        }

        $(
            impl sealed::Sealed for $type {}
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
