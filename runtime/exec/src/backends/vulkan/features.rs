//! The optional features that compute kernels can use, and the SPIR-V capabilities that they grant.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_void};

use ash::vk;
use spirv::Capability;

use super::extensions::{self, BEFORE_1_3, Extension, MAX_MEMBERS, OPTIONAL};

/// The feature structure of any extension.
#[repr(C)]
struct ExtensionFeatures {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    members: [vk::Bool32; MAX_MEMBERS],
}

// SAFETY: it starts as every Vulkan structure does, is at least as long as the one that `s_type`
// names, and the extension table has only structures that extend this one.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for ExtensionFeatures {}

/// Vulkan's feature structures, of which only those that the device has are chained.
#[derive(Default)]
pub(super) struct Features {
    core: vk::PhysicalDeviceFeatures,
    v11: vk::PhysicalDeviceVulkan11Features<'static>,
    v12: vk::PhysicalDeviceVulkan12Features<'static>,
    v13: vk::PhysicalDeviceVulkan13Features<'static>,
    optional: Vec<(&'static Extension, ExtensionFeatures)>,
    has_v13: bool,
    pub extensions: Vec<&'static CStr>,
}

impl Features {
    /// What to enable on a Vulkan 1.2 device or later, and the capabilities that kernels then have.
    pub fn choose(
        instance: &ash::Instance,
        physical: vk::PhysicalDevice,
        minor: u32,
        offered: &[&CStr],
    ) -> (Self, BTreeSet<String>) {
        let has_v13 = minor >= 3;
        let promoted = if has_v13 { &[] } else { BEFORE_1_3 };
        let usable = OPTIONAL.iter().chain(promoted).filter(|each| offered.contains(&each.name));
        let mut supported = Self::all_off(has_v13, usable);
        let mut chain = supported.chain();
        // SAFETY: the device is this instance's, and has each structure in the chain.
        unsafe { instance.get_physical_device_features2(physical, &mut chain) };
        supported.core = chain.features;
        supported.select(|flag| flag == vk::TRUE)
    }

    fn all_off(has_v13: bool, extensions: impl Iterator<Item = &'static Extension>) -> Self {
        let mut features = Self { has_v13, ..Self::default() };
        for extension in extensions {
            let structure = ExtensionFeatures {
                s_type: vk::StructureType::from_raw(extension.structure.unwrap_or_default()),
                p_next: std::ptr::null_mut(),
                members: [vk::FALSE; MAX_MEMBERS],
            };
            features.optional.push((extension, structure));
            features.extensions.push(extension.name);
        }
        features
    }

    /// Those of these features that kernels can use, and the capabilities that they grant.
    fn select(&self, is_on: impl Fn(vk::Bool32) -> bool) -> (Self, BTreeSet<String>) {
        let mut chosen = Self::all_off(self.has_v13, self.optional.iter().map(|each| each.0));
        let mut capabilities = vec![
            Capability::Shader,
            Capability::Matrix,
            Capability::DeviceGroup,
            Capability::ShaderNonUniform,
        ];
        macro_rules! enable {
            ($($group:ident.$feature:ident $(=> $($capability:ident),+)?;)*) => {$(
                if is_on(self.$group.$feature) {
                    chosen.$group.$feature = vk::TRUE;
                    $(capabilities.extend([$(Capability::$capability),+]);)?
                }
            )*};
        }
        enable! {
            core.shader_int16 => Int16;
            core.shader_int64 => Int64;
            core.shader_float64 => Float64;
            v11.storage_buffer16_bit_access => StorageBuffer16BitAccess;
            v11.uniform_and_storage_buffer16_bit_access => UniformAndStorageBuffer16BitAccess;
            v11.storage_push_constant16 => StoragePushConstant16;
            v11.variable_pointers_storage_buffer => VariablePointersStorageBuffer;
            v11.variable_pointers => VariablePointers;
            v12.storage_buffer8_bit_access => StorageBuffer8BitAccess;
            v12.uniform_and_storage_buffer8_bit_access => UniformAndStorageBuffer8BitAccess;
            v12.storage_push_constant8 => StoragePushConstant8;
            v12.shader_buffer_int64_atomics => Int64Atomics;
            v12.shader_shared_int64_atomics => Int64Atomics;
            v12.shader_float16 => Float16;
            v12.shader_int8 => Int8;
            v12.shader_subgroup_extended_types;
            v12.subgroup_broadcast_dynamic_id;
            v12.scalar_block_layout;
            v12.uniform_buffer_standard_layout;
            v12.timeline_semaphore;
            v12.buffer_device_address => PhysicalStorageBufferAddresses;
            v12.vulkan_memory_model => VulkanMemoryModel;
            v12.vulkan_memory_model_device_scope => VulkanMemoryModelDeviceScope;
            v12.vulkan_memory_model_availability_visibility_chains;
            v13.maintenance4;
            v13.shader_zero_initialize_workgroup_memory;
            v13.subgroup_size_control;
            v13.compute_full_subgroups;
            v13.shader_integer_dot_product => DotProduct, DotProductInputAll, DotProductInput4x8Bit, DotProductInput4x8BitPacked;
        }
        for ((extension, offered), (_, enabled)) in self.optional.iter().zip(&mut chosen.optional) {
            for (index, grants) in extension.members.iter().enumerate() {
                if extension.structure.is_none() || is_on(offered.members[index]) {
                    enabled.members[index] = vk::TRUE;
                    capabilities.extend(*grants);
                }
            }
        }
        (chosen, capabilities.iter().map(|capability| format!("{capability:?}")).collect())
    }

