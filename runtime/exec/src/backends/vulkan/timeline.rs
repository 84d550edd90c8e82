//! Following a queue with a timeline semaphore.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ash::vk;
use hrx_install::sync::lock;

use super::Checked;
use super::gpu::Gpu;
use super::receipt::Receipts;
use crate::error::Result;
use crate::traits::{self, Timeline as _};
use crate::types::info::DeviceKind;

/// A wait polls for this long first: sleeping in the driver doubles the time of a short job.
const SPIN: Duration = Duration::from_micros(150);

/// A semaphore, which is passed on to a later stream and destroyed only with the device: where Mesa
/// emulates timelines, it still locks a semaphore just after the work that waited on it has ended.
pub(super) struct Timeline {
    gpu: Arc<Gpu>,
    pub semaphore: vk::Semaphore,
    /// Its value at point 0.
    pub base: u64,
    /// Absent where the driver's word is enough.
    pub receipts: Option<Mutex<Receipts>>,
}

impl Timeline {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let receipts = gpu.policy.needs_receipts.then(Mutex::default);
        if let Some((semaphore, base)) = lock(&gpu.semaphores).pop() {
            return Ok(Self { gpu: gpu.clone(), semaphore, base, receipts });
        }
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        // SAFETY: timeline semaphores are enabled, as every Vulkan 1.2 device has them.
        let semaphore = unsafe {
            gpu.raw.create_semaphore(&vk::SemaphoreCreateInfo::default().push_next(&mut kind), None)
        };
        Ok(Self {
            gpu: gpu.clone(),
            semaphore: semaphore.called("vkCreateSemaphore")?,
            base: 0,
            receipts,
        })
    }
}

impl traits::Timeline for Timeline {
    fn reached(&self) -> Result<u64> {
        // SAFETY: the semaphore is this device's.
        let result = match unsafe { self.gpu.raw.get_semaphore_counter_value(self.semaphore) } {
            // Some drivers release the waiters of a lost device this way.
            Ok(u64::MAX) => Err(vk::Result::ERROR_DEVICE_LOST),
            other => other,
        };
        let reached =
            self.gpu.alive("vkGetSemaphoreCounterValue", result)?.saturating_sub(self.base);
        match &self.receipts {
            Some(receipts) if !lock(receipts).all_ran(reached) => Err(self.gpu.lose(
                "the driver reported work as finished that never ran, as it does after a GPU reset",
            )),
            _ => Ok(reached),
        }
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
