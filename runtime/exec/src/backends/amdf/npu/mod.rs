//! An NPU as a device of its own. It has no engine for copies and fills, so the host does those.

mod kernel;

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hrx_install::sync::lock;

pub use self::kernel::Run;
use super::buffer::{Buffer, Loss};
use super::instance::Device;
use super::memory::{Kind, Memory};
use super::target::for_device;
use super::worker::Worker;
use crate::artifact::Artifact;
use crate::code::amd::analysis;
use crate::code::amd::xdna::Xdna;
use crate::error::{Error, Result};
use crate::memory::allocation::Region;
use crate::memory::allocation::own;
use crate::traits::{self, Command, Placement};
use crate::types::format::Format;
use crate::types::signature::Signature;

/// How often a wait looks for the loss of the device.
const LOSS_CHECK: Duration = Duration::from_millis(10);

pub fn load(
    device: &Arc<Device>,
    artifact: &Artifact,
) -> Result<(Box<dyn traits::Kernel>, Signature)> {
    let image = for_device(artifact, Format::Xdna, device, Xdna::parse, |image| &image.target)?;
    let signature = analysis::xdna_signature(&image);
    Ok((Box::new(kernel::Kernel::load(device, image)?), signature))
}

pub struct OpenNpu {
    device: Arc<Device>,
    /// Held for each step. Two views can share a cache line, and the host must not write one back
    /// while the NPU writes the other.
    turn: Arc<Mutex<()>>,
    loss: Arc<Loss>,
}

impl OpenNpu {
    pub fn new(device: Arc<Device>) -> Self {
        Self { device, turn: Arc::default(), loss: Arc::default() }
    }
}

impl traits::Device for OpenNpu {
    fn allocate(&self, bytes: u64, placement: Placement) -> Result<Box<dyn traits::Memory>> {
        let memory = Arc::new(Memory::new(&[&self.device], Kind::System, bytes, 4096)?);
        let npu_address =
            matches!(placement, Placement::Device | Placement::Shared).then(|| memory.address());
        Ok(Box::new(Buffer { memory, gpu_address: 0, is_unified: false, npu_address }))
    }

    fn load(&self, artifact: &Artifact) -> Result<(Box<dyn traits::Kernel>, Signature)> {
        load(&self.device, artifact)
    }

    fn queue(&self) -> Result<Box<dyn traits::Queue>> {
        let timeline = Timeline { reached: Arc::default(), loss: self.loss.clone() };
        let (turn, own_timeline) = (self.turn.clone(), timeline.clone());
        let worker = Worker::spawn(
            "hrx-npu",
            self.loss.clone(),
            move |(steps, point): (Vec<Step>, u64)| {
                // Each step is dropped as it ends, so that whoever is woken finds its memory released.
                steps.into_iter().try_for_each(|step| step.execute(&turn))?;
                own_timeline.reach(point);
                Ok(())
            },
        )?;
        Ok(Box::new(Queue { steps: Vec::new(), timeline, worker }))
    }

    fn prepare(&self, stages: &[Vec<Command<'_>>]) -> Result<Box<dyn traits::Program>> {
        Ok(Box::new(Program(stages.iter().flatten().map(Step::new).collect::<Result<_>>()?)))
    }
}

#[derive(Clone)]
struct Span {
    memory: Arc<Memory>,
    offset: u64,
    bytes: u64,
    /// Staging is the host's alone, and so needs no cache control.
    staging: bool,
}

impl Span {
    fn new(region: &Region) -> Self {
        let Buffer { memory, npu_address, .. } = region.memory();
        Self {
            memory: memory.clone(),
            offset: region.offset,
            bytes: region.bytes,
            staging: npu_address.is_none(),
        }
    }

    /// # Safety
    /// The caller has the turn, and the stream's order keeps others off the range.
    unsafe fn read(&self) -> Result<&[u8]> {
        // SAFETY: the range is mapped; the rest is the caller's promise.
        unsafe {
            match self.staging {
                true => Ok(std::slice::from_raw_parts(
                    self.memory.host(self.offset, self.bytes),
                    self.bytes as usize,
                )),
                false => self.memory.contents(self.offset, self.bytes),
            }
        }
    }

