//! Writing commands and barriers into command buffers.

use std::sync::Arc;

use ash::vk::{self, AccessFlags, PipelineStageFlags as Stages};
use hrx_install::sync::lock;

use super::Checked;
use super::clock::Stamp;
use super::gpu::Gpu;
use super::memory::Memory;
use super::pipeline::Pipeline;
use crate::code::spirv::Slot;
use crate::error::Result;
use crate::memory::allocation::Region;
use crate::memory::allocation::own;
use crate::memory::arg::Value;
use crate::traits::{Command, Dispatch, Placement};

/// A device keeps this many command pools for reuse. A graph that changes before each launch needs
/// one each time, and making it can cost more than recording the graph.
const SPARE_POOLS: usize = 8;

/// A command pool, and the state of the one command buffer of it that is being recorded.
pub(super) struct Encoder {
    pub gpu: Arc<Gpu>,
    /// See `Device::bytes`.
    bytes: Arc<Memory>,
    pool: vk::CommandPool,
    /// Null between [`Self::end`] and the next [`Self::begin`].
    commands: vk::CommandBuffer,
    /// The stages that the next barrier must wait for. Earlier ones follow from the chain of barriers.
    last: Stages,
    /// What is bound, so that it isn't bound again.
    pipeline: vk::Pipeline,
    descriptors: Vec<vk::DescriptorBufferInfo>,
    push: Vec<u8>,
}

/// The pipeline stage in which a command runs.
#[inline]
pub(super) fn stage(command: &Command<'_>) -> Stages {
    match command {
        Command::Dispatch(_) => Stages::COMPUTE_SHADER,
        Command::Copy { .. } | Command::Fill { .. } => Stages::TRANSFER,
    }
}

/// Whichever of two kinds of access happen in these stages.
#[inline]
fn access(stages: Stages, shader: AccessFlags, transfer: AccessFlags) -> AccessFlags {
    let within = |stage, access| if stages.contains(stage) { access } else { AccessFlags::empty() };
    within(Stages::COMPUTE_SHADER, shader) | within(Stages::TRANSFER, transfer)
}

