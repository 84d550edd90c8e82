//! Loaded kernels, their signatures, and the checks that every launch passes.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use super::arg::Value;
use super::backend::{self, Dispatch};
use super::buffer::Region;
use super::{Arg, ElementType, Error, Limits, Result};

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
}

impl Signature {
    /// Refuses a call with another number of arguments.
    #[inline]
    #[doc(hidden)]
    pub fn check_count(&self, given: usize) -> Result<()> {
        if given == self.parameters.len() { Ok(()) } else { Err(self.wrong_count(given)) }
    }

    #[cold]
    fn wrong_count(&self, given: usize) -> Error {
        let parameters: Vec<_> = self.parameters.iter().map(Parameter::to_string).collect();
        Error::ArgumentCount {
            expected: parameters.len(),
            given,
            parameters: format!("({})", parameters.join(", ")),
        }
    }
}

/// How many workgroups to launch. It converts from a `u32` or an array of two or three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// Workgroups along each axis.
    pub groups: [u32; 3],
    /// Threads along each axis of a workgroup. Needed only if the kernel doesn't fix them.
    pub workgroup: Option<[u32; 3]>,
}

impl Grid {
    /// Sets the workgroup size.
    #[must_use]
    pub fn with_workgroup(self, size: [u32; 3]) -> Self {
        Self { workgroup: Some(size), ..self }
    }
}

impl From<[u32; 3]> for Grid {
    #[inline]
    fn from(groups: [u32; 3]) -> Self {
        Self { groups, workgroup: None }
    }
}

impl From<[u32; 2]> for Grid {
    #[inline]
    fn from([x, y]: [u32; 2]) -> Self {
        [x, y, 1].into()
    }
}

impl From<u32> for Grid {
    #[inline]
    fn from(x: u32) -> Self {
        [x, 1, 1].into()
    }
}

/// A kernel that is loaded on a device. Clones share it.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Loaded>);

pub(super) struct Loaded {
    pub raw: Box<dyn backend::Kernel>,
    pub signature: Signature,
    pub device: u64,
    pub limits: Limits,
    /// The last batch that took a reference, so that a batch takes only one.
    pub batch: AtomicU64,
}

impl Kernel {
    /// How it is called.
    pub fn signature(&self) -> &Signature {
        &self.0.signature
    }

