//! A device's timestamp queries.

use ash::vk;

use super::Checked;
use crate::error::Result;

const QUERIES_PER_POOL: u32 = 64;

/// The query pools, and the queries in them that are not in use.
#[derive(Default)]
pub(super) struct Queries {
    pools: Vec<vk::QueryPool>,
    free: Vec<(vk::QueryPool, u32)>,
}

impl Queries {
    /// `device` is the same in every call.
    pub fn take(&mut self, device: &ash::Device) -> Result<(vk::QueryPool, u32)> {
        if let Some(free) = self.free.pop() {
            return Ok(free);
        }
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(QUERIES_PER_POOL);
        // SAFETY: the structure is complete.
        let pool = unsafe { device.create_query_pool(&info, None) }.called("vkCreateQueryPool")?;
        self.pools.push(pool);
        self.free.extend((1..QUERIES_PER_POOL).map(|query| (pool, query)));
        Ok((pool, 0))
    }

    pub fn give(&mut self, pool: vk::QueryPool, query: u32) {
        self.free.push((pool, query));
    }

    /// # Safety
    ///
    /// The pools are this device's, and no query is in use.
    pub unsafe fn destroy(&mut self, device: &ash::Device) {
        for pool in self.pools.drain(..) {
            // SAFETY: the caller's promise.
            unsafe { device.destroy_query_pool(pool, None) };
        }
    }
}
