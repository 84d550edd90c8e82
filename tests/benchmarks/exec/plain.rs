//! The work as a plain Vulkan loop: everything is made beforehand, and nothing is checked or freed.

use ash::vk::{
    self, AccessFlags as Access, MemoryPropertyFlags as Memory, PipelineStageFlags as Stage,
};

use crate::{Arm, BATCH, BATCHES, NODES, Result, THREADS, UPLOAD_BYTES, VALUES};

pub struct Plain {
    device: ash::Device,
    queue: vk::Queue,
    fence: vk::Fence,
    pipeline: vk::Pipeline,
    layout: vk::PipelineLayout,
    set: vk::DescriptorSet,
    values: vk::Buffer,
    large: vk::Buffer,
    staging: vk::Buffer,
    mapped: *mut u32,
    /// One for each batch of a chain, and then the two graphs.
    commands: Vec<vk::CommandBuffer>,
    /// How many batches have been submitted since the last wait.
    pending: usize,
}

impl Plain {
    pub fn new(bundle: &hrx::Bundle, name: &str, code: &[u8]) -> Result<Self> {
        // SAFETY: each call gets complete structures and objects of the one device, all of which
        // live until the process ends.
        unsafe {
            let get_instance_proc_addr =
                bundle.library("device")?.symbol(c"vkGetInstanceProcAddr")?;
            let entry = ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr });
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
            let info = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = entry.create_instance(&info, None)?;
            let named = |physical: &vk::PhysicalDevice| {
                let properties = instance.get_physical_device_properties(*physical);
                properties.device_name_as_c_str().is_ok_and(|own| own.to_bytes() == name.as_bytes())
            };
            let physical = instance.enumerate_physical_devices()?.into_iter().find(named);
            let physical = physical.ok_or("the loader does not list the device")?;
            // The family that hrx takes: one that only computes, or else the first.
            let families = instance.get_physical_device_queue_family_properties(physical);
            let work = vk::QueueFlags::COMPUTE | vk::QueueFlags::GRAPHICS;
            let family =
                families.iter().position(|it| it.queue_flags & work == vk::QueueFlags::COMPUTE);
            let family = family.unwrap_or(0) as u32;
            let queue = vk::DeviceQueueCreateInfo::default().queue_family_index(family);
            let queues = [queue.queue_priorities(&[1.0])];
            let mut features = vk::PhysicalDeviceVulkan13Features::default().maintenance4(true);
            let info = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .push_next(&mut features);
            let device = instance.create_device(physical, &info, None)?;

