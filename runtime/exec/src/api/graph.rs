//! Work that is recorded once and replayed.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use super::commands;
use super::device::Device;
use super::kernel::Kernel;
use super::node::{Launch, Work};
use super::schedule::{Schedule, Use};
use crate::error::{Error, Result};
use crate::id::unique_id;
use crate::memory::allocation::Lease;
use crate::memory::arg::{Arg, Value};
use crate::memory::buffer::View;
use crate::process::ProcessLocal;
use crate::traits::Program;
use crate::types::element::Plain;
use crate::types::grid::Grid;

impl Device {
    /// Starts recording a graph.
    pub fn graph(&self) -> GraphBuilder {
        let plan = Plan {
            id: unique_id(),
            device: self.0.id,
            nodes: Vec::new(),
            stages: 0,
            lent_early: HashMap::new(),
            by_label: Arc::default(),
        };
        GraphBuilder { device: self.clone(), schedule: Schedule::default(), label: None, plan }
    }
}

/// Records a [`Graph`], from [`Device::graph`].
///
/// The result is as if the nodes ran in the order given. Two nodes are ordered only where one
/// writes bytes that the other reads or writes; what a kernel does with a view comes from its
/// code (`readonly`, `writeonly`), or from [`Arg::read`] and [`Arg::write`].
pub struct GraphBuilder {
    device: Device,
    schedule: Schedule,
    label: Option<Arc<str>>,
    plan: Plan,
}

/// One kernel, fill or copy of a graph, from [`GraphBuilder::last_node`] or [`Graph::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    graph: u64,
    index: usize,
}

/// A graph's nodes, without the driver's commands for them.
#[derive(Clone)]
pub(crate) struct Plan {
    id: u64,
    pub device: u64,
    /// In the order in which they were added.
    nodes: Vec<Placed>,
    stages: usize,
    /// The scratch here that a stream's earlier work may still be using, by its address.
    pub lent_early: HashMap<usize, Arc<Lease>>,
    /// Made at the first search of the finished graph. No change to that renames a node.
    by_label: Arc<OnceLock<HashMap<String, Vec<Node>>>>,
}

#[derive(Clone)]
struct Placed {
    work: Work,
    stage: usize,
    label: Option<Arc<str>>,
}

impl Plan {
    /// Each node with its label and its work.
    pub fn nodes(&self) -> impl Iterator<Item = (Node, &str, &Work)> {
        self.nodes.iter().enumerate().map(|(index, Placed { work, label, .. })| {
            (Node { graph: self.id, index }, label.as_deref().unwrap_or(work.name()), work)
        })
    }
}

impl GraphBuilder {
    /// The device that will run the graph.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Names the nodes that are added from now on, for [`Graph::nodes`] and
    /// [`Stream::profile`](crate::Stream::profile). Before the first label, and after an empty one,
    /// a node is named after its kernel, or `fill` or `copy`.
    pub fn label(&mut self, label: &str) {
        self.label = (!label.is_empty()).then(|| label.into());
    }

    /// The node that was added last, if there is any.
    pub fn last_node(&self) -> Option<Node> {
        Some(Node { graph: self.plan.id, index: self.plan.nodes.len().checked_sub(1)? })
    }

    /// Adds a kernel, with the checks of [`Stream::dispatch`](crate::Stream::dispatch).
    ///
    /// # Safety
    ///
    /// As for [`Stream::dispatch`](crate::Stream::dispatch), for every launch of the graph, on any
    /// stream, and whatever its buffers then hold. Launching is safe, so these promises are made
    /// here. Nodes are ordered by what they declare, so the kernel must also read no view that is
    /// declared write-only.
    #[allow(unsafe_code)]
    pub unsafe fn dispatch(
        &mut self,
        kernel: &Kernel,
        grid: impl Into<Grid>,
        args: &[Arg<'_>],
    ) -> Result<()> {
        let args = kernel.spread(args)?;
        let dispatch = kernel.check(self.plan.device, grid.into(), &args)?;
        self.add(Work::Dispatch(Launch::new(kernel, dispatch)))
    }

    /// Adds setting every element of `to` to `value`.
    pub fn fill<'a, T: Plain>(&mut self, to: impl Into<View<'a, T>>, value: T) -> Result<()> {
        commands::fill(self.plan.device, to.into(), value, |fill| self.add(Work::transfer(fill)))
    }

    /// Adds a copy between views of the same length that don't overlap.
    pub fn copy<'a, T: Plain>(
        &mut self,
        to: impl Into<View<'a, T>>,
        from: impl Into<View<'a, T>>,
    ) -> Result<()> {
        let device = self.plan.device;
        commands::copy(device, to.into(), from.into(), |copy| self.add(Work::transfer(copy)))
    }

    /// Prepares the graph for [`Stream::launch`](crate::Stream::launch).
    pub fn finish(self) -> Result<Graph> {
        let recorded = Recorded::new(self.plan);
        recorded.program(&self.device)?;
        Ok(Graph(Arc::new(recorded)))
    }

    fn add(&mut self, work: Work) -> Result<()> {
        let regions = work.regions();
        for (region, _) in regions.iter().filter(|(region, _)| region.lease.earlier.is_some()) {
            self.plan.lent_early.insert(Arc::as_ptr(region.lease).addr(), region.lease.clone());
        }
        let stage = self.schedule.place(&Vec::from_iter(regions.iter().map(Use::of)));
        self.plan.stages = self.plan.stages.max(stage + 1);
        self.plan.nodes.push(Placed { work, stage, label: self.label.clone() });
        Ok(())
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphBuilder").field("stages", &self.plan.stages).finish_non_exhaustive()
    }
}

