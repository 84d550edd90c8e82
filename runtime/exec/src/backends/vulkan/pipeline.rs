//! A loaded kernel.

use std::ffi::CString;
use std::sync::Arc;

use ash::vk;

use super::Checked;
use super::adapter::Adapter;
use super::features;
use super::gpu::Gpu;
use super::subgroup::Subgroups;
use crate::artifact::Artifact;
use crate::code::spirv::{Module, Reflection, Slot};
use crate::error::{Error, Result};
use crate::limits::{check_workgroup, within};
use crate::traits;
use crate::types::format::Format;
use crate::types::signature::{ParameterKind, Signature};

pub(super) struct Pipeline {
    gpu: Arc<Gpu>,
    pub pipeline: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    /// Reads one `VkDescriptorBufferInfo` for each descriptor. Null if there are none.
    pub template: vk::DescriptorUpdateTemplate,
    set_layout: vk::DescriptorSetLayout,
    module: vk::ShaderModule,
    /// One for each parameter. The descriptors come first.
    pub slots: Vec<Slot>,
    pub push_bytes: usize,
}

impl traits::Kernel for Pipeline {}

impl Pipeline {
    pub fn new(gpu: &Arc<Gpu>, artifact: &Artifact) -> Result<(Self, Signature)> {
        Self::with_flags(gpu, artifact, vk::PipelineCreateFlags::empty())
    }

    pub fn with_flags(
        gpu: &Arc<Gpu>,
        artifact: &Artifact,
        flags: vk::PipelineCreateFlags,
    ) -> Result<(Self, Signature)> {
        let info = &gpu.adapter.info;
        let wrong_target = |compiled: &str| Error::WrongTarget {
            compiled: compiled.into(),
            device: info.target.clone(),
        };
        if artifact.format() != Format::Spirv {
            return Err(wrong_target(&artifact.report().target));
        }
        let module = Module::parse(artifact.code())?;
        let mut reflection = module.reflect(Some(&artifact.report().signature.entry))?;
        if !info.runs(&reflection.analysis.target) {
            return Err(wrong_target(&reflection.analysis.target));
        }
        check(&gpu.adapter, &reflection)?;
        let subgroups = gpu.adapter.subgroups.for_kernel(info, &module, &reflection)?;
        limit_bindings(&gpu.adapter.limits, &mut reflection);
        let Reflection { analysis, slots, push_bytes, .. } = reflection;
        let mut this = Self {
            gpu: gpu.clone(),
            pipeline: vk::Pipeline::null(),
            layout: vk::PipelineLayout::null(),
            template: vk::DescriptorUpdateTemplate::null(),
            set_layout: vk::DescriptorSetLayout::null(),
            module: vk::ShaderModule::null(),
            slots,
            push_bytes: push_bytes as usize,
        };
        let _call = gpu.gate.enter()?;
        this.create_layout()?;
        this.create_pipeline(&module, &analysis.signature.entry, subgroups, flags)?;
        Ok((this, analysis.signature))
    }