            let types = instance.get_physical_device_memory_properties(physical);
            let buffer = |size: usize, wanted: Memory| -> Result<_> {
                use vk::BufferUsageFlags as Usage;
                let usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
                let info = vk::BufferCreateInfo::default().size(size as u64).usage(usage);
                let buffer = device.create_buffer(&info, None)?;
                let needs = device.get_buffer_memory_requirements(buffer);
                let kind = (0..types.memory_type_count).find(|&kind| {
                    needs.memory_type_bits >> kind & 1 == 1
                        && types.memory_types[kind as usize].property_flags.contains(wanted)
                });
                let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size);
                let memory = device.allocate_memory(
                    &info.memory_type_index(kind.ok_or("no such memory")?),
                    None,
                )?;
                device.bind_buffer_memory(buffer, memory, 0)?;
                Ok((buffer, memory))
            };
            let (values, _) = buffer(4 * VALUES, Memory::DEVICE_LOCAL)?;
            let (large, _) = buffer(UPLOAD_BYTES, Memory::DEVICE_LOCAL)?;
            let (staging, host) =
                buffer(UPLOAD_BYTES, Memory::HOST_COHERENT | Memory::HOST_CACHED)?;
            let (pipeline, layout, set) = pipeline(&device, code, values)?;

            let resettable = vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER;
            let pool = device.create_command_pool(
                &vk::CommandPoolCreateInfo::default().queue_family_index(family).flags(resettable),
                None,
            )?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool);
            let mut this = Self {
                queue: device.get_device_queue(family, 0),
                fence: device.create_fence(&Default::default(), None)?,
                mapped: device.map_memory(host, 0, vk::WHOLE_SIZE, Default::default())?.cast(),
                commands: device
                    .allocate_command_buffers(&info.command_buffer_count(BATCHES as u32 + 2))?,
                device,
                pipeline,
                layout,
                set,
                values,
                large,
                staging,
                pending: 0,
            };
            for (&commands, independent) in this.commands[BATCHES..].iter().zip([false, true]) {
                this.dispatches(
                    commands,
                    vk::CommandBufferUsageFlags::SIMULTANEOUS_USE,
                    NODES,
                    independent,
                )?;
                this.device.end_command_buffer(commands)?;
            }
            this.mapped.write_bytes(0, VALUES);
            this.copy(values, staging, 4 * VALUES)?;
            this.wait()?;
            Ok(this)
        }
    }

    /// Begins `commands`, which is not pending, and records `count` dispatches.
    #[inline]
    fn dispatches(
        &self,
        commands: vk::CommandBuffer,
        usage: vk::CommandBufferUsageFlags,
        count: u32,
        independent: bool,
    ) -> Result {
        let (device, compute) = (&self.device, vk::PipelineBindPoint::COMPUTE);
        let barrier = [vk::MemoryBarrier::default()
            .src_access_mask(Access::SHADER_WRITE)
            .dst_access_mask(Access::SHADER_READ | Access::SHADER_WRITE)];
        // SAFETY: the objects are the device's, and each dispatch stays within the values.
        unsafe {
            device.begin_command_buffer(
                commands,
                &vk::CommandBufferBeginInfo::default().flags(usage),
            )?;
            device.cmd_bind_pipeline(commands, compute, self.pipeline);
            device.cmd_bind_descriptor_sets(commands, compute, self.layout, 0, &[self.set], &[]);
            for amount in 0..count {
                if !independent || amount == 0 {
                    let stage = Stage::COMPUTE_SHADER;
                    device.cmd_pipeline_barrier(
                        commands,
                        stage,
                        stage,
                        Default::default(),
                        &barrier,
                        &[],
                        &[],
                    );
                }
                let arguments = [if independent { amount * THREADS } else { 0 }, amount];
                let bytes = bytemuck::bytes_of(&arguments);
                device.cmd_push_constants(
                    commands,
                    self.layout,
                    vk::ShaderStageFlags::COMPUTE,
                    0,
                    bytes,
                );
                device.cmd_dispatch(commands, 1, 1, 1);
            }
        }
        Ok(())
    }

    /// Submits a copy that is ordered against everything around it.
    fn copy(&mut self, to: vk::Buffer, from: vk::Buffer, bytes: usize) -> Result {
        let (device, commands) = (&self.device, self.commands[self.pending]);
        let barrier = [vk::MemoryBarrier::default()
            .src_access_mask(Access::MEMORY_WRITE)
            .dst_access_mask(Access::MEMORY_READ | Access::MEMORY_WRITE)];
        // SAFETY: the command buffer is not pending, and both buffers have that many bytes.
        unsafe {
            let (before, after) = (Stage::ALL_COMMANDS, Stage::ALL_COMMANDS | Stage::HOST);
            let order = || {
                device.cmd_pipeline_barrier(
                    commands,
                    before,
                    after,
                    Default::default(),
                    &barrier,
                    &[],
                    &[],
                )
            };
            device.begin_command_buffer(commands, &Default::default())?;
            order();
            device.cmd_copy_buffer(
                commands,
                from,
                to,
                &[vk::BufferCopy::default().size(bytes as u64)],
            );
            order();
        }
        self.submit()
    }

    fn send(&self, commands: vk::CommandBuffer) -> Result {
        let commands = [commands];
        let info = vk::SubmitInfo::default().command_buffers(&commands);
        // SAFETY: the command buffer is complete, and one thread uses the queue.
        Ok(unsafe { self.device.queue_submit(self.queue, &[info], vk::Fence::null()) }?)
    }

    fn download(&mut self, buffer: vk::Buffer, bytes: usize) -> Result<Vec<u32>> {
        // SAFETY: the staging has that many bytes, and the device is idle.
        unsafe { self.mapped.write_bytes(0xff, bytes / 4) };
        self.copy(self.staging, buffer, bytes)?;
        self.wait()?;
        // SAFETY: as above.
        Ok(unsafe { std::slice::from_raw_parts(self.mapped, bytes / 4) }.to_vec())
    }
}