/// Recorded work, which keeps its buffers and kernels. Clones share it until one is changed.
///
/// To run it on other inputs, upload or copy them into its buffers and launch it again. To run it
/// on other sizes, use [`set_grid`](Self::set_grid) and [`set_value`](Self::set_value).
#[derive(Clone)]
pub struct Graph(pub(crate) Arc<Recorded>);

pub(crate) struct Recorded {
    /// Declared first, so that it goes before what it refers to. Empty from a change until the
    /// next launch.
    program: OnceLock<ProcessLocal<Box<dyn Program>>>,
    /// The last batch that took a reference, so that a batch takes only one.
    pub batch: AtomicU64,
    pub plan: Plan,
}

impl Recorded {
    fn new(plan: Plan) -> Self {
        Self { program: OnceLock::new(), batch: 0.into(), plan }
    }

    /// The driver's commands. `device` is the graph's own.
    #[inline]
    pub fn program(&self, device: &Device) -> Result<&dyn Program> {
        match self.program.get() {
            Some(program) => Ok(&***program),
            None => self.prepare(device),
        }
    }

    #[cold]
    #[inline(never)]
    fn prepare(&self, device: &Device) -> Result<&dyn Program> {
        let args = Vec::from_iter(self.plan.nodes.iter().map(|node| node.work.args()));
        let mut stages = vec![Vec::new(); self.plan.stages];
        for (node, args) in self.plan.nodes.iter().zip(&args) {
            stages[node.stage].push(node.work.command(args));
        }
        let program = ProcessLocal::new(device.0.raw.own()?.prepare(&stages)?);
        Ok(&***self.program.get_or_init(|| program))
    }
}

impl Clone for Recorded {
    fn clone(&self) -> Self {
        Self::new(self.plan.clone())
    }
}

#[allow(unsafe_code)]
impl Graph {
    /// How many barriers separate its nodes: one fewer than its longest chain of dependencies has
    /// nodes.
    pub fn barriers(&self) -> usize {
        self.0.plan.stages.saturating_sub(1)
    }

    /// The nodes that have this [label](GraphBuilder::label), in the order in which they were added.
    pub fn nodes(&self, label: &str) -> Vec<Node> {
        let by_label = self.0.plan.by_label.get_or_init(|| {
            let mut by_label = HashMap::<_, Vec<_>>::new();
            for (node, label, _) in self.0.plan.nodes() {
                by_label.entry(label.to_owned()).or_default().push(node);
            }
            by_label
        });
        by_label.get(label).cloned().unwrap_or_default()
    }

    /// Gives a kernel's node another grid for later launches. Launches that are already queued,
    /// and clones of the graph, keep the old one.
    ///
    /// The next launch writes the driver's commands anew, once for any number of changes. Other
    /// nodes are not checked again, and the order of the nodes stays.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidNode`] if the node is another graph's or launches no kernel, and otherwise
    /// those of [`Stream::dispatch`](crate::Stream::dispatch). The graph is then unchanged.
    ///
    /// # Safety
    ///
    /// As for [`GraphBuilder::dispatch`], with the grid and values that the node has when the graph
    /// is launched.
    pub unsafe fn set_grid(&mut self, node: Node, grid: impl Into<Grid>) -> Result<()> {
        let launch = self.launch(node)?;
        let changed = self.checked(launch, grid.into(), &launch.args())?;
        if changed.grid() != launch.grid() {
            self.replace(node, changed);
        }
        Ok(())
    }

    /// Gives a kernel's node another value for the parameter at `index` of its
    /// [`Signature`](crate::Signature), in the same way as [`Self::set_grid`]. A structure from
    /// [`Arg::value`] sets all the push constants that it covers.
    ///
    /// # Errors
    ///
    /// As for [`Self::set_grid`]. A buffer cannot be replaced, since the order of the nodes follows
    /// from their buffers.
    ///
    /// # Safety
    ///
    /// As for [`Self::set_grid`].
    pub unsafe fn set_value<'a>(
        &mut self,
        node: Node,
        index: usize,
        value: impl Into<Arg<'a>>,
    ) -> Result<()> {
        let (launch, value) = (self.launch(node)?, value.into());
        let mut args = launch.args();
        if index >= args.len() || matches!(value.0, Value::Buffer { .. }) {
            let reason = format!("its argument {index} cannot be set to {value:?}");
            return Err(Error::InvalidNode { reason });
        }
        let mut values = Vec::new();
        launch.kernel.spread_one(index, value, &mut values)?;
        args[index..][..values.len()].copy_from_slice(&values);
        let changed = self.checked(launch, launch.grid(), &args)?;
        self.replace(node, changed);
        Ok(())
    }

    fn launch(&self, node: Node) -> Result<&Launch> {
        let invalid = |reason: String| Err(Error::InvalidNode { reason });
        if node.graph != self.0.plan.id {
            return invalid("it belongs to another graph".into());
        }
        match &self.0.plan.nodes[node.index].work {
            Work::Dispatch(launch) => Ok(launch),
            other => invalid(format!("it is a {}", other.name())),
        }
    }

    fn checked(
        &self,
        Launch { kernel, .. }: &Launch,
        grid: Grid,
        args: &[Arg<'_>],
    ) -> Result<Launch> {
        Ok(Launch::new(kernel, kernel.check(self.0.plan.device, grid, args)?))
    }

    fn replace(&mut self, node: Node, launch: Launch) {
        // Pending launches hold the graph, so a program that is dropped here is not running.
        let recorded = Arc::make_mut(&mut self.0);
        recorded.program.take();
        recorded.plan.nodes[node.index].work = Work::Dispatch(launch);
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("barriers", &self.barriers()).finish_non_exhaustive()
    }
}
