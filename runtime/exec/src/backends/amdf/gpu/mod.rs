//! A GPU, driven through AQL user queues, and the NPU beside it.

mod backlog;
mod batch;
mod kernel;
mod packet;
mod queue;
mod ring;
mod signal;
mod timeline;
mod transfer;

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use hrx_install::sync::lock;

use self::batch::Batch;
use self::packet::Packet;
use self::ring::{Producer, Ring};
use self::signal::Signals;
use self::transfer::Transfers;
use super::buffer::{Buffer, Loss};
use super::instance::Device;
use super::memory::{Kind, Memory};
use super::npu;
use super::target::with_code_object;
use crate::artifact::Artifact;
use crate::code::amd::analysis;
use crate::code::amd::targets::Target;
use crate::error::{Error, Result};
use crate::traits::{self, Command, Placement};
use crate::types::format::Format;
use crate::types::signature::Signature;

/// A wait polls for this long before it starts to sleep.
const SPIN: Duration = Duration::from_micros(50);
const MAX_SLEEP: Duration = Duration::from_millis(1);

/// The fastest memory that there is room in.
fn device_memory(device: &Arc<Device>, bytes: u64, alignment: u64) -> Result<Memory> {
    let is_integrated = || Target::named(&device.engine.target).is_some_and(|gpu| gpu.integrated);
    match Memory::try_new(&[device], Kind::Local, bytes, alignment) {
        Ok(Some(memory)) => Ok(memory),
        // An integrated GPU's own memory is a small part of the same DRAM.
        Err(Error::OutOfMemory { .. }) if is_integrated() => {
            Memory::new(&[device], Kind::System, bytes, alignment)
        }
        Ok(None) => Memory::new(&[device], Kind::System, bytes, alignment),
        Err(error) => Err(error),
    }
}

/// What an open GPU's queues and graphs share.
pub struct Gpu {
    device: Arc<Device>,
    transfers: Transfers,
    signals: Arc<Signals>,
    invalidate_code: Packet,
    _invalidation: Memory,
    rings: Mutex<Vec<Weak<Ring>>>,
    loss: Arc<Loss>,
}

impl Gpu {
    fn ring(&self, private_bytes: u32) -> Result<Producer> {
        self.loss.check()?;
        let producer = Ring::create(&self.device, private_bytes)?;
        let mut rings = lock(&self.rings);
        rings.retain(|ring| ring.strong_count() > 0);
        rings.push(Arc::downgrade(&producer.ring));
        Ok(producer)
    }

    /// Fails if any queue has faulted. Queues wait on each other, so one fault stops them all.
    fn check(&self) -> Result<()> {
        self.loss.check()?;
        if let Err(error) =
            lock(&self.rings).iter().filter_map(Weak::upgrade).try_for_each(|ring| ring.check())
        {
            self.loss.record(&error);
        }
        self.loss.check()
    }

