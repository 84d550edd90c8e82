//! A logical device: what all of its objects share.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use ash::prelude::VkResult;
use ash::vk;
use hrx_install::sync::lock;

use super::Checked;
use super::adapter::Adapter;
use super::gate::Gate;
use super::heap::Heaps;
use super::policy::Policy;
use super::queries::Queries;
use crate::error::{Error, Result};
use crate::types::info::DeviceKind;

/// Streams take turns at up to this many of the device's queues.
const MAX_QUEUES: usize = 4;

/// What every object of a device shares. It goes last.
pub(super) struct Gpu {
    pub raw: ash::Device,
    pub push: ash::khr::push_descriptor::Device,
    pub executables: Option<ash::khr::pipeline_executable_properties::Device>,
    pub adapter: Adapter,
    pub policy: Policy,
    pub gate: Gate,
    pub has_addresses: bool,
    pub heaps: Mutex<Heaps>,
    pub queues: Vec<Mutex<vk::Queue>>,
    pub queries: Mutex<Queries>,
    /// Command pools that graphs have left, each with nothing allocated from it.
    pub command_pools: Mutex<Vec<vk::CommandPool>>,
    /// The semaphores that no stream has, with their values.
    pub semaphores: Mutex<Vec<(vk::Semaphore, u64)>>,
    /// Why the device was lost.
    lost: OnceLock<String>,
}

impl Gpu {
    /// Checks a call that submits or waits. Once one has seen the device lost, all of them fail:
    /// Vulkan lets later waits succeed though nothing ran.
    #[inline]
    pub fn alive<T>(&self, call: &'static str, result: VkResult<T>) -> Result<T> {
        match (result, self.lost.get()) {
            (_, Some(cause)) => Err(self.lose(cause)),
            (Err(vk::Result::ERROR_DEVICE_LOST), _) => Err(self.lose(&format!("{call} said so"))),
            (result, None) => result.called(call),
        }
    }

    /// Marks the device as lost. The first cause stays.
    #[cold]
    pub fn lose(&self, cause: &str) -> Error {
        Error::DeviceLost { cause: self.lost.get_or_init(|| cause.into()).clone() }
    }

    /// Waits for all that has been submitted. False means that it still ran at the deadline.
    pub fn drain(&self, deadline: Instant) -> bool {
        let drain = |queue: &Mutex<vk::Queue>| {
            let left = deadline.saturating_duration_since(Instant::now()).as_nanos() as u64;
            // SAFETY: the queue is locked while it is used, and the fence is new. It is destroyed
            // only once it has been signalled.
            unsafe {
                let fence = self.raw.create_fence(&vk::FenceCreateInfo::default(), None)?;
                self.raw.queue_submit(*lock(queue), &[], fence)?;
                self.raw.wait_for_fences(&[fence], true, left)?;
                self.raw.destroy_fence(fence, None);
            }
            Ok(())
        };
        self.queues.iter().all(|queue| drain(queue) != Err(vk::Result::TIMEOUT))
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: every other object holds this one, so none is left and no work is pending.
        unsafe {
            // The null device crashes in any wait.
            if !self.adapter.is_null
                && let Err(status) = self.raw.device_wait_idle()
            {
                log::debug!("closing the device though vkDeviceWaitIdle gave {status:?}");
            }
            lock(&self.queries).destroy(&self.raw);
            for pool in lock(&self.command_pools).drain(..) {
                self.raw.destroy_command_pool(pool, None);
            }
            for (semaphore, _) in lock(&self.semaphores).drain(..) {
                self.raw.destroy_semaphore(semaphore, None);
            }
            self.raw.destroy_device(None);
        }
    }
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
            policy: Policy::of(instance, adapter.physical),
            gate: Gate::new(adapter.info.kind == DeviceKind::Cpu),
            heaps: Mutex::default(),
            queries: Mutex::default(),
            command_pools: Mutex::default(),
            semaphores: Mutex::default(),
            lost: OnceLock::new(),
        }))
    }
}
