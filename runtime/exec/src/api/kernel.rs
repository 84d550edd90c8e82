//! Loaded kernels, and the checks that every launch passes.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::error::{Error, Result};
use crate::limits::{check_grid, check_workgroup, within};
use crate::memory::allocation::Region;
use crate::memory::arg::{Arg, Value};
use crate::process::ProcessLocal;
use crate::traits::{self, Dispatch, DynamicShared};
use crate::types::element::ElementType;
use crate::types::grid::Grid;
use crate::types::info::Limits;
use crate::types::signature::{Access, Parameter, ParameterKind, Signature};

impl Signature {
    /// Refuses a call with another number of arguments.
    #[inline]
    pub fn check_count(&self, given: usize) -> Result<()> {
        self.parameters_for(given).map(drop)
    }

    /// The parameters that a call with this many arguments fills. Those are
    /// [`parameters`](Self::parameters), unless the code declares padding between them, as
    /// hand-written AMD kernels do, and the call has an argument for each piece of it too.
    #[inline]
    pub fn parameters_for(&self, given: usize) -> Result<&[Parameter]> {
        match &self.with_padding {
            _ if given == self.parameters.len() => Ok(&self.parameters),
            Some(parameters) if given == parameters.len() => Ok(parameters),
            _ => Err(self.wrong_count(given)),
        }
    }

    #[cold]
    fn wrong_count(&self, given: usize) -> Error {
        let parameters: Vec<_> = self.parameters.iter().map(Parameter::to_string).collect();
        Error::ArgumentCount {
            expected: parameters.len(),
            given,
            parameters: format!("({})", parameters.join(", ")),
            kernel: None,
        }
    }
}

/// A kernel that is loaded on a device. Clones share it.
#[derive(Clone)]
pub struct Kernel(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub raw: ProcessLocal<Box<dyn traits::Kernel>>,
    pub signature: Signature,
    /// For each parameter that is an array of vectors or structures, their stride.
    pub strides: Vec<Option<u64>>,
    /// What errors call it.
    pub name: String,
    pub device: u64,
    pub limits: Limits,
    pub dynamic_shared: Option<DynamicShared>,
    /// The last batch that took a reference, so that a batch takes only one.
    pub batch: AtomicU64,
}

impl Kernel {
    /// How it is called.
    pub fn signature(&self) -> &Signature {
        &self.0.signature
    }

