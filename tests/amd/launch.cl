// Kernels that depend on their launch, as those from HIP, OpenCL and Triton do. They read it where
// ROCm's device library would: from hidden arguments, or before version 5 from the packet.

#define HIDDEN(type, offset) (*(constant type *)((constant char *)__builtin_amdgcn_implicitarg_ptr() + (offset)))
#define LANE __builtin_amdgcn_workitem_id_x()

#if VERSION >= 5
#define GROUPS(axis) HIDDEN(uint, 4 * axis)
#define WORKGROUP(axis) HIDDEN(ushort, 12 + 2 * axis)
#define ZEROS(axis) (HIDDEN(ushort, 18 + 2 * axis) | HIDDEN(uint, 40 + 8 * axis) | HIDDEN(uint, 44 + 8 * axis))
#define DIMENSIONS HIDDEN(ushort, 64)
#else
#define PACKET(type, offset) (*(constant type *)((constant char *)__builtin_amdgcn_dispatch_ptr() + (offset)))
#define WORKGROUP(axis) PACKET(ushort, 4 + 2 * axis)
#define GROUPS(axis) (PACKET(uint, 12 + 4 * axis) / WORKGROUP(axis))
#define ZEROS(axis) (HIDDEN(uint, 8 * axis) | HIDDEN(uint, 4 + 8 * axis))
#define DIMENSIONS PACKET(ushort, 2)
#endif

kernel void shape(global uint *out) {
    uint values[8] = {GROUPS(0), GROUPS(1), GROUPS(2), WORKGROUP(0), WORKGROUP(1), WORKGROUP(2),
                      ZEROS(0) | ZEROS(1) | ZEROS(2), DIMENSIONS};
    for (int i = 0; i < 8; i++) out[i] = values[i];
}

static void barrier_for_lds(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// Reverses the values in dynamic LDS, and adds 7 from static LDS, which must lie elsewhere.
kernel void reverse(global uint *values, local uint *tile, uint last) {
    local volatile uchar seven[1];
    seven[0] = 7;
    tile[LANE] = values[LANE];
    barrier_for_lds();
    values[LANE] = tile[last - LANE] + seven[0];
}

// As in Triton's kernels, nothing in the metadata says that this uses LDS.
kernel void undeclared(global uint *values, uint last) {
    local uint *tile = (local uint *)(ulong)16;
    tile[LANE] = values[LANE];
    barrier_for_lds();
    values[LANE] = tile[last - LANE] + 7;
}

#if VERSION >= 5
kernel void lds_size(global uint *out, local uint *tile) { *out = HIDDEN(uint, 120); }
#endif
