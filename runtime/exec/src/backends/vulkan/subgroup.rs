//! The subgroup size that a kernel runs at.
//!
//! From SPIR-V 1.6 a driver may choose any size in its range unless the pipeline requires one.

use ash::vk;

use super::features::Features;
use crate::code::spirv::{Module, Reflection};
use crate::error::{Error, Result};
use crate::limits::within;
use crate::types::info::DeviceInfo;

/// The specialisation constant with which a kernel asks for a size.
const SIZE_CONSTANT: &str = "hrx_subgroup_size";
const SPIRV_1_6: u32 = 0x1_0600;
/// How the capabilities start with which a kernel can tell its subgroup's size.
const SUBGROUP_CAPABILITIES: [&str; 3] = ["Group", "Subgroup", "Cooperative"];

/// What a device lets a pipeline say about its subgroups.
#[derive(Clone, Copy, Default)]
pub(super) struct SubgroupControl {
    /// The sizes that the driver chooses from, if it says.
    range: Option<(u32, u32)>,
    can_require_size: bool,
    can_require_full: bool,
    /// How many subgroups a workgroup may have when their size is required.
    max_subgroups: u32,
}

/// What a pipeline's stage says about its subgroups.
#[derive(Default)]
pub(super) struct Subgroups {
    pub required_size: Option<u32>,
    pub flags: vk::PipelineShaderStageCreateFlags,
}

impl SubgroupControl {
    pub fn query(
        instance: &ash::Instance,
        physical: vk::PhysicalDevice,
        features: &Features,
    ) -> Self {
        if !features.has_subgroup_size_control() {
            return Self::default();
        }
        let mut control = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
        let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut control);
        // SAFETY: the device is this instance's, and has the structure, as it has the feature.
        unsafe { instance.get_physical_device_properties2(physical, &mut chain) };
        Self {
            range: Some((control.min_subgroup_size, control.max_subgroup_size)),
            can_require_size: control
                .required_subgroup_size_stages
                .contains(vk::ShaderStageFlags::COMPUTE),
            can_require_full: features.has_full_subgroups(),
            max_subgroups: control.max_compute_workgroup_subgroups,
        }
    }

    /// The least and the greatest size that a kernel may ask for.
    pub fn choices(&self, default: u32) -> (u32, u32) {
        self.range.filter(|_| self.can_require_size).unwrap_or((default, default))
    }

    /// Gives a kernel the size that it asks for, or else the one that the device publishes.
    pub fn for_kernel(
        &self,
        device: &DeviceInfo,
        module: &Module,
        kernel: &Reflection,
    ) -> Result<Subgroups> {
        let asked = module.specialisation_constant(SIZE_CONSTANT)?;
        let can_tell = |name: &String| SUBGROUP_CAPABILITIES.iter().any(|it| name.starts_with(it));
        if asked.is_none() && !kernel.analysis.features.iter().any(can_tell) {
            // The driver knows best, and the kernel cannot see what it chose.
            return Ok(Subgroups::default());
        }
        let (least, greatest) = self.choices(device.limits.subgroup_size);
        let size = asked.unwrap_or(device.limits.subgroup_size.into());
        if !size.is_power_of_two() || !(least.into()..=greatest.into()).contains(&size) {
            let sizes = (least.max(1).ilog2()..=greatest.max(1).ilog2()).map(|bit| 1u32 << bit);
            return Err(Error::InvalidSetting {
                name: SIZE_CONSTANT.into(),
                value: size.to_string(),
                reason: format!(
                    "the subgroup sizes of {} are {:?}",
                    device.name,
                    Vec::from_iter(sizes)
                ),
            });
        }
        let size = size as u32;
        let workgroup = kernel.analysis.signature.workgroup.unwrap_or([1; 3]);
        let mut subgroups = Subgroups::default();
        if self.can_require_full && workgroup[0].is_multiple_of(size) {
            subgroups.flags = vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS;
        }
        if self.range.is_none_or(|(least, greatest)| least == greatest) {
            return Ok(subgroups);
        }
        if self.can_require_size {
            let threads: u64 = workgroup.into_iter().map(u64::from).product();
            let count = threads.div_ceil(size.into());
            within("the number of subgroups in a workgroup", count, self.max_subgroups)?;
            subgroups.required_size = Some(size);
        } else if module.words()[1] >= SPIRV_1_6 {
            return Err(Error::Unsupported {
                what: "a known subgroup size for the target vulkan1.3".into(),
                by: format!("{}, which gives one only for vulkan1.2", device.name),
            });
        }
        Ok(subgroups)
    }
}