    /// # Safety
    /// As for [`Self::read`].
    unsafe fn write(&self, change: impl FnOnce(&mut [u8])) -> Result<()> {
        // SAFETY: the range is mapped; the rest is the caller's promise.
        unsafe {
            if !self.staging {
                return self.memory.modify(self.offset, self.bytes, change);
            }
            change(std::slice::from_raw_parts_mut(
                self.memory.host(self.offset, self.bytes),
                self.bytes as usize,
            ));
        }
        Ok(())
    }
}

#[derive(Clone)]
enum Step {
    Run(Run),
    Copy { to: Span, from: Span },
    Fill { to: Span, pattern: [u8; 4] },
    Wait(Timeline, u64),
}

impl Step {
    fn new(command: &Command) -> Result<Self> {
        Ok(match command {
            Command::Dispatch(dispatch) => Self::Run(Run::new(dispatch)?),
            Command::Copy { to, from } => Self::Copy { to: Span::new(to), from: Span::new(from) },
            Command::Fill { to, pattern } => Self::Fill { to: Span::new(to), pattern: *pattern },
        })
    }

    fn execute(self, turn: &Mutex<()>) -> Result<()> {
        let _turn = (!matches!(self, Self::Wait(..))).then(|| lock(turn));
        match self {
            Self::Run(run) => run.execute(),
            // SAFETY: this has the turn, and the two sides of a copy don't overlap.
            Self::Copy { to, from } => unsafe {
                let source = from.read()?;
                to.write(|bytes| bytes.copy_from_slice(source))
            },
            Self::Fill { to, mut pattern } => {
                pattern.rotate_left(to.offset as usize % 4);
                // SAFETY: this has the turn.
                unsafe {
                    to.write(|bytes| {
                        bytes
                            .chunks_mut(4)
                            .for_each(|word| word.copy_from_slice(&pattern[..word.len()]))
                    })
                }
            }
            Self::Wait(timeline, point) => traits::Timeline::wait(&timeline, point, None).map(drop),
        }
    }
}

struct Program(Vec<Step>);

impl traits::Program for Program {}

struct Queue {
    steps: Vec<Step>,
    timeline: Timeline,
    worker: Worker<(Vec<Step>, u64)>,
}

impl traits::Queue for Queue {
    fn timeline(&self) -> Arc<dyn traits::Timeline> {
        Arc::new(self.timeline.clone())
    }

    fn record(&mut self, command: &Command<'_>) -> Result<()> {
        self.steps.push(Step::new(command)?);
        Ok(())
    }

    fn replay(&mut self, program: &dyn traits::Program) -> Result<()> {
        self.steps.extend_from_slice(&own::<Program>(program).0);
        Ok(())
    }

    fn wait_for(&mut self, other: &dyn traits::Timeline, point: u64) -> Result<()> {
        self.steps.push(Step::Wait(own::<Timeline>(other).clone(), point));
        Ok(())
    }

    fn timestamp(&mut self) -> Result<Arc<dyn traits::Stamp>> {
        Err(Error::Unsupported { what: "a timestamp".into(), by: "the NPU".into() })
    }

    fn submit(&mut self, point: u64) -> Result<()> {
        self.timeline.loss.check()?;
        self.worker.send((std::mem::take(&mut self.steps), point));
        Ok(())
    }
}

#[derive(Clone)]
struct Timeline {
    reached: Arc<(Mutex<u64>, Condvar)>,
    loss: Arc<Loss>,
}

impl Timeline {
    fn reach(&self, point: u64) {
        *lock(&self.reached.0) = point;
        self.reached.1.notify_all();
    }
}

impl traits::Timeline for Timeline {
    fn reached(&self) -> Result<u64> {
        self.loss.check()?;
        Ok(*lock(&self.reached.0))
    }

    fn wait(&self, point: u64, timeout: Option<Duration>) -> Result<bool> {
        let (start, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        let mut reached = lock(&self.reached.0);
        while *reached < point {
            self.loss.check()?;
            let Some(left) = timeout.checked_sub(start.elapsed()) else { return Ok(false) };
            reached = self
                .reached
                .1
                .wait_timeout(reached, left.min(LOSS_CHECK))
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        Ok(true)
    }
}
