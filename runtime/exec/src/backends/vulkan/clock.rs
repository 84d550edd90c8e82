//! Readings of the device's clock.

use std::sync::Arc;
use std::time::Duration;

use ash::vk;
use hrx_install::sync::lock;

use super::gpu::Gpu;
use crate::error::Result;
use crate::memory::allocation::own;
use crate::traits;

/// One query, which is free again once this is dropped.
pub(super) struct Stamp {
    gpu: Arc<Gpu>,
    pub pool: vk::QueryPool,
    pub query: u32,
}

impl Stamp {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (pool, query) = lock(&gpu.queries).take(&gpu.raw)?;
        Ok(Self { gpu: gpu.clone(), pool, query })
    }

    fn ticks(&self) -> Result<u64> {
        let mut ticks = [0u64];
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        // SAFETY: the query is this value's own, and the work that wrote it has finished.
        let result = unsafe {
            self.gpu.raw.get_query_pool_results(self.pool, self.query, &mut ticks, flags)
        };
        self.gpu.alive("vkGetQueryPoolResults", result).map(|()| ticks[0])
    }
}

impl traits::Stamp for Stamp {
    fn since(&self, earlier: &dyn traits::Stamp) -> Result<Duration> {
        let adapter = &self.gpu.adapter;
        // The counter wraps at its valid bits, so the top one of those is the difference's sign.
        let unused = 64 - adapter.queues.timestamp_valid_bits;
        let ticks =
            (self.ticks()?.wrapping_sub(own::<Self>(earlier).ticks()?) << unused) as i64 >> unused;
        Ok(Duration::from_nanos(
            (ticks.max(0) as f64 * f64::from(adapter.limits.timestamp_period)) as u64,
        ))
    }
}

impl Drop for Stamp {
    fn drop(&mut self) {
        lock(&self.gpu.queries).give(self.pool, self.query);
    }
}
