//! The device extensions that compute kernels can use, as a table.
//!
//! Every feature structure of Vulkan is a header and a row of booleans, so one type stands for all
//! of them here, also for those that are newer than `ash`. The numbers, the order of the members
//! and the capabilities are those of Khronos's registry, `vk.xml`, at version 1.4.341.

use std::ffi::CStr;

use spirv::Capability::{self, *};

pub(super) const COOPERATIVE_MATRIX: &CStr = c"VK_KHR_cooperative_matrix";
pub(super) const COOPERATIVE_MATRIX_2: &CStr = c"VK_NV_cooperative_matrix2";
pub(super) const EXECUTABLES: &CStr = c"VK_KHR_pipeline_executable_properties";
pub(super) const SUBGROUP_SIZE_CONTROL: &CStr = c"VK_EXT_subgroup_size_control";

/// No feature structure in the table has more booleans, counting those that are left off.
pub(super) const MAX_MEMBERS: usize = 12;

pub(super) struct Extension {
    pub name: &'static CStr,
    /// The `sType` of its feature structure, if it has one.
    pub structure: Option<i32>,
    /// The capabilities that each of the structure's first members grants. Later members stay off.
    /// With no structure, there is one entry, for the extension itself.
    pub members: &'static [&'static [Capability]],
}

const fn plain(name: &'static CStr, grants: &'static [&'static [Capability]; 1]) -> Extension {
    Extension { name, structure: None, members: grants }
}

const fn with_features(
    name: &'static CStr,
    structure: i32,
    members: &'static [&'static [Capability]],
) -> Extension {
    Extension { name, structure: Some(structure), members }
}

const DOT_PRODUCTS: &[Capability] =
    &[DotProduct, DotProductInputAll, DotProductInput4x8Bit, DotProductInput4x8BitPacked];

/// What Vulkan 1.3 took into its core. These are for devices that have only 1.2.
#[rustfmt::skip]
pub(super) const BEFORE_1_3: &[Extension] = &[
    with_features(SUBGROUP_SIZE_CONTROL, 1_000_225_002, &[&[], &[]]),
    with_features(c"VK_KHR_maintenance4", 1_000_413_000, &[&[]]),
    with_features(c"VK_KHR_shader_integer_dot_product", 1_000_280_000, &[DOT_PRODUCTS]),
    with_features(c"VK_KHR_zero_initialize_workgroup_memory", 1_000_325_000, &[&[]]),
    plain(c"VK_KHR_shader_non_semantic_info", &[&[]]),
];

