// The twin of attention_query32.loom, which the Loom in AMD's wheel is too old to compile. It takes
// that kernel's arguments and covers the same tile in each workgroup, in the plainest way.

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef ulong index;
typedef half f16;

#define ITEM __builtin_amdgcn_workitem_id_x()
#define GROUP_X __builtin_amdgcn_workgroup_id_x()
#define GROUP_Y __builtin_amdgcn_workgroup_id_y()

// Keeps the compiler to the few plain instructions that the simulator models.
#define OPAQUE(value) __asm__("" : "+v"(value))
#define LOOP _Pragma("nounroll") for

static float widen(half value) {
    float wide = value;
    OPAQUE(wide);
    return wide;
}

static half narrow(float value) {
    OPAQUE(value);
    return value;
}

// Eight halves at a multiple of 16 bytes.
static float8 widen8(global const half *at) {
    uint4 words = *(global const uint4 *)at;
    float8 wide;
    for (int i = 0; i < 8; i++) {
        uint word = words[i / 2] >> i % 2 * 16;
        OPAQUE(word);
        wide[i] = widen(as_half((ushort)word));
    }
    return wide;
}

static float dot8(float sum, float8 a, float8 b) {
    for (int i = 0; i < 8; i++) sum += a[i] * b[i];
    return sum;
}

// Four query heads of 128 channels for each key head, 32 queries at a time, with v transposed. Each
// thread takes one query, one head and 64 channels.
kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void krea2_attention_query32(index count, global f16 *q, global f16 *k, global f16 *v, global f16 *out) {
    uint row = GROUP_X * 32 + ITEM / 8, head = GROUP_Y * 4 + ITEM / 2 % 4, first = ITEM % 2 * 64;
    if (row >= (uint)count) return;
    float total = 0, sums[64] = {0};
    LOOP (uint key = 0; key < tokens; key++) {
        float score = 0;
        LOOP (uint i = 0; i < 128; i += 8)
            score = dot8(score, widen8(q + row * q_stride + head * 128 + i), widen8(k + key * kv_stride + GROUP_Y * 128 + i));
        float weight = __builtin_amdgcn_exp2f(score * (float)(scale * 1.4426950408889634));
        total += weight;
        _Pragma("unroll") for (uint i = 0; i < 64; i++) {
            uint channel = GROUP_Y * 128 + first + i;
            uint at = channel * token_capacity + key;
            OPAQUE(at);
            sums[i] += weight * widen(v[at]);
        }
    }
    _Pragma("unroll") for (uint i = 0; i < 64; i++) {
        uint at = row * out_stride + head * 128 + first + i;
        OPAQUE(at);
        out[at] = narrow(sums[i] * __builtin_amdgcn_rcpf(total));
    }
}
