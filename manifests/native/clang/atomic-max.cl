// Copies `x` by way of a float atomic max, which some GPUs ignore in coherent memory. The code
// objects beside this file are built from it; a test rebuilds them and compares.

kernel __attribute__((reqd_work_group_size(64, 1, 1)))
void atomic_max(global const float *x, global volatile float *out, uint n) {
    uint i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
    if (i >= n) return;
    out[i] = -INFINITY;
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
#ifdef __GFX12__
    __asm__ volatile("global_atomic_max_num_f32 %0, %1, off" : : "v"(out + i), "v"(x[i]) : "memory");
#else
    __asm__ volatile("global_atomic_max_f32 %0, %1, off" : : "v"(out + i), "v"(x[i]) : "memory");
#endif
}
