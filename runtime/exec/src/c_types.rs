//! Declarations of C types, for libamdf's bindings and libloomc's.

macro_rules! handles {
    ($($name:ident)*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

macro_rules! plain {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: $type),* }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: the fields are integers, raw pointers and optional function pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

pub(crate) use {handles, plain};
