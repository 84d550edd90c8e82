//! An open device, as the layer above sees it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::adapter::Adapter;
use super::exit;
use super::gpu::Gpu;
use super::memory::Memory;
use super::pipeline::Pipeline;
use super::program::Program;
use super::queue::Queue;
use crate::artifact::Artifact;
use crate::error::Result;
use crate::traits::{self, Command, Memory as _, Placement};
use crate::types::signature::Signature;

pub(super) struct Device {
    gpu: Arc<Gpu>,
    /// Holds the byte `n` at offset `n`. The ragged ends of a fill are copied from it.
    bytes: Arc<Memory>,
    next_queue: AtomicUsize,
}

impl Device {
    pub fn open(instance: &ash::Instance, adapter: &Adapter) -> Result<Self> {
        let gpu = Gpu::open(instance, adapter)?;
        exit::cover_device(&gpu);
        let bytes = Memory::new(&gpu, 256, Placement::Upload)?;
        bytes.write(0, &(0..=u8::MAX).collect::<Vec<_>>());
        Ok(Self { gpu, bytes: Arc::new(bytes), next_queue: 0.into() })
    }
}

impl traits::Device for Device {
    fn allocate(&self, bytes: u64, placement: Placement) -> Result<Box<dyn traits::Memory>> {
        Ok(Box::new(Memory::new(&self.gpu, bytes, placement)?))
    }

    fn load(&self, artifact: &Artifact) -> Result<(Box<dyn traits::Kernel>, Signature)> {
        let (pipeline, signature) = Pipeline::new(&self.gpu, artifact)?;
        Ok((Box::new(pipeline), signature))
    }

    fn queue(&self) -> Result<Box<dyn traits::Queue>> {
        let index = self.next_queue.fetch_add(1, Relaxed) % self.gpu.queues.len();
        Ok(Box::new(Queue::new(&self.bytes, index)?))
    }

    fn prepare(&self, stages: &[Vec<Command<'_>>]) -> Result<Box<dyn traits::Program>> {
        Ok(Box::new(Program::new(&self.bytes, stages)?))
    }
}
