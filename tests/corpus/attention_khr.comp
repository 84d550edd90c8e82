#version 460
// Flash-attention prefill on VK_KHR_cooperative_matrix.
//
// The extension cannot turn sums into the left side of a product, so the weights pass through shared
// memory. Nor does it say which thread holds which element, so the kernel finds that out first.
#extension GL_KHR_shader_subgroup_arithmetic : require
#define SCRATCH (OWN_ROWS * WEIGHT_PITCH)
#include "attention_tiles.glsl"

#define PerRow Sums
#define ONES MatrixB(1.0)
#define widen(per_row) (per_row)
#define PUT_WEIGHTS(scores, i, j) \
    coopMatStore(Halves(scores[i][j]), scratch, own + i * TM * WEIGHT_PITCH + j * TN / 8, WEIGHT_PITCH, BY_ROWS)
#define GET_WEIGHTS(tile, scores, i, j) \
    coopMatLoad(tile, scratch, own + i * TM * WEIGHT_PITCH + j * TK / 8, WEIGHT_PITCH, BY_ROWS)

// A matrix whose elements count along its rows from 0, which shows each thread where its own lie.
Halves find_places() {
    uint at = gl_SubgroupID * SCRATCH;
    EACH_BY_LANE(i, TM * TN / 8) {
        vec2 pair = vec2(8 * i) + vec2(0, 1);
        scratch[at + i] = uvec4(packHalf2x16(pair), packHalf2x16(pair + 2), packHalf2x16(pair + 4), packHalf2x16(pair + 6));
    }
    subgroup_sync();
    Halves places;
    coopMatLoad(places, scratch, at, TN / 8, BY_ROWS);
    subgroup_sync();
    return places;
}
Halves places = find_places();

// In these two, every thread takes the same path. A loop that only some threads enter, even in a
// branch that is seldom taken, made the whole kernel four times slower on NVIDIA's driver.
Sums mask(uint query, uint key) {
    Sums tile = Sums(places);
    EACH(e, tile.length()) tile[e] = key + uint(tile[e]) % TN > last_key(query + uint(tile[e]) / TN) ? MASKED : 0.0;
    return tile;
}

PerRow row_maxima(Sums tile) {
    Sums at = Sums(places);
    [[dont_unroll]] for (uint row = 0; row < TM; row++) {
        float highest = MASKED;
        EACH(e, tile.length()) highest = max(highest, uint(at[e]) / TN == row ? tile[e] : MASKED);
        highest = subgroupMax(highest);
        EACH(e, tile.length()) tile[e] = uint(at[e]) / TN == row ? highest : tile[e];
    }
    return tile;
}

#include "attention_loop.glsl"
