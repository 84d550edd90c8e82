// The sizes, buffers and shared memory of the attention kernels that use matrix units.
//
// Each of a workgroup's SUBGROUPS subgroups takes ROW_TILES * TM queries of one head, and together
// they take BC keys and values at a step. The first HELD channels of the queries stay in registers.
// The rest wait in shared memory, because a kernel that spills registers runs at half the speed.
//
// The includer defines SCRATCH: how many chunks of shared memory each subgroup needs for itself.
#extension GL_KHR_shader_subgroup_vote : require
#include "matrix.glsl"

#if (DIM != 64 && DIM != 128) || HEADS % KV_HEADS != 0
#error DIM must be 64 or 128, and HEADS a multiple of KV_HEADS
#endif

const uint THREADS = SUBGROUPS * SUBGROUP, OWN_ROWS = ROW_TILES * TM, BR = SUBGROUPS * OWN_ROWS;
const uint CHUNKS = DIM / 8, PARKED = (DIM - HELD) / 8, Q_PITCH = HEADS * CHUNKS, KV_PITCH = KV_HEADS * CHUNKS;
// A row in shared memory has one chunk of padding, which spreads a column over the banks.
const uint PITCH = CHUNKS + 1, PARKED_PITCH = PARKED + 1, WEIGHT_PITCH = BC / 8 + 1;
// Both are finite, so that no difference is NaN, and a masked score stays below NO_MAXIMUM.
const float MASKED = -1e30, NO_MAXIMUM = -1e20;

layout(local_size_x = THREADS) in;
HALF_BUFFER(0, readonly, q);
HALF_BUFFER(1, readonly, k);
HALF_BUFFER(2, readonly, v);
HALF_BUFFER(3, writeonly, o);
layout(push_constant) uniform Sizes { uint tokens; };

shared uvec4 keys[BC * PITCH], values[BC * PITCH], parked[BR * PARKED_PITCH], scratch[SUBGROUPS * SCRATCH];
// Where this subgroup's part of `scratch` starts.
uint own;

uint last_key(uint query) {
    return CAUSAL != 0 ? min(query, tokens - 1) : tokens - 1;
}
