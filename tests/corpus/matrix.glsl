// What the kernels share in which each subgroup holds its own cooperative matrices.
//
// TM, TN and TK are the sizes of the device's matrix product, SUBGROUP is its subgroup size, and
// CPU is 1 on a CPU driver.
// Buffers are read as chunks of eight fp16 values. Which thread holds which element of a matrix
// differs between devices, so nothing here assumes it.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_control_flow_attributes : require
#pragma use_vulkan_memory_model

#if (TM != 8 && TM != 16) || (TN != 8 && TN != 16) || (TK != 8 && TK != 16)
#error each of TM, TN and TK must be 8 or 16
#endif

#define MatrixA coopmat<float16_t, gl_ScopeSubgroup, TM, TK, gl_MatrixUseA>
#define MatrixB coopmat<float16_t, gl_ScopeSubgroup, TK, TN, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, TM, TN, gl_MatrixUseAccumulator>
#define Halves coopmat<float16_t, gl_ScopeSubgroup, TM, TN, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// A loop that is unrolled, so that what it indexes stays in registers. Lavapipe would take minutes
// to compile the result.
#if CPU
#define EACH(i, count) [[dont_unroll]] for (uint i = 0; i < (count); i++)
#else
#define EACH(i, count) [[unroll]] for (uint i = 0; i < (count); i++)
#endif
// Shares `count` items among the threads of a subgroup.
#define EACH_BY_LANE(i, count) for (uint i = gl_SubgroupInvocationID; i < (count); i += SUBGROUP)

// Orders a subgroup's accesses to shared memory.
void subgroup_sync() {
#if CPU
    // Lavapipe runs a subgroup in lockstep, and takes any control barrier for the workgroup's.
    memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
#else
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
#endif
}

// A buffer of fp16 values, under `name` as chunks and under `name_values` one by one. Declaring
// both lets it take the same arguments as the other variants do.
#define HALF_BUFFER(at, access, name) \
    layout(binding = at) access buffer name##_Chunks { uvec4 name[]; }; \
    layout(binding = at) access buffer name##_Values { float16_t name##_values[]; }