#[rustfmt::skip]
pub(super) const OPTIONAL: &[Extension] = &[
    with_features(EXECUTABLES, 1_000_269_000, &[&[]]),

    // Matrices and vectors.
    with_features(COOPERATIVE_MATRIX, 1_000_506_000, &[&[CooperativeMatrixKHR]]),
    with_features(COOPERATIVE_MATRIX_2, 1_000_593_000, &[
        &[], // Workgroup scope.
        &[], // Flexible dimensions.
        &[CooperativeMatrixReductionsNV],
        &[CooperativeMatrixConversionsNV],
        &[CooperativeMatrixPerElementOperationsNV],
        &[CooperativeMatrixTensorAddressingNV, TensorAddressingNV],
        &[CooperativeMatrixBlockLoadsNV],
    ]),
    with_features(c"VK_NV_cooperative_matrix", 1_000_249_000, &[&[CooperativeMatrixNV]]),
    with_features(c"VK_NV_cooperative_vector", 1_000_491_000, &[&[CooperativeVectorNV], &[CooperativeVectorTrainingNV]]),
    with_features(c"VK_EXT_shader_long_vector", 1_000_635_000, &[&[LongVectorEXT]]),

    // Number types and arithmetic.
    with_features(c"VK_KHR_shader_bfloat16", 1_000_141_000, &[&[BFloat16TypeKHR], &[BFloat16DotProductKHR], &[BFloat16CooperativeMatrixKHR]]),
    with_features(c"VK_EXT_shader_float8", 1_000_567_000, &[&[Float8EXT], &[Float8CooperativeMatrixEXT]]),
    with_features(c"VK_KHR_shader_float_controls2", 1_000_528_000, &[&[FloatControls2]]),
    with_features(c"VK_KHR_shader_fma", 1_000_579_000, &[&[FMAKHR], &[FMAKHR], &[FMAKHR]]),
    with_features(c"VK_INTEL_shader_integer_functions2", 1_000_209_000, &[&[IntegerFunctions2INTEL]]),
    plain(c"VK_AMD_gcn_shader", &[&[]]),
    plain(c"VK_AMD_shader_trinary_minmax", &[&[]]),

    // Atomics. Each structure has members for buffers, then for shared memory, then for images.
    with_features(c"VK_EXT_shader_atomic_float", 1_000_260_000, &[
        &[], &[AtomicFloat32AddEXT], &[], &[AtomicFloat64AddEXT],
        &[], &[AtomicFloat32AddEXT], &[], &[AtomicFloat64AddEXT],
    ]),
    with_features(c"VK_EXT_shader_atomic_float2", 1_000_273_000, &[
        &[], &[AtomicFloat16AddEXT], &[AtomicFloat16MinMaxEXT], &[AtomicFloat32MinMaxEXT], &[AtomicFloat64MinMaxEXT],
        &[], &[AtomicFloat16AddEXT], &[AtomicFloat16MinMaxEXT], &[AtomicFloat32MinMaxEXT], &[AtomicFloat64MinMaxEXT],
    ]),
    with_features(c"VK_NV_shader_atomic_float16_vector", 1_000_563_000, &[&[AtomicFloat16VectorNV]]),

    // Subgroups.
    plain(c"VK_EXT_shader_subgroup_ballot", &[&[SubgroupBallotKHR]]),
    plain(c"VK_EXT_shader_subgroup_vote", &[&[SubgroupVoteKHR]]),
    plain(c"VK_AMD_shader_ballot", &[&[Groups]]),
    plain(c"VK_NV_shader_subgroup_partitioned", &[&[GroupNonUniformPartitionedEXT]]),
    with_features(c"VK_KHR_shader_subgroup_rotate", 1_000_416_000, &[&[GroupNonUniformRotateKHR], &[]]),
    with_features(c"VK_KHR_shader_subgroup_uniform_control_flow", 1_000_323_000, &[&[]]),
    with_features(c"VK_KHR_shader_maximal_reconvergence", 1_000_434_000, &[&[]]),
    with_features(c"VK_KHR_shader_quad_control", 1_000_235_000, &[&[QuadControlKHR]]),

    // Memory.
    with_features(c"VK_KHR_workgroup_memory_explicit_layout", 1_000_336_000, &[
        &[WorkgroupMemoryExplicitLayoutKHR],
        &[], // Scalar layout.
        &[WorkgroupMemoryExplicitLayout8BitAccessKHR],
        &[WorkgroupMemoryExplicitLayout16BitAccessKHR],
    ]),
    with_features(c"VK_KHR_shader_untyped_pointers", 1_000_387_000, &[&[UntypedPointersKHR]]),
    with_features(c"VK_NV_raw_access_chains", 1_000_555_000, &[&[RawAccessChainsNV]]),

    // Hints, and facts about the hardware.
    with_features(c"VK_KHR_shader_clock", 1_000_181_000, &[&[ShaderClockKHR], &[ShaderClockKHR]]),
    with_features(c"VK_KHR_shader_expect_assume", 1_000_544_000, &[&[ExpectAssumeKHR]]),
    with_features(c"VK_KHR_shader_relaxed_extended_instruction", 1_000_558_000, &[&[]]),
    with_features(c"VK_EXT_shader_replicated_composites", 1_000_564_000, &[&[ReplicatedCompositesEXT]]),
    with_features(c"VK_NV_shader_sm_builtins", 1_000_154_000, &[&[ShaderSMBuiltinsNV]]),
    with_features(c"VK_ARM_shader_core_builtins", 1_000_497_000, &[&[CoreBuiltinsARM]]),
];