impl Encoder {
    pub fn new(bytes: &Arc<Memory>) -> Result<Self> {
        let gpu = bytes.gpu.clone();
        let info = vk::CommandPoolCreateInfo::default()
            .queue_family_index(gpu.adapter.family)
            .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER);
        let spare = lock(&gpu.command_pools).pop();
        // SAFETY: the device has queues of this family.
        let pool = spare
            .map_or_else(|| unsafe { gpu.raw.create_command_pool(&info, None) }, Ok)
            .called("vkCreateCommandPool")?;
        Ok(Self {
            bytes: bytes.clone(),
            pool,
            commands: vk::CommandBuffer::null(),
            last: Stages::empty(),
            pipeline: vk::Pipeline::null(),
            descriptors: vec![
                Default::default();
                gpu.adapter.max_push_descriptors.min(1 << 16) as usize
            ],
            push: vec![0; gpu.adapter.limits.max_push_constants_size.min(1 << 16) as usize],
            gpu,
        })
    }

    pub fn allocate(&mut self) -> Result<vk::CommandBuffer> {
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(self.pool)
            .command_buffer_count(1);
        // SAFETY: `&mut self` is the only use of the pool.
        Ok(unsafe { self.gpu.raw.allocate_command_buffers(&info) }
            .called("vkAllocateCommandBuffers")?[0])
    }

    #[inline]
    pub fn is_recording(&self) -> bool {
        self.commands != vk::CommandBuffer::null()
    }

    /// # Safety
    ///
    /// `commands` came from [`Self::allocate`] and is not pending.
    pub unsafe fn begin(
        &mut self,
        commands: vk::CommandBuffer,
        usage: vk::CommandBufferUsageFlags,
    ) -> Result<()> {
        let info = vk::CommandBufferBeginInfo::default().flags(usage);
        // SAFETY: the caller's promise. The pool lets this reset the buffer.
        unsafe { self.gpu.raw.begin_command_buffer(commands, &info) }
            .called("vkBeginCommandBuffer")?;
        (self.commands, self.pipeline) = (commands, vk::Pipeline::null());
        self.last = Stages::COMPUTE_SHADER | Stages::TRANSFER;
        Ok(())
    }

    /// Ends the command buffer that is being recorded, if there is one.
    pub fn end(&mut self) -> Result<()> {
        if !self.is_recording() {
            return Ok(());
        }
        // SAFETY: it is being recorded.
        unsafe { self.gpu.raw.end_command_buffer(std::mem::take(&mut self.commands)) }
            .called("vkEndCommandBuffer")
    }

    /// Orders what comes next, in the stages `next`, after everything before it on the queue.
    #[inline]
    pub fn barrier(&mut self, next: Stages) {
        let shader =
            AccessFlags::SHADER_READ | AccessFlags::SHADER_WRITE | AccessFlags::UNIFORM_READ;
        let visible =
            access(next, shader, AccessFlags::TRANSFER_READ | AccessFlags::TRANSFER_WRITE);
        self.depend(self.last, next, visible);
        self.last = next;
    }

    #[inline]
    fn depend(&mut self, from: Stages, to: Stages, visible: AccessFlags) {
        assert!(self.is_recording());
        let written = access(from, AccessFlags::SHADER_WRITE, AccessFlags::TRANSFER_WRITE);
        let barrier =
            [vk::MemoryBarrier::default().src_access_mask(written).dst_access_mask(visible)];
        // SAFETY: the buffer is being recorded, and each access belongs to its stages.
        unsafe {
            self.gpu.raw.cmd_pipeline_barrier(
                self.commands,
                from,
                to,
                vk::DependencyFlags::empty(),
                &barrier,
                &[],
                &[],
            )
        }
    }

    /// Writes a command that the layer above has checked.
    #[inline(always)]
    pub fn encode(&mut self, command: &Command<'_>) {
        assert!(self.is_recording());
        match command {
            Command::Dispatch(dispatch) => self.dispatch(dispatch),
            Command::Copy { to, from } => {
                let target = to.memory::<Memory>();
                let range = vk::BufferCopy {
                    src_offset: from.offset,
                    dst_offset: to.offset,
                    size: to.bytes,
                };
                // SAFETY: both ranges are in bounds and apart, and the buffers outlive the work.
                unsafe {
                    self.gpu.raw.cmd_copy_buffer(
                        self.commands,
                        from.memory::<Memory>().buffer,
                        target.buffer,
                        &[range],
                    )
                };
                if target.placement == Placement::Readback {
                    self.depend(Stages::TRANSFER, Stages::HOST, AccessFlags::HOST_READ);
                }
            }
            Command::Fill { to, pattern } => self.fill(to, *pattern),
        }
    }

    #[inline(always)]
    fn dispatch(&mut self, &Dispatch { kernel, groups: [x, y, z], args, .. }: &Dispatch<'_>) {
        let kernel = own::<Pipeline>(kernel);
        let switched = self.pipeline != kernel.pipeline;
        let mut rebind = false;
        for (index, (slot, arg)) in kernel.slots.iter().zip(args).enumerate() {
            match (*slot, &arg.0) {
                (Slot::Descriptor { .. }, Value::Buffer { region, .. }) => {
                    let (bound, buffer) =
                        (&mut self.descriptors[index], region.memory::<Memory>().buffer);
                    rebind |= switched
                        || (bound.buffer, bound.offset, bound.range)
                            != (buffer, region.offset, region.bytes);
                    *bound = vk::DescriptorBufferInfo {
                        buffer,
                        offset: region.offset,
                        range: region.bytes,
                    };
                }
                (Slot::Push { offset, bytes }, value) => {
                    let place = &mut self.push[offset as usize..][..bytes as usize];
                    match value {
                        Value::Buffer { region, .. } => place.copy_from_slice(
                            &(region.memory::<Memory>().address + region.offset).to_le_bytes(),
                        ),
                        // With the usual size known, the copy is not a call.
                        Value::Scalar { bytes, .. } if place.len() == 4 => {
                            place.copy_from_slice(&bytes[..4]);
                        }
                        Value::Scalar { bytes, .. } => place.copy_from_slice(&bytes[..place.len()]),
                        Value::Bytes(bytes) => place.copy_from_slice(bytes),
                    }
                }
                (Slot::Descriptor { .. }, _) => {
                    unreachable!("arguments are checked against the signature")
                }
            }
        }
        self.pipeline = kernel.pipeline;
        let Gpu { raw, push, .. } = &*self.gpu;
        // SAFETY: the template reads one info for each of the kernel's descriptors, all of which were
        // just set. The views and the grid are within the device's limits, and outlive the work.
        unsafe {
            if switched {
                raw.cmd_bind_pipeline(
                    self.commands,
                    vk::PipelineBindPoint::COMPUTE,
                    kernel.pipeline,
                );
            }
            if rebind {
                push.cmd_push_descriptor_set_with_template(
                    self.commands,
                    kernel.template,
                    kernel.layout,
                    0,
                    self.descriptors.as_ptr().cast(),
                );
            }
            if kernel.push_bytes > 0 {
                raw.cmd_push_constants(
                    self.commands,
                    kernel.layout,
                    vk::ShaderStageFlags::COMPUTE,
                    0,
                    &self.push[..kernel.push_bytes],
                );
            }
            raw.cmd_dispatch(self.commands, x, y, z);
        }
    }

    /// Vulkan fills whole words, so the up to three bytes at each end are copied one by one.
    fn fill(&mut self, to: &Region<'_>, pattern: [u8; 4]) {
        let (buffer, end) = (to.memory::<Memory>().buffer, to.offset + to.bytes);
        let first = to.offset.next_multiple_of(4).min(end);
        let last = (end & !3).max(first);
        let byte = |at: u64| vk::BufferCopy {
            src_offset: pattern[at as usize % 4].into(),
            dst_offset: at,
            size: 1,
        };
        let ends: Vec<_> = (to.offset..first).chain(last..end).map(byte).collect();
        // SAFETY: the words are aligned, and all the ranges are in bounds and apart.
        unsafe {
            if first < last {
                self.gpu.raw.cmd_fill_buffer(
                    self.commands,
                    buffer,
                    first,
                    last - first,
                    u32::from_le_bytes(pattern),
                );
            }
            if !ends.is_empty() {
                self.gpu.raw.cmd_copy_buffer(self.commands, self.bytes.buffer, buffer, &ends);
            }
        }
    }

    /// Sets a word of readback memory once everything before has finished.
    pub fn set_for_host(&mut self, memory: &Memory, offset: u64, word: u32) {
        self.barrier(Stages::TRANSFER);
        // SAFETY: the caller's word is aligned and in bounds, and outlives the work.
        unsafe { self.gpu.raw.cmd_fill_buffer(self.commands, memory.buffer, offset, 4, word) };
        self.depend(Stages::TRANSFER, Stages::HOST, AccessFlags::HOST_READ);
    }

    /// Frees these command buffers, and leaves the pool to a later encoder.
    ///
    /// # Safety
    ///
    /// They are all that [`Self::allocate`] gave, none is pending, and this is not used again.
    pub unsafe fn recycle(&mut self, all: &[vk::CommandBuffer]) {
        let mut spare = lock(&self.gpu.command_pools);
        if spare.len() < SPARE_POOLS {
            // SAFETY: the caller's promise.
            unsafe { self.gpu.raw.free_command_buffers(self.pool, all) };
            spare.push(std::mem::take(&mut self.pool));
        }
    }

    pub fn timestamp(&mut self, stamp: &Stamp) {
        assert!(self.is_recording());
        // SAFETY: nothing else uses the query, and it outlives the work.
        unsafe {
            self.gpu.raw.cmd_reset_query_pool(self.commands, stamp.pool, stamp.query, 1);
            self.gpu.raw.cmd_write_timestamp(
                self.commands,
                Stages::BOTTOM_OF_PIPE,
                stamp.pool,
                stamp.query,
            );
        }
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        // SAFETY: its queue or program is dropped only once its work has finished. The call takes a
        // null handle.
        unsafe { self.gpu.raw.destroy_command_pool(self.pool, None) }
    }
}
