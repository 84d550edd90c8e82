//! A command that keeps what it refers to, as a graph holds it.

use std::sync::Arc;

use super::kernel::Kernel;
use super::schedule::Use;
use crate::memory::allocation::{OwnedRegion, Region};
use crate::memory::arg::{Arg, Item, Value};
use crate::traits::{Command, Dispatch};
use crate::types::element::ElementType;
use crate::types::grid::Grid;
use crate::types::signature::Access;

#[derive(Clone)]
pub(crate) enum Work {
    Dispatch(Launch),
    Copy { to: OwnedRegion, from: OwnedRegion },
    Fill { to: OwnedRegion, pattern: [u8; 4] },
}

/// A checked launch.
#[derive(Clone)]
pub(crate) struct Launch {
    pub kernel: Kernel,
    groups: [u32; 3],
    workgroup: [u32; 3],
    shared_bytes: u32,
    args: Vec<OwnedArg>,
}

#[derive(Clone)]
enum OwnedArg {
    Buffer(OwnedRegion, Item, Option<Access>),
    Scalar([u8; 8], ElementType),
    Bytes(Box<[u8]>),
}

impl OwnedArg {
    fn new(arg: &Arg<'_>) -> Self {
        match arg.0 {
            Value::Buffer { region, item, access } => Self::Buffer(region.into(), item, access),
            Value::Scalar { bytes, element } => Self::Scalar(bytes, element),
            Value::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }

    fn arg(&self) -> Arg<'_> {
        Arg(match *self {
            Self::Buffer(ref owned, item, access) => {
                Value::Buffer { region: owned.region(), item, access }
            }
            Self::Scalar(bytes, element) => Value::Scalar { bytes, element },
            Self::Bytes(ref bytes) => Value::Bytes(bytes),
        })
    }
}

impl Launch {
    pub fn new(kernel: &Kernel, dispatch: Dispatch<'_>) -> Self {
        let Dispatch { groups, workgroup, shared_bytes, args, .. } = dispatch;
        let args = args.iter().map(OwnedArg::new).collect();
        Self { kernel: kernel.clone(), groups, workgroup, shared_bytes, args }
    }

    pub fn args(&self) -> Vec<Arg<'_>> {
        self.args.iter().map(OwnedArg::arg).collect()
    }

    pub fn grid(&self) -> Grid {
        Grid::from(self.groups).with_workgroup(self.workgroup).with_shared_bytes(self.shared_bytes)
    }
}

impl Work {
    /// A fill or a copy.
    pub fn transfer(command: Command<'_>) -> Self {
        match command {
            Command::Copy { to, from } => Self::Copy { to: to.into(), from: from.into() },
            Command::Fill { to, pattern } => Self::Fill { to: to.into(), pattern },
            Command::Dispatch(_) => unreachable!("fills and copies launch no kernel"),
        }
    }

    /// What it is called when it has no label.
    pub fn name(&self) -> &str {
        match self {
            Self::Dispatch(launch) => launch.kernel.0.name.trim_matches('`'),
            Self::Copy { .. } => "copy",
            Self::Fill { .. } => "fill",
        }
    }

    pub fn args(&self) -> Vec<Arg<'_>> {
        match self {
            Self::Dispatch(launch) => launch.args(),
            Self::Copy { .. } | Self::Fill { .. } => Vec::new(),
        }
    }

    /// Its command, given its [`Self::args`].
    pub fn command<'a>(&'a self, args: &'a [Arg<'a>]) -> Command<'a> {
        match *self {
            Self::Dispatch(Launch { ref kernel, groups, workgroup, shared_bytes, .. }) => {
                let kernel = &**kernel.0.raw;
                Command::Dispatch(Dispatch { kernel, groups, workgroup, shared_bytes, args })
            }
            Self::Copy { ref to, ref from } => {
                Command::Copy { to: to.region(), from: from.region() }
            }
            Self::Fill { ref to, pattern } => Command::Fill { to: to.region(), pattern },
        }
    }

    /// The memory that it names, and whether it writes each range.
    pub fn regions(&self) -> Vec<(Region<'_>, bool)> {
        match self {
            Self::Dispatch(launch) => {
                let args = launch.args();
                launch.kernel.buffers(&args).map(|(_, region, writes)| (region, writes)).collect()
            }
            Self::Copy { to, from } => vec![(to.region(), true), (from.region(), false)],
            Self::Fill { to, .. } => vec![(to.region(), true)],
        }
    }
}

impl Use {
    pub fn of(&(region, writes): &(Region<'_>, bool)) -> Self {
        Self {
            memory: Arc::as_ptr(region.lease).addr(),
            size: region.lease.allocation.bytes,
            bytes: region.offset..region.offset + region.bytes,
            writes,
        }
    }
}
