//! Work that is recorded once and replayed.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::arg::Value;
use super::backend::{Command, Dispatch, Program};
use super::buffer::{OwnedRegion, Region};
use super::schedule::{Schedule, Use};
use super::{Access, Arg, Device, Element, ElementType, Grid, Kernel, Result, View, transfer};

/// Records a [`Graph`], from [`Device::graph`].
///
/// The result is as if the nodes ran in the order given. Two nodes are ordered only where one
/// writes bytes that the other reads or writes; what a kernel does with a view comes from its
/// code (`readonly`, `writeonly`), or from [`Arg::read`] and [`Arg::write`].
pub struct GraphBuilder {
    device: Device,
    schedule: Schedule,
    stages: Vec<Vec<Node>>,
}

/// A [`Command`] that keeps what it refers to.
enum Node {
    Dispatch { kernel: Kernel, groups: [u32; 3], workgroup: [u32; 3], args: Vec<OwnedArg> },
    Copy { to: OwnedRegion, from: OwnedRegion },
    Fill { to: OwnedRegion, pattern: [u8; 4] },
}

enum OwnedArg {
    Buffer(OwnedRegion, ElementType, Option<Access>),
    Scalar([u8; 8], ElementType),
    Bytes(Box<[u8]>),
}

impl OwnedArg {
    fn new(arg: &Arg<'_>) -> Self {
        match arg.0 {
            Value::Buffer { region, element, access } => {
                Self::Buffer(region.into(), element, access)
            }
            Value::Scalar { bytes, element } => Self::Scalar(bytes, element),
            Value::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }

    fn arg(&self) -> Arg<'_> {
        Arg(match *self {
            Self::Buffer(ref owned, element, access) => {
                Value::Buffer { region: owned.region(), element, access }
            }
            Self::Scalar(bytes, element) => Value::Scalar { bytes, element },
            Self::Bytes(ref bytes) => Value::Bytes(bytes),
        })
    }
}

impl Node {
    fn args(&self) -> Vec<Arg<'_>> {
        match self {
            Self::Dispatch { args, .. } => args.iter().map(OwnedArg::arg).collect(),
            Self::Copy { .. } | Self::Fill { .. } => Vec::new(),
        }
    }

    fn command<'a>(&'a self, args: &'a [Arg<'a>]) -> Command<'a> {
        match *self {
            Self::Dispatch { ref kernel, groups, workgroup, .. } => {
                Command::Dispatch(Dispatch { kernel: &*kernel.0.raw, groups, workgroup, args })
            }
            Self::Copy { ref to, ref from } => {
                Command::Copy { to: to.region(), from: from.region() }
            }
            Self::Fill { ref to, pattern } => Command::Fill { to: to.region(), pattern },
        }
    }

    fn uses(&self) -> Vec<Use> {
        let using = |region: Region<'_>, writes| Use {
            memory: Arc::as_ptr(region.lease).addr(),
            bytes: region.offset..region.offset + region.bytes,
            writes,
        };
        match self {
            Self::Dispatch { kernel, .. } => kernel
                .buffers(&self.args())
                .map(|(_, region, writes)| using(region, writes))
                .collect(),
            Self::Copy { to, from } => vec![using(to.region(), true), using(from.region(), false)],
            Self::Fill { to, .. } => vec![using(to.region(), true)],
        }
    }
}

impl GraphBuilder {
    pub(super) fn new(device: Device) -> Self {
        Self { device, schedule: Schedule::default(), stages: Vec::new() }
    }

    /// Adds a kernel, with the checks of [`Stream::dispatch`](super::Stream::dispatch).
    ///
    /// # Safety
    ///
    /// As for [`Stream::dispatch`](super::Stream::dispatch), for every launch of the graph and
    /// whatever its buffers then hold.
    #[allow(unsafe_code)]
    pub unsafe fn dispatch(
        &mut self,
        kernel: &Kernel,
        grid: impl Into<Grid>,
        args: &[Arg<'_>],
    ) -> Result<()> {
        let Dispatch { groups, workgroup, .. } =
            kernel.check(self.device.0.id, grid.into(), args)?;
        let args = args.iter().map(OwnedArg::new).collect();
        self.add(Node::Dispatch { kernel: kernel.clone(), groups, workgroup, args });
        Ok(())
    }

    /// Adds setting every element of `to` to `value`.
    pub fn fill<'a, T: Element>(&mut self, to: impl Into<View<'a, T>>, value: T) -> Result<()> {
        transfer::fill(&self.device.clone(), to.into(), value, |command| self.add_transfer(command))
    }

    /// Adds a copy between views of the same length that don't overlap.
    pub fn copy<'a, T: Element>(
        &mut self,
        to: impl Into<View<'a, T>>,
        from: impl Into<View<'a, T>>,
    ) -> Result<()> {
        transfer::copy(&self.device.clone(), to.into(), from.into(), |command| {
            self.add_transfer(command)
        })
    }

    /// Prepares the graph for [`Stream::launch`](super::Stream::launch).
    pub fn finish(self) -> Result<Graph> {
        let args: Vec<Vec<_>> =
            self.stages.iter().map(|nodes| nodes.iter().map(Node::args).collect()).collect();
        let commands: Vec<Vec<_>> = (self.stages.iter().zip(&args))
            .map(|(nodes, args)| {
                nodes.iter().zip(args).map(|(node, args)| node.command(args)).collect()
            })
            .collect();
        let program = self.device.0.raw.prepare(&commands)?;
        Ok(Graph(Arc::new(Recorded {
            program,
            device: self.device.0.id,
            batch: 0.into(),
            stages: self.stages,
        })))
    }

    fn add_transfer(&mut self, command: Command<'_>) -> Result<()> {
        self.add(match command {
            Command::Copy { to, from } => Node::Copy { to: to.into(), from: from.into() },
            Command::Fill { to, pattern } => Node::Fill { to: to.into(), pattern },
            Command::Dispatch(_) => unreachable!("fills and copies launch no kernel"),
        });
        Ok(())
    }

    fn add(&mut self, node: Node) {
        let stage = self.schedule.place(&node.uses());
        if stage == self.stages.len() {
            self.stages.push(Vec::new());
        }
        self.stages[stage].push(node);
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphBuilder").field("stages", &self.stages.len()).finish_non_exhaustive()
    }
}

/// Recorded work, which keeps its buffers and kernels. Clones share it.
///
/// To run it on other inputs, upload or copy them into its buffers and launch it again.
#[derive(Clone)]
pub struct Graph(pub(super) Arc<Recorded>);

pub(super) struct Recorded {
    /// Declared first, so that it goes before what it refers to.
    pub program: Box<dyn Program>,
    pub device: u64,
    /// The last batch that took a reference, so that a batch takes only one.
    pub batch: AtomicU64,
    stages: Vec<Vec<Node>>,
}

impl Graph {
    /// How many barriers separate its nodes: one fewer than its longest chain of dependencies has
    /// nodes.
    pub fn barriers(&self) -> usize {
        self.0.stages.len().saturating_sub(1)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("barriers", &self.barriers()).finish_non_exhaustive()
    }
}