    fn create_layout(&mut self) -> Result<()> {
        const INFO: usize = size_of::<vk::DescriptorBufferInfo>();
        let (mut bindings, mut entries) = (Vec::new(), Vec::new());
        for slot in &self.slots {
            let Slot::Descriptor { binding, uniform } = *slot else { continue };
            let kind = if uniform {
                vk::DescriptorType::UNIFORM_BUFFER
            } else {
                vk::DescriptorType::STORAGE_BUFFER
            };
            let entry = vk::DescriptorUpdateTemplateEntry::default()
                .offset(entries.len() * INFO)
                .stride(INFO);
            entries.push(entry.dst_binding(binding).descriptor_type(kind).descriptor_count(1));
            let layout = vk::DescriptorSetLayoutBinding::default()
                .stage_flags(vk::ShaderStageFlags::COMPUTE);
            bindings.push(layout.binding(binding).descriptor_type(kind).descriptor_count(1));
        }
        let set = vk::DescriptorSetLayoutCreateInfo::default()
            .flags(vk::DescriptorSetLayoutCreateFlags::PUSH_DESCRIPTOR_KHR)
            .bindings(&bindings);
        let range = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(self.push_bytes as u32)];
        let raw = &self.gpu.raw;
        // SAFETY: the bindings are distinct, and they and the range are within the device's limits.
        unsafe {
            self.set_layout = raw
                .create_descriptor_set_layout(&set, None)
                .called("vkCreateDescriptorSetLayout")?;
            let sets = [self.set_layout];
            let layout = vk::PipelineLayoutCreateInfo::default()
                .set_layouts(&sets[..usize::from(!bindings.is_empty())])
                .push_constant_ranges(&range[..usize::from(self.push_bytes > 0)]);
            self.layout =
                raw.create_pipeline_layout(&layout, None).called("vkCreatePipelineLayout")?;
            if !entries.is_empty() {
                let template = vk::DescriptorUpdateTemplateCreateInfo::default()
                    .descriptor_update_entries(&entries)
                    .template_type(vk::DescriptorUpdateTemplateType::PUSH_DESCRIPTORS_KHR)
                    .descriptor_set_layout(self.set_layout)
                    .pipeline_bind_point(vk::PipelineBindPoint::COMPUTE)
                    .pipeline_layout(self.layout);
                self.template = raw
                    .create_descriptor_update_template(&template, None)
                    .called("vkCreateDescriptorUpdateTemplate")?;
            }
        }
        Ok(())
    }

    fn create_pipeline(
        &mut self,
        module: &Module,
        entry: &str,
        subgroups: Subgroups,
        flags: vk::PipelineCreateFlags,
    ) -> Result<()> {
        let entry = CString::new(entry).expect("a SPIR-V string ends at its first NUL");
        let raw = &self.gpu.raw;
        // SAFETY: the module is whole, has this entry point, matches the layout, and needs only
        // what the device has. Its instructions are valid, as every `Artifact`'s are.
        unsafe {
            self.module = raw
                .create_shader_module(
                    &vk::ShaderModuleCreateInfo::default().code(module.words()),
                    None,
                )
                .called("vkCreateShaderModule")?;
            let mut stage = vk::PipelineShaderStageCreateInfo::default()
                .flags(subgroups.flags)
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(self.module)
                .name(&entry);
            let mut required = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
            if let Some(size) = subgroups.required_size {
                required.required_subgroup_size = size;
                stage = stage.push_next(&mut required);
            }
            let info = vk::ComputePipelineCreateInfo::default()
                .flags(flags)
                .stage(stage)
                .layout(self.layout);
            let created = raw.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            self.pipeline =
                created.map_err(|(_, status)| status).called("vkCreateComputePipelines")?[0];
        }
        Ok(())
    }
}

/// Refuses a kernel that needs more than the device has.
fn check(adapter: &Adapter, kernel: &Reflection) -> Result<()> {
    let Adapter { info, limits, .. } = adapter;
    if let Some(feature) = kernel.analysis.features.difference(&info.features).next() {
        return Err(Error::MissingFeature {
            feature: feature.clone(),
            device: info.name.clone(),
            unknown_to_hrx: !features::is_known(feature),
        });
    }
    if let Some(size) = kernel.analysis.signature.workgroup {
        check_workgroup(size, &info.limits, None)?;
    }
    within("the kernel's shared memory in bytes", kernel.shared_bytes, info.limits.shared_bytes)?;
    within(
        "the size in bytes of the kernel's push constants",
        kernel.push_bytes,
        limits.max_push_constants_size,
    )?;
    let (mut storage, mut uniforms) = (0u32, 0u32);
    for slot in &kernel.slots {
        if let Slot::Descriptor { binding, uniform } = *slot {
            // Drivers allocate by the highest binding.
            within("the number of a binding", binding, u16::MAX)?;
            *(if uniform { &mut uniforms } else { &mut storage }) += 1;
        }
    }
    within(
        "the number of the kernel's storage buffers",
        storage,
        limits.max_per_stage_descriptor_storage_buffers,
    )?;
    within(
        "the number of the kernel's uniform buffers",
        uniforms,
        limits.max_per_stage_descriptor_uniform_buffers,
    )?;
    within("the number of the kernel's bindings", storage + uniforms, adapter.max_push_descriptors)
}

/// Gives each bound buffer the device's alignment and greatest size.
fn limit_bindings(limits: &vk::PhysicalDeviceLimits, kernel: &mut Reflection) {
    for (parameter, slot) in kernel.analysis.signature.parameters.iter_mut().zip(&kernel.slots) {
        if let (
            ParameterKind::Buffer { alignment, max_bytes, .. },
            Slot::Descriptor { uniform, .. },
        ) = (&mut parameter.kind, slot)
        {
            (*alignment, *max_bytes) = match uniform {
                true => (
                    limits.min_uniform_buffer_offset_alignment,
                    Some(limits.max_uniform_buffer_range.into()),
                ),
                false => (
                    limits.min_storage_buffer_offset_alignment,
                    Some(limits.max_storage_buffer_range.into()),
                ),
            };
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // It is left as it is in a process that is exiting.
        let Ok(_call) = self.gpu.gate.enter() else { return };
        let raw = &self.gpu.raw;
        // SAFETY: no pending work uses them, and each call takes a null handle.
        unsafe {
            raw.destroy_pipeline(self.pipeline, None);
            raw.destroy_shader_module(self.module, None);
            if self.template != vk::DescriptorUpdateTemplate::null() {
                raw.destroy_descriptor_update_template(self.template, None);
            }
            raw.destroy_pipeline_layout(self.layout, None);
            raw.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
