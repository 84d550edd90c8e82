//! Submitting command buffers, and following them with a timeline semaphore.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk;

use super::Checked;
use super::clock::Stamp;
use super::device::Gpu;
use super::encoder::{Encoder, stage};
use super::memory::Memory;
use crate::exec::backend::{self, Command, Timeline as _};
use crate::exec::{DeviceKind, Error, Result, lock};

/// A wait polls for this long first: sleeping in the driver doubles the time of a short job.
const SPIN: Duration = Duration::from_micros(150);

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
    waits: Waits,
    /// A failure that spoilt what was already recorded, for `submit` to report.
    spoilt: Option<Error>,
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
            waits: Waits::default(),
            spoilt: None,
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
            self.spoilt = Some(error);
        }
    }

    /// Submits what was recorded. Its end sets the semaphore to `value`, if that holds one.
    fn send(&mut self, value: &[u64]) -> Result<()> {
        self.end();
        self.spoilt.take().map_or(Ok(()), Err)?;
        let Waits { semaphores, points, stages } = &mut self.waits;
        let signal = [self.timeline.semaphore];
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(points)
            .signal_semaphore_values(value);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(semaphores)
            .wait_dst_stage_mask(stages)
            .command_buffers(&self.batch)
            .signal_semaphores(&signal[..value.len()])
            .push_next(&mut values);
        let gpu = &*self.encoder.gpu;
        gpu.alive("vkQueueSubmit", Ok(()))?;
        let queue = lock(&gpu.queues[self.index]);
        // SAFETY: the queue is locked, the buffers are complete, each point waited for has been
        // submitted, and the point signalled is above the last.
        gpu.alive("vkQueueSubmit", unsafe {
            gpu.raw.queue_submit(*queue, &[info], vk::Fence::null())
        })?;
        self.batch.clear();
        semaphores.clear();
        points.clear();
        stages.clear();
        Ok(())
    }
}

impl backend::Queue for Queue {
    fn timeline(&self) -> Arc<dyn backend::Timeline> {
        self.timeline.clone()
    }

    fn record(&mut self, command: &Command<'_>) -> Result<()> {
        let encoder = self.recording()?;
        encoder.barrier(stage(command));
        encoder.encode(command);
        Ok(())
    }

    fn replay(&mut self, program: &dyn backend::Program) -> Result<()> {
        self.end();
        self.batch.push(backend::own::<Program>(program).commands);
        Ok(())
    }

    fn wait_for(&mut self, other: &dyn backend::Timeline, point: u64) -> Result<()> {
        let other = backend::own::<Timeline>(other);
        self.waits.semaphores.push(other.semaphore);
        self.waits.points.push(other.base + point);
        self.waits.stages.push(vk::PipelineStageFlags::ALL_COMMANDS);
        Ok(())
    }

    fn timestamp(&mut self) -> Result<Arc<dyn backend::Stamp>> {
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

/// A graph, as one command buffer that may be pending many times over.
pub(super) struct Program {
    commands: vk::CommandBuffer,
    _pool: Encoder,
}

impl backend::Program for Program {}

impl Program {
    pub fn new(bytes: &Arc<Memory>, stages: &[Vec<Command<'_>>]) -> Result<Self> {
        let mut encoder = Encoder::new(bytes)?;
        let commands = encoder.allocate()?;
        // SAFETY: it is new.
        unsafe { encoder.begin(commands, vk::CommandBufferUsageFlags::SIMULTANEOUS_USE) }?;
        for independent in stages {
            encoder.barrier(
                independent.iter().map(stage).fold(Default::default(), |all, one| all | one),
            );
            independent.iter().for_each(|command| encoder.encode(command));
        }
        encoder.end()?;
        Ok(Self { commands, _pool: encoder })
    }
}

/// A semaphore, which is passed on to a later stream and destroyed only with the device: where Mesa
/// emulates timelines, it still locks a semaphore just after the work that waited on it has ended.
struct Timeline {
    gpu: Arc<Gpu>,
    semaphore: vk::Semaphore,
    /// Its value at point 0.
    base: u64,
}

impl Timeline {
    fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        if let Some((semaphore, base)) = lock(&gpu.semaphores).pop() {
            return Ok(Self { gpu: gpu.clone(), semaphore, base });
        }
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        // SAFETY: timeline semaphores are enabled, as every Vulkan 1.2 device has them.
        let semaphore = unsafe {
            gpu.raw.create_semaphore(&vk::SemaphoreCreateInfo::default().push_next(&mut kind), None)
        };
        Ok(Self { gpu: gpu.clone(), semaphore: semaphore.called("vkCreateSemaphore")?, base: 0 })
    }
}

impl backend::Timeline for Timeline {
    fn reached(&self) -> Result<u64> {
        // SAFETY: the semaphore is this device's.
        let result = match unsafe { self.gpu.raw.get_semaphore_counter_value(self.semaphore) } {
            // Some drivers release the waiters of a lost device this way.
            Ok(u64::MAX) => Err(vk::Result::ERROR_DEVICE_LOST),
            other => other,
        };
        Ok(self.gpu.alive("vkGetSemaphoreCounterValue", result)?.saturating_sub(self.base))
    }

    fn wait(&self, point: u64, timeout: Option<Duration>) -> Result<bool> {
        const CALL: &str = "vkWaitSemaphores";
        self.gpu.alive(CALL, Ok(()))?;
        let start = Instant::now();
        // A CPU driver needs the processor more than this thread does.
        if self.gpu.adapter.info.kind != DeviceKind::Cpu {
            while start.elapsed() < timeout.unwrap_or(SPIN).min(SPIN) {
                if self.reached()? >= point {
                    return Ok(true);
                }
                std::hint::spin_loop();
            }
        }
        let timeout = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
        let (semaphores, points) = ([self.semaphore], [self.base + point]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&points);
        let nanoseconds =
            timeout.and_then(|timeout| timeout.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
        // SAFETY: the semaphore is this device's.
        match unsafe { self.gpu.raw.wait_semaphores(&info, nanoseconds) } {
            Err(vk::Result::TIMEOUT) => Ok(false),
            other => self.gpu.alive(CALL, other).and_then(|()| self.reached()).map(|_| true),
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // Pending work keeps this alive, so the value is final. Only a lost device cannot give it,
        // and that runs nothing more.
        let value = self.base + self.reached().unwrap_or(0);
        lock(&self.gpu.semaphores).push((self.semaphore, value));
    }
}