    /// Checks a launch on `device`.
    #[inline]
    pub(super) fn check<'a>(
        &'a self,
        device: u64,
        grid: Grid,
        args: &'a [Arg<'a>],
    ) -> Result<Dispatch<'a>> {
        let Loaded { raw, signature, limits, .. } = &*self.0;
        if self.0.device != device {
            return Err(Error::ForeignDevice { what: "kernel" });
        }
        let workgroup = match (signature.workgroup, grid.workgroup) {
            (Some(compiled), Some(given)) if compiled != given => {
                return Err(Error::WrongWorkgroup { compiled, given });
            }
            (Some(size), _) => size,
            (None, Some(size)) => {
                check_workgroup(size, limits, signature.max_workgroup_threads)?;
                size
            }
            (None, None) => return Err(Error::NoWorkgroup),
        };
        check_grid(grid.groups, workgroup, limits)?;
        signature.check_count(args.len())?;
        let mut writes = 0;
        for (index, (arg, parameter)) in args.iter().zip(&signature.parameters).enumerate() {
            writes += usize::from(check_arg(device, index, arg, parameter)?);
        }
        if writes > 1 {
            self.check_writes(args)?;
        }
        Ok(Dispatch { kernel: &**raw, groups: grid.groups, workgroup, args })
    }

    /// The buffers among checked arguments: the position, the range, and whether it is written.
    pub(super) fn buffers<'a>(
        &self,
        args: &[Arg<'a>],
    ) -> impl Iterator<Item = (usize, Region<'a>, bool)> {
        let pairs = args.iter().zip(&self.0.signature.parameters).enumerate();
        pairs.filter_map(|(index, (arg, parameter))| match (arg.0, parameter.kind) {
            (
                Value::Buffer { region, access: declared, .. },
                ParameterKind::Buffer { access, .. },
            ) => Some((index, region, declared.unwrap_or(access) != Access::Read)),
            _ => None,
        })
    }

    fn check_writes(&self, args: &[Arg<'_>]) -> Result<()> {
        for (second, region, _) in self.buffers(args).filter(|buffer| buffer.2) {
            let mut earlier = self.buffers(&args[..second]);
            if let Some((first, ..)) =
                earlier.find(|(_, other, written)| *written && other.overlaps(&region))
            {
                return Err(Error::Overlap {
                    what: format!("the written arguments {first} and {second}"),
                });
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(self.signature()).finish()
    }
}

#[inline]
pub(super) fn within(
    what: &'static str,
    value: impl Into<u64>,
    limit: impl Into<u64>,
) -> Result<()> {
    let (value, limit) = (value.into(), limit.into());
    if value <= limit { Ok(()) } else { Err(Error::OverLimit { what, value, limit }) }
}

/// Checks a workgroup size against the device's limits and the kernel's own.
pub(super) fn check_workgroup(
    size: [u32; 3],
    limits: &Limits,
    kernel_threads: Option<u32>,
) -> Result<()> {
    const AXES: [&str; 3] =
        ["the workgroup's x size", "the workgroup's y size", "the workgroup's z size"];
    for axis in 0..3 {
        within(AXES[axis], size[axis], limits.workgroup_size[axis])?;
    }
    let threads = size.iter().fold(1u64, |threads, &side| threads.saturating_mul(side.into()));
    let limit = limits.workgroup_threads.min(kernel_threads.unwrap_or(u32::MAX));
    within("the number of threads in a workgroup", threads, limit)
}

#[inline]
pub(super) fn check_grid(groups: [u32; 3], workgroup: [u32; 3], limits: &Limits) -> Result<()> {
    const AXES: [&str; 3] = ["the grid's x size", "the grid's y size", "the grid's z size"];
    for axis in 0..3 {
        let threads = u64::from(groups[axis]) * u64::from(workgroup[axis]);
        if threads == 0 {
            return Err(Error::EmptyDispatch { groups, workgroup });
        }
        within(AXES[axis], groups[axis], limits.groups[axis])?;
        within("the number of threads along one axis", threads, limits.axis_threads)?;
    }
    Ok(())
}

/// Checks one argument, and says whether the kernel writes it.
#[inline]
fn check_arg(device: u64, index: usize, arg: &Arg<'_>, parameter: &Parameter) -> Result<bool> {
    let fits = match (arg.0, parameter.kind) {
        (
            Value::Buffer { region, element, access: declared },
            ParameterKind::Buffer { access, alignment, min_bytes, max_bytes },
        ) => {
            region.check_device(device)?;
            let declared = declared.unwrap_or(access);
            if parameter.element.is_some_and(|wanted| wanted != element)
                || (declared != access && access != Access::ReadWrite)
            {
                return Err(mismatch(index, arg, parameter, None));
            }
            if region.bytes < min_bytes.max(1) {
                return Err(mismatch(index, arg, parameter, Some(min_bytes.max(1))));
            }
            if region.offset & (alignment - 1) != 0 {
                return Err(Error::Misaligned { index, offset: region.offset, alignment });
            }
            within(
                "the size in bytes of a buffer argument",
                region.bytes,
                max_bytes.unwrap_or(u64::MAX),
            )?;
            return Ok(declared != Access::Read);
        }
        (Value::Scalar { element, .. }, ParameterKind::Value { bytes }) => {
            match parameter.element {
                Some(wanted) => wanted == element,
                None => {
                    element.size() == bytes as usize || (element, bytes) == (ElementType::U32, 8)
                }
            }
        }
        (Value::Bytes(given), ParameterKind::Value { bytes }) => given.len() == bytes as usize,
        _ => false,
    };
    if fits { Ok(false) } else { Err(mismatch(index, arg, parameter, None)) }
}

#[cold]
fn mismatch(index: usize, arg: &Arg<'_>, parameter: &Parameter, min_bytes: Option<u64>) -> Error {
    let size = min_bytes.map(|bytes| format!(" with at least {bytes} bytes")).unwrap_or_default();
    Error::ArgumentType {
        index,
        expected: format!("`{parameter}`{size}"),
        given: format!("{arg:?}"),
    }
}