    /// The arguments, with each structure taken apart into the push constants that it covers.
    #[inline]
    pub(crate) fn spread<'a, 'b>(&self, args: &'b [Arg<'a>]) -> Result<Cow<'b, [Arg<'a>]>> {
        let parameters = self.0.signature.parameters.len();
        if args.len() >= parameters {
            return Ok(Cow::Borrowed(args));
        }
        let mut spread = Vec::with_capacity(parameters);
        for arg in args {
            self.spread_one(spread.len(), *arg, &mut spread)?;
        }
        Ok(Cow::Owned(spread))
    }

    /// Appends to `spread` what `arg` gives the parameters from `index` on.
    pub(crate) fn spread_one<'a>(
        &self,
        index: usize,
        arg: Arg<'a>,
        spread: &mut Vec<Arg<'a>>,
    ) -> Result<()> {
        /// The alignment of a `vec4`, up to which a structure is padded.
        const PADDED_TO: usize = 16;
        let parameters = self.0.signature.parameters.get(index..).unwrap_or_default();
        let (Value::Bytes(bytes), Some(first @ Parameter { offset: Some(start), .. })) =
            (arg.0, parameters.first())
        else {
            spread.push(arg);
            return Ok(());
        };
        let misfit = || mismatch(index, &arg, first, None).in_kernel(&self.0.name);
        let mut end = 0;
        for parameter in parameters {
            let at = parameter.offset.map(|offset| (offset - start) as usize);
            let Some(at) = at.filter(|at| *at < bytes.len()) else { break };
            let ParameterKind::Value { bytes: size } = parameter.kind else { return Err(misfit()) };
            end = at + size as usize;
            spread.push(Arg::bytes(bytes.get(at..end).ok_or_else(misfit)?));
        }
        if end == 0 || bytes.len() - end >= PADDED_TO { Err(misfit()) } else { Ok(()) }
    }

    /// Checks a launch on `device`.
    #[inline(always)]
    pub(crate) fn check<'a>(
        &'a self,
        device: u64,
        grid: Grid,
        args: &'a [Arg<'a>],
    ) -> Result<Dispatch<'a>> {
        self.check_unnamed(device, grid, args).map_err(|error| error.in_kernel(&self.0.name))
    }

    #[inline(always)]
    fn check_unnamed<'a>(
        &'a self,
        device: u64,
        grid: Grid,
        args: &'a [Arg<'a>],
    ) -> Result<Dispatch<'a>> {
        let Loaded { raw, signature, limits, .. } = &*self.0;
        if self.0.device != device {
            return Err(Error::ForeignDevice { what: "kernel", kernel: None });
        }
        let workgroup = match (signature.workgroup, grid.workgroup) {
            (Some(compiled), Some(given)) if compiled != given => {
                return Err(Error::WrongWorkgroup { compiled, given, kernel: None });
            }
            (Some(size), _) => size,
            (None, Some(size)) => {
                check_workgroup(size, limits, signature.max_workgroup_threads)?;
                size
            }
            (None, None) => return Err(Error::NoWorkgroup),
        };
        check_grid(grid.groups, workgroup, limits)?;
        let shared_bytes = self.check_shared(grid.shared_bytes)?;
        let parameters = signature.parameters_for(args.len())?;
        let mut writes = 0;
        for (index, (arg, parameter)) in args.iter().zip(parameters).enumerate() {
            writes += usize::from(self.check_arg(index, arg, parameter)?);
        }
        if writes > 1 {
            self.check_writes(args)?;
        }
        Ok(Dispatch { kernel: &***raw, groups: grid.groups, workgroup, shared_bytes, args })
    }

    /// Checks one argument, and says whether the kernel writes it.
    #[inline(always)]
    fn check_arg(&self, index: usize, arg: &Arg<'_>, parameter: &Parameter) -> Result<bool> {
        let fits = match (&arg.0, parameter.kind) {
            (
                Value::Buffer { region, item, access: declared },
                ParameterKind::Buffer { access, alignment, min_bytes, max_bytes },
            ) => {
                region.check_device(self.0.device)?;
                let declared = declared.unwrap_or(access);
                if parameter
                    .element
                    .zip(item.element)
                    .is_some_and(|(wanted, given)| wanted != given)
                    || (declared != access && access != Access::ReadWrite)
                {
                    return Err(mismatch(index, arg, parameter, None));
                }
                if region.bytes < min_bytes.max(1) {
                    return Err(mismatch(index, arg, parameter, Some(min_bytes.max(1))));
                }
                if region.offset & (alignment - 1) != 0 {
                    return Err(Error::Misaligned {
                        index,
                        offset: region.offset,
                        alignment,
                        kernel: None,
                    });
                }
                within(
                    "the size in bytes of a buffer argument",
                    region.bytes,
                    max_bytes.unwrap_or(u64::MAX),
                )?;
                if item.is_compound {
                    self.check_stride(index, item.bytes.into())?;
                }
                return Ok(declared != Access::Read);
            }
            (Value::Scalar { element, .. }, ParameterKind::Value { bytes }) => {
                match parameter.element {
                    Some(wanted) => wanted == *element,
                    None => {
                        element.size() == bytes as usize
                            || (*element, bytes) == (ElementType::U32, 8)
                    }
                }
            }
            (Value::Bytes(given), ParameterKind::Value { bytes }) => given.len() == bytes as usize,
            _ => false,
        };
        if fits { Ok(false) } else { Err(mismatch(index, arg, parameter, None)) }
    }

    /// Refuses arrays or structures of `bytes` each that cannot line up with the kernel's.
    #[inline(never)]
    fn check_stride(&self, index: usize, bytes: u64) -> Result<()> {
        match self.0.strides.get(index).copied().flatten() {
            Some(stride) if !stride.is_multiple_of(bytes) && !bytes.is_multiple_of(stride) => {
                Err(Error::WrongStride { index, stride, bytes, kernel: None })
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn check_shared(&self, given: Option<u32>) -> Result<u32> {
        match (given, self.0.dynamic_shared) {
            (None, Some(DynamicShared { required: true, .. })) => {
                Err(Error::NoSharedBytes { kernel: None })
            }
            (None | Some(0), _) => Ok(0),
            (Some(bytes), Some(DynamicShared { max_bytes, .. })) => {
                within("the dynamic shared memory in bytes", bytes, max_bytes).map(|()| bytes)
            }
            (Some(_), None) => Err(Error::Unsupported {
                what: "dynamic shared memory".into(),
                by: "this kind of device".into(),
            }),
        }
    }

    /// The buffers among checked arguments: the position, the range, and whether it is written.
    pub(crate) fn buffers<'a>(
        &self,
        args: &[Arg<'a>],
    ) -> impl Iterator<Item = (usize, Region<'a>, bool)> {
        let parameters = self.0.signature.parameters_for(args.len()).unwrap_or_default();
        let pairs = args.iter().zip(parameters).enumerate();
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
            let mut earlier = self.buffers(args).take_while(|buffer| buffer.0 < second);
            if let Some((first, ..)) =
                earlier.find(|(_, other, written)| *written && other.overlaps(&region))
            {
                return Err(Error::Overlap {
                    what: format!("the written arguments {first} and {second}"),
                    kernel: None,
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

#[cold]
fn mismatch(index: usize, arg: &Arg<'_>, parameter: &Parameter, min_bytes: Option<u64>) -> Error {
    let size = min_bytes.map(|bytes| format!(" with at least {bytes} bytes")).unwrap_or_default();
    Error::ArgumentType {
        index,
        expected: format!("`{parameter}`{size}"),
        given: format!("{arg:?}"),
        kernel: None,
    }
}