/// The kernel, and a descriptor set that holds `values`.
fn pipeline(
    device: &ash::Device,
    code: &[u8],
    values: vk::Buffer,
) -> Result<(vk::Pipeline, vk::PipelineLayout, vk::DescriptorSet)> {
    let (storage, compute) = (vk::DescriptorType::STORAGE_BUFFER, vk::ShaderStageFlags::COMPUTE);
    let words = ash::util::read_spv(&mut std::io::Cursor::new(code))?;
    // SAFETY: the structures are complete, and describe the kernel's one buffer and two words.
    unsafe {
        let binding = vk::DescriptorSetLayoutBinding::default().descriptor_type(storage);
        let bindings = [binding.descriptor_count(1).stage_flags(compute)];
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        let sets = [device.create_descriptor_set_layout(&info, None)?];
        let ranges = [vk::PushConstantRange::default().stage_flags(compute).size(8)];
        let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
        let layout = device.create_pipeline_layout(&info.push_constant_ranges(&ranges), None)?;
        let module = device
            .create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&words), None)?;
        let stage = vk::PipelineShaderStageCreateInfo::default().stage(compute).module(module);
        let info =
            vk::ComputePipelineCreateInfo::default().stage(stage.name(c"main")).layout(layout);
        let pipelines = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);

        let sizes = [vk::DescriptorPoolSize { ty: storage, descriptor_count: 1 }];
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
        let pool = device.create_descriptor_pool(&info, None)?;
        let info =
            vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool).set_layouts(&sets);
        let set = device.allocate_descriptor_sets(&info)?[0];
        let whole = [vk::DescriptorBufferInfo::default().buffer(values).range(vk::WHOLE_SIZE)];
        let write = vk::WriteDescriptorSet::default().dst_set(set).descriptor_type(storage);
        device.update_descriptor_sets(&[write.buffer_info(&whole)], &[]);
        Ok((pipelines.map_err(|(_, status)| status)?[0], layout, set))
    }
}

impl Arm for Plain {
    fn record(&mut self) -> Result {
        let once = vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT;
        self.dispatches(self.commands[self.pending], once, BATCH, false)
    }

    fn submit(&mut self) -> Result {
        let commands = self.commands[self.pending];
        self.pending += 1;
        // SAFETY: it is being recorded.
        unsafe { self.device.end_command_buffer(commands) }?;
        self.send(commands)
    }

    fn wait(&mut self) -> Result {
        self.pending = 0;
        // SAFETY: the fence is unsignalled before, and idle after.
        unsafe {
            self.device.queue_submit(self.queue, &[], self.fence)?;
            self.device.wait_for_fences(&[self.fence], true, u64::MAX)?;
            Ok(self.device.reset_fences(&[self.fence])?)
        }
    }

    fn replay(&mut self, independent: bool) -> Result {
        self.send(self.commands[BATCHES + usize::from(independent)])
    }

    fn upload(&mut self, words: &[u32]) -> Result {
        // SAFETY: the staging has that many bytes, and the device is idle.
        unsafe { std::slice::from_raw_parts_mut(self.mapped, UPLOAD_BYTES / 4) }
            .copy_from_slice(words);
        self.copy(self.large, self.staging, UPLOAD_BYTES)
    }

    fn values(&mut self) -> Result<Vec<u32>> {
        self.download(self.values, 4 * VALUES)
    }

    fn uploaded(&mut self) -> Result<Vec<u32>> {
        self.download(self.large, UPLOAD_BYTES)
    }
}
