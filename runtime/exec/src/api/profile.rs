//! Timing work by the device's clock.

use std::sync::Arc;
use std::time::Duration;

use super::event::Timestamp;
use super::graph::{Graph, Node};
use super::progress::Hold;
use super::stream::Stream;
use crate::error::{Error, Result};
use crate::process::ProcessLocal;
use crate::traits::Stamp;

/// How long one node of a graph took, from [`Stream::profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeTime {
    /// Which node.
    pub node: Node,
    /// Its [label](crate::GraphBuilder::label).
    pub label: String,
    /// Its time by the device's clock.
    pub time: Duration,
}

impl Stream {
    /// Reads the device's clock when the work queued so far has finished, and starts that work.
    pub fn timestamp(&mut self) -> Result<Timestamp> {
        Ok(Timestamp { stamp: self.stamp()?, event: self.event()?, timeout: self.timeout })
    }

    /// Runs a graph, waits, and gives its time by the device's clock. The two readings go to the
    /// device together with the graph, so no delay on the host comes between them.
    pub fn time(&mut self, graph: &Graph) -> Result<Duration> {
        self.admit(graph)?;
        self.flush()?;
        let stamp = self.stamp()?;
        self.replay(graph)?;
        let end = self.timestamp()?;
        end.since(&Timestamp { stamp, ..end.clone() })
    }

    /// Runs a graph once, waits, and gives the time of each node, in the order in which they were
    /// added.
    ///
    /// The nodes run one at a time, each between two readings of the device's clock. So the times
    /// add up to more than [`Self::time`] gives, where independent nodes overlap.
    pub fn profile(&mut self, graph: &Graph) -> Result<Vec<NodeTime>> {
        self.admit(graph)?;
        let mut readings = Vec::new();
        for (_, _, work) in graph.0.plan.nodes() {
            self.reserve(3)?;
            let start = self.stamp()?;
            self.record(&work.command(&work.args()))?;
            self.hold_graph(graph);
            readings.push((start, self.stamp()?));
        }
        self.synchronize()?;
        let times = graph.0.plan.nodes().zip(readings).map(|((node, label, _), (start, end))| {
            Ok(NodeTime { node, label: label.into(), time: end.since(&***start)? })
        });
        times.collect()
    }

    fn stamp(&mut self) -> Result<Arc<ProcessLocal<Arc<dyn Stamp>>>> {
        let info = self.device.info();
        if !info.timestamps {
            return Err(Error::Unsupported { what: "a timestamp".into(), by: info.name.clone() });
        }
        let stamp = Arc::new(ProcessLocal::new(self.append(|queue| queue.timestamp())?));
        self.holds.push(Hold::Resource(stamp.clone()));
        Ok(stamp)
    }
}
