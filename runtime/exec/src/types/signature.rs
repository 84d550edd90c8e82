//! How a kernel is called.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::element::ElementType;

/// What a kernel does with a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Access {
    /// It only reads.
    Read,
    /// It only writes.
    Write,
    /// It may do both.
    ReadWrite,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Read => "read-only",
            Self::Write => "write-only",
            Self::ReadWrite => "read-write",
        })
    }
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in the source, or empty if the code doesn't keep it.
    pub name: String,
    /// The type of the value, or of the buffer's elements. Where the code doesn't say, any type of
    /// the right size is taken.
    pub element: Option<ElementType>,
    /// Whether it is a buffer or a value.
    #[serde(flatten)]
    pub kind: ParameterKind,
    /// For a push constant, the byte of its block at which it starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u32>,
}

/// Whether a parameter is a buffer or a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum ParameterKind {
    /// A buffer or a view.
    #[non_exhaustive]
    Buffer {
        /// What the kernel does with it.
        access: Access,
        /// The view must start at a multiple of this many bytes, a power of two.
        alignment: u64,
        /// The view must have at least this many bytes.
        min_bytes: u64,
        /// The view may have at most this many, where there is such a limit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_bytes: Option<u64>,
    },
    /// A value. An untyped one of eight bytes also takes a `u32`.
    #[non_exhaustive]
    Value {
        /// Its size.
        bytes: u32,
    },
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.name.is_empty() {
            write!(f, "{}: ", self.name)?;
        }
        match (self.kind, self.element) {
            (ParameterKind::Buffer { access, .. }, Some(element)) => {
                write!(f, "{access} buffer of {element}")
            }
            (ParameterKind::Buffer { access, .. }, None) => write!(f, "{access} buffer"),
            (ParameterKind::Value { .. }, Some(element)) => write!(f, "{element}"),
            (ParameterKind::Value { bytes }, None) => write!(f, "{bytes}-byte value"),
        }
    }
}

/// How a kernel is called, as read from its code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signature {
    /// The entry point's name.
    pub entry: String,
    /// Its parameters, in the order of the arguments.
    pub parameters: Vec<Parameter>,
    /// Its workgroup size, if the code fixes one.
    pub workgroup: Option<[u32; 3]>,
    /// The most threads that a workgroup may have, if the code limits them.
    pub max_workgroup_threads: Option<u32>,
    /// The parameters with the padding that the code declares between them, if it declares any.
    #[serde(skip)]
    pub(crate) with_padding: Option<Vec<Parameter>>,
}