    /// Polls until `done`, or until time runs out, which gives false. Signals raise no interrupt,
    /// so this sleeps, for an eighth of the time waited so far.
    fn wait_until(
        &self,
        timeout: Option<Duration>,
        mut done: impl FnMut() -> bool,
    ) -> Result<bool> {
        if done() {
            return Ok(true);
        }
        let (start, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        while !done() {
            let waited = start.elapsed();
            if waited < SPIN.min(timeout) {
                std::hint::spin_loop();
                continue;
            }
            self.check()?;
            let Some(left) = timeout.checked_sub(waited) else { return Ok(done()) };
            std::thread::sleep((waited / 8).min(MAX_SLEEP).min(left));
        }
        Ok(true)
    }

    fn clock_hertz(&self) -> Result<u64> {
        let Device { raw, engine, instance, .. } = &*self.device;
        // SAFETY: the device is a live GPU with this family.
        Ok(unsafe {
            output!(instance.tables.gpu, device_query_queue_clock_info(raw.0, engine.family))?
        }
        .frequency_hz)
    }
}

pub struct OpenGpu {
    gpu: Arc<Gpu>,
    target: &'static Target,
    /// The endpoint of the NPU beside it, which is activated when it is first needed.
    npu_endpoint: Option<usize>,
    npu: Mutex<Option<Arc<Device>>>,
}

impl OpenGpu {
    pub fn new(device: Arc<Device>, npu_endpoint: Option<usize>) -> Result<Self> {
        let target = Target::named(&device.engine.target).ok_or_else(|| Error::Unsupported {
            what: device.engine.target.clone(),
            by: "hrx".into(),
        })?;

        let words = packet::invalidate_code(target.family);
        let invalidation = Memory::new(&[&device], Kind::Commands, 4096, 4096)?;
        if invalidation.address() + invalidation.bytes > 1 << 48 {
            return Err(Error::Driver {
                call: "memory_create",
                status: "an address that a packet cannot hold".into(),
            });
        }
        // SAFETY: the memory is new.
        unsafe {
            invalidation.modify(0, size_of_val(words) as u64, |bytes| {
                bytes.copy_from_slice(bytemuck::cast_slice(words))
            })?
        };

        let gpu = Gpu {
            transfers: Transfers::load(&device, target.family)?,
            signals: Signals::new(device.clone()),
            invalidate_code: Packet::indirect(invalidation.address(), words.len() as u32),
            _invalidation: invalidation,
            rings: Mutex::default(),
            loss: Arc::default(),
            device,
        };
        Ok(Self { gpu: Arc::new(gpu), target, npu_endpoint, npu: Mutex::default() })
    }

    fn npu(&self) -> Result<Option<Arc<Device>>> {
        let mut npu = lock(&self.npu);
        if let (None, Some(endpoint)) = (&*npu, self.npu_endpoint) {
            *npu = Some(
                self.gpu
                    .device
                    .instance
                    .device(endpoint)?
                    .ok_or_else(super::unsupported_lifetime)?,
            );
        }
        Ok(npu.clone())
    }
}

impl traits::Device for OpenGpu {
    fn allocate(&self, bytes: u64, placement: Placement) -> Result<Box<dyn traits::Memory>> {
        let device = &self.gpu.device;
        let npu = if placement == Placement::Shared { self.npu()? } else { None };
        let memory = match (&npu, placement) {
            // The host never touches it, and each packet's fences cover the GPU's caches.
            (Some(npu), _) => Memory::new(&[device, npu], Kind::System, bytes, 4096),
            (None, Placement::Device | Placement::Shared) => device_memory(device, bytes, 256),
            (None, Placement::Upload | Placement::Readback) => {
                Memory::new(&[device], Kind::Coherent, bytes, 256)
            }
        }?;
        let [gpu_address, npu_address] = memory.addresses;
        Ok(Box::new(Buffer {
            is_unified: placement == Placement::Device && memory.is_mapped(),
            memory: Arc::new(memory),
            gpu_address,
            npu_address: npu.map(|_| npu_address),
        }))
    }

    fn load(&self, artifact: &Artifact) -> Result<(Box<dyn traits::Kernel>, Signature)> {
        if artifact.format() == Format::Xdna
            && let Some(npu) = self.npu()?
        {
            return npu::load(&npu, artifact);
        }
        let device = &self.gpu.device;
        with_code_object(artifact, device, self.target, |image| {
            let kernel = kernel::Kernel::load(device, image)?;
            Ok((Box::new(kernel) as _, analysis::hsaco_signature(image)))
        })
    }

    fn queue(&self) -> Result<Box<dyn traits::Queue>> {
        Ok(Box::new(queue::Queue::new(&self.gpu)?))
    }

    fn prepare(&self, stages: &[Vec<Command<'_>>]) -> Result<Box<dyn traits::Program>> {
        let mut graph = Batch::new(self.gpu.clone(), stages.iter().map(Vec::len).sum());
        for (index, command) in stages.iter().flat_map(|stage| stage.iter().enumerate()) {
            graph.add(command, index == 0)?;
        }
        Ok(Box::new(graph))
    }
}
