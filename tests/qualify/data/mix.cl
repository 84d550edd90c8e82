// Instructions of every class and length: matrix, LDS, barriers, atomics, literals, DPP and spills.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void mix(global float *values, global half16 *halves, global float8 *sums, global int *count, uint n) {
    local float tile[256];
    uint i = __builtin_amdgcn_workitem_id_x();
    float own[300];
#pragma unroll
    for (uint at = 0; at < 300; at++) own[at] = ((volatile global float *)values)[at * n + i] * (1.37f + at) + 0.3f;
    tile[i] = values[i * 70001 + n * 123457];
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
#pragma unroll
    for (uint at = 0; at < 300; at++) ((volatile global float *)values)[at + i] = own[at] * tile[(i + at) % 256] + 7.7f;
    int moved = __builtin_amdgcn_mov_dpp(count[i], 0x111, 15, 15, true);
    __atomic_fetch_add(count, moved + (halves[i].s3 * 3.1h > 2.2h), __ATOMIC_SEQ_CST);
#ifdef __GFX11__
    sums[i] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(halves[i], halves[i + 1], sums[i]);
#elif defined(__GFX12__)
    sums[i] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(halves[i].lo, halves[i].hi, sums[i]);
#else
    sums[i].lo = __builtin_amdgcn_mfma_f32_16x16x16f16(halves[i].s0123, halves[i].s4567, sums[i].lo, 0, 0, 0);
#endif
}
