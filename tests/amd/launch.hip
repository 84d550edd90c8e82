// A HIP kernel, with the builtins that HIP's headers would give it as threadIdx and blockDim.

extern __attribute__((shared)) unsigned tile[];

static __attribute__((device)) void sync_threads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// Reverses each block's values.
extern "C" __attribute__((global)) void rev(unsigned *values) {
    unsigned thread = __builtin_amdgcn_workitem_id_x(), size = __builtin_amdgcn_workgroup_size_x();
    unsigned at = __builtin_amdgcn_workgroup_id_x() * size + thread;
    tile[thread] = values[at];
    sync_threads();
    values[at] = tile[size - 1 - thread];
}
