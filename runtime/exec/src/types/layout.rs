//! Where each number of a buffer lies.

use super::element::ElementType;

/// The shape of a value in memory, with whatever padding lies between its numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One number.
    Number(ElementType),
    /// An array, a vector, or the rows or columns of a matrix.
    Array {
        /// One item.
        of: Box<Layout>,
        /// How many items there are. It is absent where the buffer's size decides.
        count: Option<u64>,
        /// The bytes from the start of one item to the start of the next.
        stride: u64,
    },
    /// A structure's members, in the order of their declaration.
    Struct(Vec<Member>),
}

/// One member of a structure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Its name, or empty if the code doesn't keep it.
    pub name: String,
    /// The bytes from the structure's start to its own.
    pub offset: u64,
    /// Its own layout.
    pub layout: Layout,
}

impl Layout {
    /// If a buffer is nothing but an open-ended array of vectors or structures, their stride.
    pub(crate) fn compound_stride(&self) -> Option<u64> {
        match self {
            Self::Array { of, count: None, stride } => {
                Some(*stride).filter(|_| !matches!(**of, Self::Number(_)))
            }
            Self::Struct(members) if members.len() == 1 => members[0].layout.compound_stride(),
            _ => None,
        }
    }
}
