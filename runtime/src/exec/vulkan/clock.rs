//! Timestamp queries.

use std::sync::Arc;
use std::time::Duration;

use ash::vk;

use super::Checked;
use super::device::Gpu;
use crate::exec::{Result, backend, lock};

const QUERIES_PER_POOL: u32 = 64;

/// A device's query pools, and the queries in them that are not in use.
#[derive(Default)]
pub(super) struct Clock {
    pools: Vec<vk::QueryPool>,
    free: Vec<(vk::QueryPool, u32)>,
}

impl Clock {
    /// # Safety
    ///
    /// The pools are this device's, and no [`Stamp`] is left.
    pub unsafe fn destroy(&mut self, device: &ash::Device) {
        for pool in self.pools.drain(..) {
            // SAFETY: the caller's promise.
            unsafe { device.destroy_query_pool(pool, None) };
        }
    }
}

/// One query, which is free again once this is dropped.
pub(super) struct Stamp {
    gpu: Arc<Gpu>,
    pub pool: vk::QueryPool,
    pub query: u32,
}

impl Stamp {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let mut clock = lock(&gpu.clock);
        let (pool, query) = match clock.free.pop() {
            Some(free) => free,
            None => {
                let info = vk::QueryPoolCreateInfo::default()
                    .query_type(vk::QueryType::TIMESTAMP)
                    .query_count(QUERIES_PER_POOL);
                // SAFETY: the structure is complete.
                let pool = unsafe { gpu.raw.create_query_pool(&info, None) }
                    .called("vkCreateQueryPool")?;
                clock.pools.push(pool);
                clock.free.extend((1..QUERIES_PER_POOL).map(|query| (pool, query)));
                (pool, 0)
            }
        };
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

impl backend::Stamp for Stamp {
    fn since(&self, earlier: &dyn backend::Stamp) -> Result<Duration> {
        let adapter = &self.gpu.adapter;
        // The counter wraps at its valid bits, so the top one of those is the difference's sign.
        let unused = 64 - adapter.queues.timestamp_valid_bits;
        let ticks = (self.ticks()?.wrapping_sub(backend::own::<Self>(earlier).ticks()?) << unused)
            as i64
            >> unused;
        Ok(Duration::from_nanos(
            (ticks.max(0) as f64 * f64::from(adapter.limits.timestamp_period)) as u64,
        ))
    }
}

impl Drop for Stamp {
    fn drop(&mut self) {
        lock(&self.gpu.clock).free.push((self.pool, self.query));
    }
}