    /// Links the structures together. It is called at most once on each value.
    pub fn chain(&mut self) -> vk::PhysicalDeviceFeatures2<'_> {
        let mut chain = vk::PhysicalDeviceFeatures2::default()
            .features(self.core)
            .push_next(&mut self.v11)
            .push_next(&mut self.v12);
        if self.has_v13 {
            chain = chain.push_next(&mut self.v13);
        }
        for (extension, structure) in &mut self.optional {
            if extension.structure.is_some() {
                chain = chain.push_next(structure);
            }
        }
        chain
    }

    /// Whether the member at this position of an extension's feature structure is on.
    pub fn has(&self, extension: &CStr, member: usize) -> bool {
        let found = self.optional.iter().find(|each| each.0.name == extension);
        found.is_some_and(|(_, structure)| structure.members[member] == vk::TRUE)
    }

    pub fn has_executables(&self) -> bool {
        self.has(extensions::EXECUTABLES, 0)
    }

    pub fn has_addresses(&self) -> bool {
        self.v12.buffer_device_address == vk::TRUE
    }

    pub fn has_subgroup_size_control(&self) -> bool {
        self.v13.subgroup_size_control == vk::TRUE || self.has(extensions::SUBGROUP_SIZE_CONTROL, 0)
    }

    pub fn has_full_subgroups(&self) -> bool {
        self.v13.compute_full_subgroups == vk::TRUE
            || self.has(extensions::SUBGROUP_SIZE_CONTROL, 1)
    }
}

/// Whether hrx enables the capability with this name on a device that has it.
pub(crate) fn is_known(capability: &str) -> bool {
    let (_, enabled) = Features::all_off(true, OPTIONAL.iter()).select(|_| true);
    let inherent = properties(&Default::default(), &Default::default());
    enabled.contains(capability)
        || inherent.iter().any(|(known, _)| format!("{known:?}") == capability)
}

/// The capabilities that follow from a device's properties, with nothing to enable.
pub(super) fn inherent(
    v11: &vk::PhysicalDeviceVulkan11Properties<'_>,
    v12: &vk::PhysicalDeviceVulkan12Properties<'_>,
) -> impl Iterator<Item = String> {
    let present = properties(v11, v12).into_iter().filter(|(_, present)| *present);
    present.map(|(capability, _)| format!("{capability:?}"))
}

/// Each capability that a property grants, and whether these grant it.
fn properties(
    v11: &vk::PhysicalDeviceVulkan11Properties<'_>,
    v12: &vk::PhysicalDeviceVulkan12Properties<'_>,
) -> [(Capability, bool); 13] {
    use vk::SubgroupFeatureFlags as Subgroup;
    let subgroup = |operations| v11.subgroup_supported_operations.contains(operations);
    let any = |widths: [vk::Bool32; 3]| widths.contains(&vk::TRUE);
    let denorm_preserve = any([
        v12.shader_denorm_preserve_float16,
        v12.shader_denorm_preserve_float32,
        v12.shader_denorm_preserve_float64,
    ]);
    let denorm_flush = any([
        v12.shader_denorm_flush_to_zero_float16,
        v12.shader_denorm_flush_to_zero_float32,
        v12.shader_denorm_flush_to_zero_float64,
    ]);
    let special_values = any([
        v12.shader_signed_zero_inf_nan_preserve_float16,
        v12.shader_signed_zero_inf_nan_preserve_float32,
        v12.shader_signed_zero_inf_nan_preserve_float64,
    ]);
    let round_to_even = any([
        v12.shader_rounding_mode_rte_float16,
        v12.shader_rounding_mode_rte_float32,
        v12.shader_rounding_mode_rte_float64,
    ]);
    let round_to_zero = any([
        v12.shader_rounding_mode_rtz_float16,
        v12.shader_rounding_mode_rtz_float32,
        v12.shader_rounding_mode_rtz_float64,
    ]);
    [
        (Capability::GroupNonUniform, subgroup(Subgroup::BASIC)),
        (Capability::GroupNonUniformVote, subgroup(Subgroup::VOTE)),
        (Capability::GroupNonUniformArithmetic, subgroup(Subgroup::ARITHMETIC)),
        (Capability::GroupNonUniformBallot, subgroup(Subgroup::BALLOT)),
        (Capability::GroupNonUniformShuffle, subgroup(Subgroup::SHUFFLE)),
        (Capability::GroupNonUniformShuffleRelative, subgroup(Subgroup::SHUFFLE_RELATIVE)),
        (Capability::GroupNonUniformClustered, subgroup(Subgroup::CLUSTERED)),
        (Capability::GroupNonUniformQuad, subgroup(Subgroup::QUAD)),
        (Capability::DenormPreserve, denorm_preserve),
        (Capability::DenormFlushToZero, denorm_flush),
        (Capability::SignedZeroInfNanPreserve, special_values),
        (Capability::RoundingModeRTE, round_to_even),
        (Capability::RoundingModeRTZ, round_to_zero),
    ]
}
