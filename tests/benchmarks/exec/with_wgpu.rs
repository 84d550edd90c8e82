//! The work through wgpu, with its debugging aids off and one pass for each batch.

use wgpu::BufferUsages as Usage;

use crate::{Arm, BATCH, Result, UPLOAD_BYTES, VALUES};

const KERNEL: &str = "
struct Arguments { first: u32, amount: u32 }
var<immediate> arguments: Arguments;
@group(0) @binding(0) var<storage, read_write> values: array<u32>;
@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) thread: u32) {
    let i = arguments.first + thread;
    values[i] = values[i] * 3u + arguments.amount + thread;
}";

pub struct Wgpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
    values: wgpu::Buffer,
    large: wgpu::Buffer,
    readback: wgpu::Buffer,
    recorded: Option<wgpu::CommandBuffer>,
}

impl Wgpu {
    /// Opens the device with this name. The bundle's loader is already in the process, and serves.
    pub fn new(name: &str) -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::VULKAN));
        let adapter = adapters.iter().find(|adapter| adapter.get_info().name == name);
        let adapter = adapter.ok_or("wgpu does not list the device")?;
        let (device, queue) =
            pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor {
                required_features: wgpu::Features::IMMEDIATES,
                required_limits: adapter.limits(),
                ..Default::default()
            }))?;
        let source = wgpu::ShaderSource::Wgsl(KERNEL.into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &device
                .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let buffer = |size: usize, usage| {
            let (label, size, usage) = (None, size as u64, usage | Usage::COPY_DST);
            device.create_buffer(&wgpu::BufferDescriptor {
                label,
                size,
                usage,
                mapped_at_creation: false,
            })
        };
        let [values, large] =
            [4 * VALUES, UPLOAD_BYTES].map(|size| buffer(size, Usage::STORAGE | Usage::COPY_SRC));
        let readback = buffer(UPLOAD_BYTES, Usage::MAP_READ);
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: values.as_entire_binding() }],
        });
        Ok(Self { device, queue, pipeline, group, values, large, readback, recorded: None })
    }

    fn download(&self, buffer: &wgpu::Buffer) -> Result<Vec<u32>> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer, 0, &self.readback, 0, buffer.size());
        self.queue.submit([encoder.finish()]);
        self.readback.map_async(wgpu::MapMode::Read, ..buffer.size(), drop);
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        let words =
            bytemuck::cast_slice(&self.readback.get_mapped_range(..buffer.size())?).to_vec();
        self.readback.unmap();
        Ok(words)
    }
}

impl Arm for Wgpu {
    fn record(&mut self) -> Result {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        for amount in 0..BATCH {
            pass.set_immediates(0, bytemuck::bytes_of(&[0, amount]));
            pass.dispatch_workgroups(1, 1, 1);
        }
        drop(pass);
        // This is where wgpu calls the driver.
        self.recorded = Some(encoder.finish());
        Ok(())
    }

    fn submit(&mut self) -> Result {
        self.queue.submit(self.recorded.take());
        Ok(())
    }

    fn wait(&mut self) -> Result {
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(())
    }

    fn replay(&mut self, _: bool) -> Result {
        Err("wgpu cannot replay a compute pass".into())
    }

    fn upload(&mut self, words: &[u32]) -> Result {
        self.queue.write_buffer(&self.large, 0, bytemuck::cast_slice(words));
        self.submit()
    }

    fn values(&mut self) -> Result<Vec<u32>> {
        self.download(&self.values)
    }

    fn uploaded(&mut self) -> Result<Vec<u32>> {
        self.download(&self.large)
    }
}
