//! A logical device.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use ash::prelude::VkResult;
use ash::vk;

use super::Checked;
use super::adapter::Adapter;
use super::clock::Clock;
use super::memory::Memory;
use super::pipeline::Pipeline;
use super::queue::{Program, Queue};
use crate::exec::backend::{self, Command, Memory as _, Placement};
use crate::exec::{Artifact, Error, Result, Signature, lock};

/// Streams take turns at up to this many of the device's queues.
const MAX_QUEUES: usize = 4;

/// What every object of a device shares. It goes last.
pub(super) struct Gpu {
    pub raw: ash::Device,
    pub push: ash::khr::push_descriptor::Device,
    pub executables: Option<ash::khr::pipeline_executable_properties::Device>,
    pub adapter: Adapter,
    pub has_addresses: bool,
    pub queues: Vec<Mutex<vk::Queue>>,
    pub clock: Mutex<Clock>,
    /// The semaphores that no stream has, with their values.
    pub semaphores: Mutex<Vec<(vk::Semaphore, u64)>>,
    lost: AtomicBool,
}

impl Gpu {
    /// Checks a call that submits or waits. Once one has seen the device lost, all of them fail:
    /// Vulkan lets later waits succeed though nothing ran.
    #[inline]
    pub fn alive<T>(&self, call: &'static str, result: VkResult<T>) -> Result<T> {
        if matches!(result, Err(vk::Result::ERROR_DEVICE_LOST)) {
            self.lost.store(true, Relaxed);
        } else if self.lost.load(Relaxed) {
            return Err(Error::DeviceLost { cause: "an earlier call said so".into() });
        }
        result.called(call)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: every other object holds this one, so none is left and no work is pending.
        unsafe {
            // The null device crashes in any wait.
            if !self.adapter.is_null {
                let _ = self.raw.device_wait_idle();
            }
            lock(&self.clock).destroy(&self.raw);
            for (semaphore, _) in lock(&self.semaphores).drain(..) {
                self.raw.destroy_semaphore(semaphore, None);
            }
            self.raw.destroy_device(None);
        }
    }
}

pub(super) struct Device {
    gpu: Arc<Gpu>,
    /// Holds the byte `n` at offset `n`. The ragged ends of a fill are copied from it.
    bytes: Arc<Memory>,
    next_queue: AtomicUsize,
}

impl Gpu {
    pub fn open(instance: &ash::Instance, adapter: &Adapter) -> Result<Arc<Self>> {
        let priorities = vec![1.0; MAX_QUEUES.min(adapter.queues.queue_count as usize)];
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(adapter.family)
            .queue_priorities(&priorities)];
        let mut features = adapter.features(instance);
        let (has_addresses, has_executables) =
            (features.has_addresses(), features.has_executables());
        let extensions: Vec<_> = features
            .extensions
            .iter()
            .chain([&ash::khr::push_descriptor::NAME])
            .map(|name| name.as_ptr())
            .collect();
        let mut chain = features.chain();
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut chain);
        // SAFETY: the adapter reported these queues, features and extensions.
        let raw = unsafe { instance.create_device(adapter.physical, &info, None) }
            .called("vkCreateDevice")?;
        // SAFETY: the device was made with these queues.
        let queues = (0..priorities.len() as u32)
            .map(|index| Mutex::new(unsafe { raw.get_device_queue(adapter.family, index) }))
            .collect();
        Ok(Arc::new(Self {
            push: ash::khr::push_descriptor::Device::new(instance, &raw),
            executables: has_executables
                .then(|| ash::khr::pipeline_executable_properties::Device::new(instance, &raw)),
            raw,
            adapter: adapter.clone(),
            has_addresses,
            queues,
            clock: Mutex::default(),
            semaphores: Mutex::default(),
            lost: false.into(),
        }))
    }
}

impl Device {
    pub fn open(instance: &ash::Instance, adapter: &Adapter) -> Result<Self> {
        let gpu = Gpu::open(instance, adapter)?;
        let bytes = Memory::new(&gpu, 256, Placement::Upload)?;
        bytes.write(0, &(0..=u8::MAX).collect::<Vec<_>>());
        Ok(Self { gpu, bytes: Arc::new(bytes), next_queue: 0.into() })
    }
}

impl backend::Device for Device {
    fn allocate(&self, bytes: u64, placement: Placement) -> Result<Box<dyn backend::Memory>> {
        Ok(Box::new(Memory::new(&self.gpu, bytes, placement)?))
    }

    fn load(&self, artifact: &Artifact) -> Result<(Box<dyn backend::Kernel>, Signature)> {
        let (pipeline, signature) = Pipeline::new(&self.gpu, artifact)?;
        Ok((Box::new(pipeline), signature))
    }

    fn queue(&self) -> Result<Box<dyn backend::Queue>> {
        let index = self.next_queue.fetch_add(1, Relaxed) % self.gpu.queues.len();
        Ok(Box::new(Queue::new(&self.bytes, index)?))
    }

    fn prepare(&self, stages: &[Vec<Command<'_>>]) -> Result<Box<dyn backend::Program>> {
        Ok(Box::new(Program::new(&self.bytes, stages)?))
    }
}
