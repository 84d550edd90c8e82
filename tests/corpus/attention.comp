#version 460
// Flash-attention prefill: softmax(q * transpose(k) / sqrt(DIM)) * v for each head, in one pass
// over the keys with an online softmax. q and o are [batch][TOKENS][HEADS][DIM]; k and v have
// KV_HEADS heads, each shared by a run of query heads. TOKENS is an argument unless it is defined.
//
// A workgroup takes 16 queries of one head. Eight threads share a query, and split its channels.
#extension GL_EXT_shader_16bit_storage : require

#if DIM % 32 != 0 || HEADS % KV_HEADS != 0
#error DIM must be a multiple of 32, and HEADS a multiple of KV_HEADS
#endif

const uint TILE = 16, LANES = 8, QUADS = DIM / 4, OWN = QUADS / LANES;
// Finite, so that the difference of two is never NaN.
const float MASKED = -1e30;

layout(local_size_x = LANES, local_size_y = TILE) in;
layout(binding = 0) readonly buffer Q { f16vec4 q[]; };
layout(binding = 1) readonly buffer Keys { f16vec4 k[]; };
layout(binding = 2) readonly buffer V { f16vec4 v[]; };
layout(binding = 3) writeonly buffer O { f16vec4 o[]; };
#ifndef TOKENS
layout(push_constant) uniform Sizes { uint tokens; };
#define TOKENS tokens
#endif

shared vec4 q_tile[TILE][QUADS], k_tile[TILE][QUADS], v_tile[TILE][QUADS];
shared float scores[TILE][TILE];

void main() {
    uint lane = gl_LocalInvocationID.x, row = gl_LocalInvocationID.y;
    uint head = gl_WorkGroupID.y, kv_head = head / (HEADS / KV_HEADS);
    uint query = gl_WorkGroupID.x * TILE + row;
    uint sequence = gl_WorkGroupID.z * TOKENS, at = ((sequence + query) * HEADS + head) * QUADS;

    vec4 result[OWN];
    for (uint i = 0; i < OWN; i++) {
        uint quad = lane + i * LANES;
        q_tile[row][quad] = query < TOKENS ? vec4(q[at + quad]) * inversesqrt(float(DIM)) : vec4(0);
        result[i] = vec4(0);
    }
    float highest = MASKED, total = 0.0;

    uint end = CAUSAL != 0 ? (gl_WorkGroupID.x + 1) * TILE : TOKENS;
    for (uint start = 0; start < end; start += TILE) {
        uint from = ((sequence + start + row) * KV_HEADS + kv_head) * QUADS;
        for (uint quad = lane; quad < QUADS; quad += LANES) {
            k_tile[row][quad] = start + row < TOKENS ? vec4(k[from + quad]) : vec4(0);
            v_tile[row][quad] = start + row < TOKENS ? vec4(v[from + quad]) : vec4(0);
        }
        barrier();

        for (uint key = lane; key < TILE; key += LANES) {
            float score = 0.0;
            for (uint quad = 0; quad < QUADS; quad++) score += dot(q_tile[row][quad], k_tile[key][quad]);
            bool seen = start + key < TOKENS && (CAUSAL == 0 || start + key <= query);
            scores[row][key] = seen ? score : MASKED;
        }
        barrier();

        float before = highest;
        for (uint key = 0; key < TILE; key++) highest = max(highest, scores[row][key]);
        float rescale = exp(before - highest);
        total *= rescale;
        for (uint i = 0; i < OWN; i++) result[i] *= rescale;
        for (uint key = 0; key < TILE; key++) {
            float weight = exp(scores[row][key] - highest);
            total += weight;
            for (uint i = 0; i < OWN; i++) result[i] += weight * v_tile[key][lane + i * LANES];
        }
        barrier();
    }

    if (query < TOKENS) {
        for (uint i = 0; i < OWN; i++) o[at + lane + i * LANES] = f16vec4(result[i] / total);
    }
}
