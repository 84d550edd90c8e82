//! Recording and submitting a stream's command buffers.

use std::collections::VecDeque;
use std::sync::Arc;

use ash::vk;
use hrx_install::sync::lock;

use super::clock::Stamp;
use super::encoder::{Encoder, stage};
use super::exit;
use super::memory::Memory;
use super::policy::Load;
use super::program::Program;
use super::timeline::Timeline;
use crate::error::{Error, Result};
use crate::memory::allocation::own;
use crate::traits::{self, Command, Timeline as _};

pub(super) struct Queue {
    encoder: Encoder,
    timeline: Arc<Timeline>,
    /// Which of the device's queues it submits to.
    index: usize,
    /// Its command buffers, each with the point after which it can be reused, oldest first.
    used: VecDeque<(u64, vk::CommandBuffer)>,
    /// The last point submitted, and the last that is known to have been reached.
    submitted: u64,
    reached: u64,
    batch: Vec<vk::CommandBuffer>,
    /// The command buffers of one call to the driver.
    submission: Vec<vk::CommandBuffer>,
    /// What the command buffer being recorded holds, if a watchdog bounds that.
    load: Option<Load>,
    waits: Waits,
    /// A failure to end a command buffer, for `submit` to report.
    deferred: Option<Error>,
}

#[derive(Default)]
struct Waits {
    semaphores: Vec<vk::Semaphore>,
    points: Vec<u64>,
    stages: Vec<vk::PipelineStageFlags>,
}

impl Queue {
    pub fn new(bytes: &Arc<Memory>, index: usize) -> Result<Self> {
        Ok(Self {
            encoder: Encoder::new(bytes)?,
            timeline: Arc::new(Timeline::new(&bytes.gpu)?),
            index,
            used: VecDeque::new(),
            submitted: 0,
            reached: 0,
            batch: Vec::with_capacity(2),
            submission: Vec::with_capacity(4),
            load: bytes.gpu.policy.has_watchdog.then(Load::default),
            waits: Waits::default(),
            deferred: None,
        })
    }

    #[inline]
    fn recording(&mut self) -> Result<&mut Encoder> {
        if !self.encoder.is_recording() {
            self.begin()?;
        }
        Ok(&mut self.encoder)
    }

    fn begin(&mut self) -> Result<()> {
        if self.used.front().is_some_and(|&(point, _)| point > self.reached) {
            self.reached = self.timeline.reached()?;
        }
        let commands = match self.used.pop_front_if(|(point, _)| *point <= self.reached) {
            Some((_, commands)) => commands,
            None => self.encoder.allocate()?,
        };
        self.used.push_back((self.submitted + 1, commands));
        // SAFETY: it is new, or the timeline has passed its last use.
        unsafe { self.encoder.begin(commands, vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT) }?;
        self.batch.push(commands);
        Ok(())
    }

    fn end(&mut self) {
        if let Err(error) = self.encoder.end() {
            self.deferred = Some(error);
        }
    }

    /// Submits what was recorded. Its end sets the semaphore to `value`, if that holds one.
    fn send(&mut self, value: &[u64]) -> Result<()> {
        self.end();
        self.deferred.take().map_or(Ok(()), Err)?;
        exit::cover_thread();
        if let Some(load) = &mut self.load {
            *load = Load::default();
            // Each command buffer is a submission, with the watchdog's whole allowance.
            for index in 1..self.batch.len() {
                self.submission.push(self.batch[index - 1]);
                self.send_one(&[])?;
            }
            self.batch.drain(..self.batch.len().saturating_sub(1));
        }
        self.submission.append(&mut self.batch);
        self.send_one(value)
    }

    /// Submits `submission` in a call of its own, since Mesa merges the parts of one call.
    #[inline]
    fn send_one(&mut self, value: &[u64]) -> Result<()> {
        if let Some(receipts) = &self.timeline.receipts {
            self.submission.push(lock(receipts).issue(self.submitted + 1, &mut self.encoder)?);
        }
        let Waits { semaphores, points, stages } = &mut self.waits;
        let signal = [self.timeline.semaphore];
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(points)
            .signal_semaphore_values(value);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(semaphores)
            .wait_dst_stage_mask(stages)
            .command_buffers(&self.submission)
            .signal_semaphores(&signal[..value.len()])
            .push_next(&mut values);
        let gpu = &*self.encoder.gpu;
        gpu.alive("vkQueueSubmit", Ok(()))?;
        let _call = gpu.gate.enter()?;
        let queue = lock(&gpu.queues[self.index]);
        // SAFETY: the queue is locked, the buffers are complete, each point waited for has been
        // submitted, and the point signalled is above the last.
        gpu.alive("vkQueueSubmit", unsafe {
            gpu.raw.queue_submit(*queue, &[info], vk::Fence::null())
        })?;
        self.submission.clear();
        semaphores.clear();
        points.clear();
        stages.clear();
        Ok(())
    }
}

impl traits::Queue for Queue {
    fn timeline(&self) -> Arc<dyn traits::Timeline> {
        self.timeline.clone()
    }

    fn record(&mut self, command: &Command<'_>) -> Result<()> {
        if self.load.as_mut().is_some_and(|load| load.overflows_with(command)) {
            self.end();
        }
        let encoder = self.recording()?;
        encoder.barrier(stage(command));
        encoder.encode(command);
        Ok(())
    }

    fn replay(&mut self, program: &dyn traits::Program) -> Result<()> {
        self.end();
        self.batch.extend_from_slice(&own::<Program>(program).commands);
        Ok(())
    }

    fn wait_for(&mut self, other: &dyn traits::Timeline, point: u64) -> Result<()> {
        let other = own::<Timeline>(other);
        self.waits.semaphores.push(other.semaphore);
        self.waits.points.push(other.base + point);
        self.waits.stages.push(vk::PipelineStageFlags::ALL_COMMANDS);
        Ok(())
    }

    fn timestamp(&mut self) -> Result<Arc<dyn traits::Stamp>> {
        let stamp = Stamp::new(&self.encoder.gpu)?;
        self.recording()?.timestamp(&stamp);
        Ok(Arc::new(stamp))
    }

    fn submit(&mut self, point: u64) -> Result<()> {
        self.send(&[self.timeline.base + point])?;
        self.submitted = point;
        Ok(())
    }

    fn start(&mut self) -> Result<bool> {
        self.send(&[]).map(|()| true)
    }
}
