//! A stream's queue on a GPU.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::backlog::{self, Backlog};
use super::batch::Batch;
use super::kernel::{CODE_LOADS, Kernel};
use super::packet::Packet;
use super::ring::{Producer, max_private_bytes};
use super::signal::Signal;
use super::timeline::{Stamp, Timeline};
use super::{Gpu, transfer};
use crate::backends::amdf::npu;
use crate::backends::amdf::worker::Worker;
use crate::error::Result;
use crate::memory::allocation::own;
use crate::traits::{self, BATCH_COMMANDS, Command};

pub struct Queue {
    /// First, so that the hardware queues go before the memory that they used.
    producer: Producer,
    backlog: Option<Backlog>,
    /// A ring with more scratch, which takes over at the next submission.
    larger: Option<Producer>,
    /// Signals and old rings, each with the last point that needs it.
    kept: VecDeque<(u64, Arc<dyn Any + Send + Sync>)>,
    npu: Option<Worker<Handover>>,
    batch: Batch,
    timeline: Arc<Timeline>,
    /// The value of [`CODE_LOADS`] when this last emptied the instruction caches.
    code_loads: u64,
    timeout: Option<Duration>,
}

/// An NPU run in the middle of a GPU queue. The engines cannot signal each other, so a thread
/// waits until the GPU is `ready`, runs the NPU, and opens the `gate` at which the GPU waits.
struct Handover {
    ready: Arc<Signal>,
    run: npu::Run,
    gate: Arc<Signal>,
}

impl Queue {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Ok(Self {
            producer: gpu.ring(0)?,
            backlog: None,
            larger: None,
            kept: VecDeque::new(),
            npu: None,
            batch: Batch::new(gpu.clone(), 4 * BATCH_COMMANDS),
            timeline: Arc::new(Timeline::new(gpu.clone())?),
            code_loads: 0,
            timeout: None,
        })
    }

    /// Scratch is fixed when a ring is made, so more of it takes a new ring.
    #[inline]
    fn reserve_scratch(&mut self, private_bytes: u32) -> Result<()> {
        if private_bytes > 0
            && private_bytes > self.larger.as_ref().unwrap_or(&self.producer).ring.private_bytes
        {
            let gpu = &self.batch.gpu;
            let rounded =
                private_bytes.next_power_of_two().min(max_private_bytes(&gpu.device.engine.gpu));
            self.larger = Some(gpu.ring(rounded)?);
        }
        Ok(())
    }

    /// A barrier that waits for a point of this or another queue, unless that has been reached.
    fn wait_packet(&mut self, signal: Option<Arc<Signal>>) -> Option<Packet> {
        let signal = signal?;
        let packet = Packet::barrier(signal.address);
        self.kept.push_back((self.batch.point, signal));
        Some(packet)
    }

    /// Moves to the larger ring, whose work starts when the old ring's has finished.
    #[cold]
    fn switch_ring(&mut self, larger: Producer) {
        let old = std::mem::replace(&mut self.producer, larger);
        self.kept.push_back((self.batch.point, old.ring));
        if let Some(packet) = self.wait_packet(self.timeline.pending(self.batch.point - 1)) {
            self.batch.packets.insert(0, packet);
        }
    }

    /// Gives each NPU run its signals, and hands it to the thread.
    #[cold]
    fn start_runs(&mut self) -> Result<()> {
        let Batch { gpu, runs, packets, point, .. } = &mut self.batch;
        let worker = match &mut self.npu {
            Some(worker) => worker,
            none => {
                let (gpu, loss) = (gpu.clone(), gpu.loss.clone());
                none.insert(Worker::spawn(
                    "hrx-npu",
                    loss,
                    move |Handover { ready, run, gate }| {
                        gpu.wait_until(None, || ready.is_done())?;
                        run.execute()?;
                        // Whoever is woken must find the kernel released.
                        drop((ready, run));
                        gate.open();
                        Ok(())
                    },
                )?)
            }
        };
        for (at, run) in runs.drain(..) {
            let (ready, gate) = (Arc::new(gpu.signals.take()?), Arc::new(gpu.signals.take()?));
            packets[at].signal(ready.address);
            packets[at + 1] = Packet::barrier(gate.address);
            self.kept.extend([(*point, ready.clone() as _), (*point, gate.clone() as _)]);
            worker.send(Handover { ready, run, gate });
        }
        Ok(())
    }

    /// Writes the batch into the ring. If there is still no room when the timeout passes, a thread
    /// takes the rest, so the work goes on as it does after any other timeout.
    #[inline]
    fn publish(&mut self) -> Result<()> {
        let Batch { gpu, packets, .. } = &self.batch;
        let rest = match &self.backlog {
            Some(backlog) if !backlog.is_empty() => packets,
            _ => backlog::publish(gpu, &mut self.producer, packets, self.timeout)?,
        };
        if !rest.is_empty() {
            let backlog = match &mut self.backlog {
                Some(backlog) => backlog,
                none => none.insert(Backlog::new(gpu)?),
            };
            backlog.push(&mut self.producer, rest);
        }
        Ok(())
    }
}

