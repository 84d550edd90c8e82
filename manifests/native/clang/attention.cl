// Flash-attention prefill for gfx942, on the 32x32x8 MFMA instruction. The code object beside this
// file is built from it; a test rebuilds it and compares.
//
// `q` and `out` are [tokens][heads][DIM], and `k` and `v` are [tokens][kv_heads][DIM]. A tile is
// 128 queries of one head, and each of a workgroup's four waves takes 32 of them. Workgroup g takes
// tiles g, g + groups, and so on: launch one for each tile, or fewer for a persistent grid.
//
// A wave computes the transposes, S' = K Q' and O' = V' P'. The instruction leaves column j of its
// result in lanes j and j + 32, four consecutive rows to each run of four registers, and takes its
// second operand in the same form. So each lane works on one query throughout, and the weights go
// from one product into the next without moving between lanes.

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll") for

enum { THREADS = 256, QUERIES = 128, KEYS = 64, MAX_DIM = 128 };
// Rows in LDS are padded, so that the lanes which read one column use different banks.
enum { K_PADDING = 8, V_STRIDE = KEYS + 4 };

INLINE float16 multiply_add(bool bf16, ushort4 a, ushort4 b, float16 c) {
    return bf16 ? __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(as_short4(a), as_short4(b), c, 0, 0, 0)
                : __builtin_amdgcn_mfma_f32_32x32x8f16(as_half4(a), as_half4(b), c, 0, 0, 0);
}

// Registers 4 * run to 4 * run + 3, scaled and rounded to the nearest 16-bit value.
INLINE ushort4 narrow(bool bf16, float16 values, int run, float scale) {
    ushort4 packed;
    UNROLL (int i = 0; i < 4; i++) {
        float value = values[4 * run + i] * scale;
        uint bits = as_uint(value);
        packed[i] = bf16 ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : as_ushort((half)value);
    }
    return packed;
}

// The value in the other lane that works on this query.
INLINE float partner(float value, uint lane) {
    return as_float(__builtin_amdgcn_ds_bpermute((lane ^ 32) * 4, as_int(value)));
}

