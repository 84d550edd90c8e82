// What every twin shares. A twin takes its Loom kernel's arguments and covers the same tile in each
// workgroup, in the plainest way. Its arguments have no types that hrx knows, as Loom's have none.

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef ulong index;
typedef float f32;
typedef half f16;
typedef char i8;

#define KERNEL(threads) kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void ENTRY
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