impl traits::Queue for Queue {
    fn timeline(&self) -> Arc<dyn traits::Timeline> {
        self.timeline.clone()
    }

    fn record(&mut self, command: &Command<'_>) -> Result<()> {
        if self.batch.packets.is_empty() {
            self.batch.recycle(self.timeline.seen());
        }
        if let Command::Dispatch(dispatch) = command
            && let Some(Kernel { entry, .. }) = (dispatch.kernel as &dyn Any).downcast_ref()
        {
            self.reserve_scratch(entry.private_bytes)?;
            return self.batch.dispatch(entry, dispatch).map(Packet::order);
        }
        self.batch.add(command, true)
    }

    fn replay(&mut self, program: &dyn traits::Program) -> Result<()> {
        let graph: &Batch = own(program);
        self.reserve_scratch(graph.private_bytes)?;
        self.batch.append(graph);
        Ok(())
    }

    fn wait_for(&mut self, other: &dyn traits::Timeline, point: u64) -> Result<()> {
        // The batch will not be empty when `record` sees it.
        self.batch.recycle(self.timeline.seen());
        let packet = self.wait_packet(own::<Timeline>(other).pending(point));
        self.batch.packets.extend(packet);
        Ok(())
    }

    fn timestamp(&mut self) -> Result<Arc<dyn traits::Stamp>> {
        let gpu = self.batch.gpu.clone();
        let stamp = Stamp { signal: gpu.signals.take()?, hertz: gpu.clock_hertz()? };
        self.batch.recycle(self.timeline.seen());
        let (packet, _) = self.batch.launch(&gpu.transfers.mark, transfer::shape(1))?;
        packet.order();
        packet.signal(stamp.signal.address);
        Ok(Arc::new(stamp))
    }

    fn submit(&mut self, point: u64) -> Result<()> {
        self.batch.gpu.loss.check()?;
        while self.kept.pop_front_if(|(needed, _)| *needed <= self.timeline.seen()).is_some() {}
        if !self.batch.runs.is_empty() {
            self.start_runs()?;
        }
        if let Some(larger) = self.larger.take() {
            self.switch_ring(larger);
        }
        let code_loads = CODE_LOADS.load(Ordering::Acquire);
        if code_loads != self.code_loads {
            self.batch.packets.insert(0, self.batch.gpu.invalidate_code);
            self.code_loads = code_loads;
        }

        let done = self.timeline.begin(point)?;
        let packets = &mut self.batch.packets;
        if !packets.last().is_some_and(Packet::can_end_a_batch) {
            packets.push(Packet::barrier(0));
        }
        let last = packets.len() - 1;
        packets[last].signal(done);
        self.publish()?;
        self.batch.packets.clear();
        self.batch.point = point + 1;
        Ok(())
    }

    fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }
}