// A barrier alone does not wait for the wave's own reads and writes of LDS.
INLINE void lds_barrier(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_waitcnt(0xc07f);  // lgkmcnt(0)
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

INLINE uint least(uint a, uint b) { return a < b ? a : b; }

// Copies KEYS keys into LDS as rows, and their values as columns. Each thread moves eight channels
// of four tokens. Tokens past the last repeat it, and their scores are masked later.
INLINE void stage(int dim, global const ushort *k, global const ushort *v, ulong stride, uint first,
                  uint last, local ushort *keys, local ushort *values) {
    uint thread = __builtin_amdgcn_workitem_id_x();
    uint token = thread / (dim / 8) * 4, channel = thread % (dim / 8) * 8;
    if (token >= KEYS) return;
    ushort8 rows[4];
    UNROLL (int i = 0; i < 4; i++) {
        ulong at = least(first + token + i, last) * stride + channel;
        *(local ushort8 *)(keys + (token + i) * (dim + K_PADDING) + channel) = *(global const ushort8 *)(k + at);
        rows[i] = *(global const ushort8 *)(v + at);
    }
    UNROLL (int i = 0; i < 8; i++) {
        *(local ushort4 *)(values + (channel + i) * V_STRIDE + token) =
            (ushort4)(rows[0][i], rows[1][i], rows[2][i], rows[3][i]);
    }
}

INLINE void attention(bool bf16, int dim, global const ushort *q, global const ushort *k,
                      global const ushort *v, global ushort *out, uint tokens, uint heads,
                      uint kv_heads, uint causal, local ushort *keys, local ushort *values) {
    // log2(e) / sqrt(dim), since the hardware's exponential has base 2.
    const float scale = dim == 64 ? 0.18033688f : 0.12751743f;
    uint thread = __builtin_amdgcn_workitem_id_x(), lane = thread % 64;
    uint column = lane % 32, skip = lane / 32 * 4;
    uint groups = *(constant uint *)__builtin_amdgcn_implicitarg_ptr();
    uint blocks = (tokens + QUERIES - 1) / QUERIES, last = tokens - 1;

    for (uint tile = __builtin_amdgcn_workgroup_id_x(); tile < blocks * heads; tile += groups) {
        // The last queries come first: under a causal mask they have the most work.
        uint head = tile % heads, start = (blocks - 1 - tile / heads) * QUERIES;
        uint query = start + thread / 64 * 32 + column;
        uint newest = causal ? least(query, last) : last;
        uint end = causal ? least(start + QUERIES, tokens) : tokens;
        ulong row = ((ulong)least(query, last) * heads + head) * dim + skip;
        uint kv_head = head / (heads / kv_heads) * dim;

        ushort4 queries[MAX_DIM / 8];
        UNROLL (int i = 0; i < dim / 8; i++) queries[i] = *(global const ushort4 *)(q + row + 8 * i);
        float16 sums[MAX_DIM / 32] = {0};
        float peak = -INFINITY, total = 0;

        for (uint first = 0; first < end; first += KEYS) {
            lds_barrier();
            stage(dim, k + kv_head, v + kv_head, (ulong)kv_heads * dim, first, last, keys, values);
            lds_barrier();

            _Pragma("nounroll") for (uint part = 0; part < KEYS; part += 32) {
                float16 scores = 0;
                local const ushort *key = keys + (part + column) * (dim + K_PADDING) + skip;
                UNROLL (int i = 0; i < dim / 8; i++) {
                    scores = multiply_add(bf16, *(local const ushort4 *)(key + 8 * i), queries[i], scores);
                }

                // Every query sees key 0, so the peak is finite from the first part on.
                float next = peak;
                UNROLL (int i = 0; i < 16; i++) {
                    bool seen = first + part + i / 4 * 8 + skip + i % 4 <= newest;
                    scores[i] = seen ? scores[i] * scale : -INFINITY;
                    next = __builtin_fmaxf(next, scores[i]);
                }
                next = __builtin_fmaxf(next, partner(next, lane));
                float decay = __builtin_amdgcn_exp2f(peak - next);
                peak = next;
                total *= decay;
                UNROLL (int i = 0; i < 16; i++) {
                    scores[i] = __builtin_amdgcn_exp2f(scores[i] - peak);
                    total += scores[i];
                }

                UNROLL (int block = 0; block < dim / 32; block++) {
                    local const ushort *value = values + (32 * block + column) * V_STRIDE + part + skip;
                    sums[block] *= decay;
                    UNROLL (int run = 0; run < 4; run++) {
                        sums[block] = multiply_add(bf16, *(local const ushort4 *)(value + 8 * run),
                                                   narrow(bf16, scores, run, 1), sums[block]);
                    }
                }
            }
        }

        float share = __builtin_amdgcn_rcpf(total + partner(total, lane));
        if (query <= last) {
            UNROLL (int i = 0; i < dim / 8; i++) {
                *(global ushort4 *)(out + row + 8 * i) = narrow(bf16, sums[i / 4], i % 4, share);
            }
        }
    }
}

// OpenCL has no type for bf16, and this name keeps the arguments from being described as `ushort`.
typedef ushort element;

#define ATTENTION(name, bf16, dim)                                                                \
    kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void name(                        \
        global const element *q, global const element *k, global const element *v,                \
        global element *out, uint tokens, uint heads, uint kv_heads, uint causal) {               \
        local ushort keys[KEYS * (dim + K_PADDING)] __attribute__((aligned(16)));                 \
        local ushort values[dim * V_STRIDE] __attribute__((aligned(16)));                         \
        attention(bf16, dim, q, k, v, out, tokens, heads, kv_heads, causal, keys, values);        \
    }

ATTENTION(attention_f16_64, false, 64)
ATTENTION(attention_f16_128, false, 128)
ATTENTION(attention_bf16_64, true, 64)
ATTENTION(attention_bf16_128, true, 128)
