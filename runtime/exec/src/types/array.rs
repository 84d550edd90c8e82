//! Numbers and arrays on the host whose type is known only at run time.

use std::fmt;

use half::{bf16, f16};

use super::element::{Element, ElementType};

/// Evaluates `$body` with `$T` as the Rust type of an [`ElementType`].
macro_rules! with_type {
    ($element:expr, $T:ident => $body:expr) => {
        with_type!($element, $T, $body, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F16 f16, Bf16 bf16, F32 f32, F64 f64)
    };
    ($element:expr, $T:ident, $body:expr, $($variant:ident $type:ident),*) => {
        match $element { $(ElementType::$variant => { type $T = $type; $body })* }
    };
}

pub(crate) use with_type;

/// A number of any [`ElementType`]. It converts to an [`Arg`](crate::Arg).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    element: ElementType,
    bytes: [u8; 8],
}

impl Scalar {
    /// Wraps a number.
    pub fn new<T: Element>(value: T) -> Self {
        Self::from_bytes(T::TYPE, bytemuck::bytes_of(&value))
    }

    /// Reads a number in decimal, if the type can hold it.
    pub fn parse(element: ElementType, text: &str) -> Option<Self> {
        let text = text.trim();
        let scalar = with_type!(element, T => Self::new(text.parse::<T>().ok()?));
        let overflowed =
            scalar.to_f64().is_infinite() && !text.to_ascii_lowercase().contains("inf");
        (!overflowed).then_some(scalar)
    }

    /// Its type.
    pub fn element(self) -> ElementType {
        self.element
    }

    /// Its value, rounded if it is a very large integer.
    pub fn to_f64(self) -> f64 {
        match self.element {
            ElementType::U8 | ElementType::U16 | ElementType::U32 | ElementType::U64 => {
                self.bits() as f64
            }
            ElementType::I8 => self.get::<i8>().into(),
            ElementType::I16 => self.get::<i16>().into(),
            ElementType::I32 => self.get::<i32>().into(),
            ElementType::I64 => self.get::<i64>() as f64,
            ElementType::F16 => self.get::<f16>().into(),
            ElementType::Bf16 => self.get::<bf16>().into(),
            ElementType::F32 => self.get::<f32>().into(),
            ElementType::F64 => self.get(),
        }
    }

    /// Its little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.element.size()]
    }

    /// The number whose bit pattern is the low end of `bits`.
    pub fn from_bits(element: ElementType, bits: u64) -> Self {
        Self::from_bytes(element, &bits.to_le_bytes()[..element.size()])
    }

    /// Its bit pattern, padded with zeros.
    pub fn bits(self) -> u64 {
        u64::from_le_bytes(self.bytes)
    }

    /// The number that has these little-endian bytes, which are as many as its type takes.
    pub fn from_bytes(element: ElementType, value: &[u8]) -> Self {
        let mut bytes = [0; 8];
        bytes[..value.len()].copy_from_slice(value);
        Self { element, bytes }
    }

    fn get<T: Element>(self) -> T {
        bytemuck::pod_read_unaligned(&self.bytes[..size_of::<T>()])
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        with_type!(self.element, T => self.get::<T>().fmt(f))
    }
}

/// Numbers of one [`ElementType`] in the host's memory, as little-endian bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Array {
    element: ElementType,
    bytes: Vec<u8>,
}

impl Array {
    /// Copies a slice.
    pub fn new<T: Element>(values: &[T]) -> Self {
        Self { element: T::TYPE, bytes: bytemuck::cast_slice(values).to_vec() }
    }

    /// Takes bytes, if they make a whole number of elements.
    pub fn from_bytes(element: ElementType, bytes: Vec<u8>) -> Option<Self> {
        bytes.len().is_multiple_of(element.size()).then_some(Self { element, bytes })
    }

    /// The type of its elements.
    pub fn element(&self) -> ElementType {
        self.element
    }

    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its elements.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Scalar> {
        self.bytes
            .chunks_exact(self.element.size())
            .map(|bytes| Scalar::from_bytes(self.element, bytes))
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array<{}>[{}]", self.element, self.iter().len())
    }
}
