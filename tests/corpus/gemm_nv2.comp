#version 460
// c[m][N] = a[m][K] * transpose(bt[N][K]) in fp16, summed in fp32, on VK_NV_cooperative_matrix2.
//
// A whole workgroup holds each matrix, and the driver moves its values through shared memory, so K
// may be anything. A workgroup makes BM x BN values of c, and takes BK values of K at a step. The
// driver overlaps loads with products only within an unrolled run of steps.
#extension GL_KHR_cooperative_matrix : require
#extension GL_NV_cooperative_matrix2 : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_control_flow_attributes : require
#pragma use_vulkan_memory_model

const uint BM = 128, BN = 256, BK = 64, RUN = 16;

layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer A { float16_t a[]; };
layout(binding = 1) readonly buffer Bt { float16_t bt[]; };
layout(binding = 2) writeonly buffer C { float16_t c[]; };
layout(push_constant) uniform Sizes { uint m; };

#define Sums coopmat<float, gl_ScopeWorkgroup, BM, BN, gl_MatrixUseAccumulator>
#define Halves coopmat<float16_t, gl_ScopeWorkgroup, BM, BN, gl_MatrixUseAccumulator>

// A matrix in a buffer. Through a checked one, what lies outside reads as zero and is not written.
#define UNCHECKED(rows, columns) setTensorLayoutDimensionNV(createTensorLayoutNV(2), rows, columns)
#define CHECKED(rows, columns) \
    setTensorLayoutDimensionNV(createTensorLayoutNV(2, gl_CooperativeMatrixClampModeConstantNV), rows, columns)

#define STEP(LAYOUT, step) { \
    coopmat<float16_t, gl_ScopeWorkgroup, BM, BK, gl_MatrixUseA> from_a; \
    coopmat<float16_t, gl_ScopeWorkgroup, BK, BN, gl_MatrixUseB> from_b; \
    coopMatLoadTensorNV(from_a, a, 0, sliceTensorLayoutNV(LAYOUT(m, K), top, BM, (step) * BK, BK)); \
    coopMatLoadTensorNV(from_b, bt, 0, sliceTensorLayoutNV(LAYOUT(N, K), left, BN, (step) * BK, BK), createTensorViewNV(2, false, 1, 0)); \
    sums = coopMatMulAdd(from_a, from_b, sums); \
}
#define STORE(LAYOUT) coopMatStoreTensorNV(Halves(sums), c, 0, sliceTensorLayoutNV(LAYOUT(m, N), top, BM, left, BN))

void main() {
    uint top = gl_WorkGroupID.y * BM, left = gl_WorkGroupID.x * BN, done = 0;
    Sums sums = Sums(0.0);
    if (top + BM <= m && left + BN <= N) {
        [[dont_unroll]] for (uint run = 0; run < K / (RUN * BK); run++) {
            [[unroll]] for (uint i = 0; i < RUN; i++) STEP(UNCHECKED, run * RUN + i)
        }
        if (K % (RUN * BK) == 0) {
            STORE(UNCHECKED);
            return;
        }
        done = K / (RUN * BK) * RUN;
    }
    [[dont_unroll]] for (uint step = done; step * BK < K; step++) STEP(CHECKED, step)
    STORE(CHECKED);
}
