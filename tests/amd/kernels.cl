// The tests' kernels. clang builds them for each target.

#define KERNEL kernel __attribute__((reqd_work_group_size(64, 1, 1))) void
#define ITEM (__builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x())

KERNEL add(global const float *a, global const float *b, global float *out, uint n) {
    if (ITEM < n) out[ITEM] = a[ITEM] + b[ITEM];
}

KERNEL triple(global const uint *in, global uint *out) {
    out[ITEM] = in[ITEM] * 3;
}

// Arguments with padding between them.
typedef struct { uint low, high, top; } Triple;
KERNEL mixed(uchar byte, global uint *out, ushort word, ulong wide, Triple triple) {
    uint values[7] = {byte, word, wide, wide >> 32, triple.low, triple.high, triple.top};
    if (ITEM == 0) for (int i = 0; i < 7; i++) ((volatile global uint *)out)[i] = values[i];
}

// Any workgroup size. Each thread counts itself at its own place in a grid of 4 x 6 x 4.
kernel void places(global uint *out) {
    uint x = __builtin_amdgcn_workgroup_id_x() * 2 + __builtin_amdgcn_workitem_id_x();
    uint y = __builtin_amdgcn_workgroup_id_y() * 2 + __builtin_amdgcn_workitem_id_y();
    uint z = __builtin_amdgcn_workgroup_id_z() + __builtin_amdgcn_workitem_id_z();
    out[(z * 6 + y) * 4 + x] += x + 10 * y + 100 * z;
}

KERNEL reverse(global uint *values) {
    local uint tile[64];
    uint lane = __builtin_amdgcn_workitem_id_x();
    tile[lane] = values[ITEM];
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    values[ITEM] = tile[63 - lane];
}

// Adds one to each value, by way of the last of `WORDS` words of scratch.
#define SPILL(name, WORDS) \
    KERNEL name(global uint *values, uint last) { \
        volatile uint words[WORDS]; \
        words[last] = values[ITEM] + 1; \
        values[ITEM] = words[WORDS - 1]; \
    }
SPILL(spill, 16)
SPILL(spill_more, 300)
SPILL(spill_most, 30000)

// The pointer is stored in the image, so it needs a relocation. `zeros` is not in the file.
global uint primes[4] = {2, 3, 5, 7};
global uint zeros[64];
global uint *volatile global third = &primes[2];
KERNEL globals(global uint *out) {
    out[ITEM] = *third + zeros[ITEM];
}
