//! The optional features that compute kernels can use, and the SPIR-V capabilities that they grant.

use std::collections::BTreeSet;
use std::ffi::CStr;

use ash::vk;
use spirv::Capability;

const ATOMIC_FLOAT: &CStr = ash::ext::shader_atomic_float::NAME;
const COOPERATIVE_MATRIX: &CStr = ash::khr::cooperative_matrix::NAME;
const EXECUTABLES: &CStr = ash::khr::pipeline_executable_properties::NAME;

/// Vulkan's feature structures, of which only those that the device has are chained.
#[derive(Default)]
pub(super) struct Features {
    core: vk::PhysicalDeviceFeatures,
    v11: vk::PhysicalDeviceVulkan11Features<'static>,
    v12: vk::PhysicalDeviceVulkan12Features<'static>,
    v13: vk::PhysicalDeviceVulkan13Features<'static>,
    atomic_float: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    matrix: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    executables: vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'static>,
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
        let extensions: Vec<_> = [ATOMIC_FLOAT, COOPERATIVE_MATRIX, EXECUTABLES]
            .into_iter()
            .filter(|name| offered.contains(name))
            .collect();
        let mut chosen = Self { has_v13: minor >= 3, extensions, ..Self::default() };
        let mut supported = Self {
            has_v13: chosen.has_v13,
            extensions: chosen.extensions.clone(),
            ..Self::default()
        };
        let mut chain = supported.chain();
        // SAFETY: the device is this instance's, and has each structure in the chain.
        unsafe { instance.get_physical_device_features2(physical, &mut chain) };
        supported.core = chain.features;

        let mut capabilities = vec![Capability::Shader, Capability::Matrix];
        macro_rules! enable {
            ($($group:ident.$feature:ident $(=> $($capability:ident),+)?;)*) => {$(
                if supported.$group.$feature == vk::TRUE {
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
            v12.shader_shared_int64_atomics;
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
            v13.shader_integer_dot_product => DotProduct, DotProductInputAll, DotProductInput4x8Bit, DotProductInput4x8BitPacked;
            atomic_float.shader_buffer_float32_atomics;
            atomic_float.shader_shared_float32_atomics;
            atomic_float.shader_buffer_float32_atomic_add => AtomicFloat32AddEXT;
            atomic_float.shader_shared_float32_atomic_add;
            atomic_float.shader_buffer_float64_atomic_add => AtomicFloat64AddEXT;
            matrix.cooperative_matrix => CooperativeMatrixKHR;
            executables.pipeline_executable_info;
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
        if self.extensions.contains(&ATOMIC_FLOAT) {
            chain = chain.push_next(&mut self.atomic_float);
        }
        if self.extensions.contains(&COOPERATIVE_MATRIX) {
            chain = chain.push_next(&mut self.matrix);
        }
        if self.extensions.contains(&EXECUTABLES) {
            chain = chain.push_next(&mut self.executables);
        }
        chain
    }

    pub fn has_executables(&self) -> bool {
        self.executables.pipeline_executable_info == vk::TRUE
    }

    pub fn has_addresses(&self) -> bool {
        self.v12.buffer_device_address == vk::TRUE
    }
}

/// The capabilities that follow from a device's properties, with nothing to enable.
pub(super) fn inherent(
    v11: &vk::PhysicalDeviceVulkan11Properties<'_>,
    v12: &vk::PhysicalDeviceVulkan12Properties<'_>,
) -> impl Iterator<Item = String> {
    use vk::SubgroupFeatureFlags as Subgroup;
    let subgroup = |operations| v11.subgroup_supported_operations.contains(operations);
    [
        (Capability::GroupNonUniform, subgroup(Subgroup::BASIC)),
        (Capability::GroupNonUniformVote, subgroup(Subgroup::VOTE)),
        (Capability::GroupNonUniformArithmetic, subgroup(Subgroup::ARITHMETIC)),
        (Capability::GroupNonUniformBallot, subgroup(Subgroup::BALLOT)),
        (Capability::GroupNonUniformShuffle, subgroup(Subgroup::SHUFFLE)),
        (Capability::GroupNonUniformShuffleRelative, subgroup(Subgroup::SHUFFLE_RELATIVE)),
        (Capability::GroupNonUniformClustered, subgroup(Subgroup::CLUSTERED)),
        (Capability::GroupNonUniformQuad, subgroup(Subgroup::QUAD)),
        (
            Capability::DenormPreserve,
            v12.shader_denorm_preserve_float16 | v12.shader_denorm_preserve_float32 != 0,
        ),
        (
            Capability::DenormFlushToZero,
            v12.shader_denorm_flush_to_zero_float16 | v12.shader_denorm_flush_to_zero_float32 != 0,
        ),
        (
            Capability::SignedZeroInfNanPreserve,
            v12.shader_signed_zero_inf_nan_preserve_float32 != 0,
        ),
        (
            Capability::RoundingModeRTE,
            v12.shader_rounding_mode_rte_float16 | v12.shader_rounding_mode_rte_float32 != 0,
        ),
        (
            Capability::RoundingModeRTZ,
            v12.shader_rounding_mode_rtz_float16 | v12.shader_rounding_mode_rtz_float32 != 0,
        ),
    ]
    .into_iter()
    .filter(|(_, present)| *present)
    .map(|(capability, _)| format!("{capability:?}"))
}
