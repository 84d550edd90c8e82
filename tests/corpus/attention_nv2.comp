#version 460
// Flash-attention prefill on VK_NV_cooperative_matrix2.
//
// With its reductions, conversions and per-element operations, masks, maxima and weights stay in
// registers. Subgroups still hold the matrices: that was faster than letting the workgroup.
#extension GL_NV_cooperative_matrix2 : require
#define SCRATCH (TM * TK / 8)
#include "attention_tiles.glsl"

#if TN != TK
#error TN and TK must be equal
#endif

// The narrowest matrix takes the fewest registers.
#define PerRow coopmat<float, gl_ScopeSubgroup, TM, 8, gl_MatrixUseAccumulator>
#define ONES coopmat<float16_t, gl_ScopeSubgroup, TK, 8, gl_MatrixUseB>(1.0)
#define PUT_WEIGHTS(scores, i, j)
#define GET_WEIGHTS(tile, scores, i, j) tile = MatrixA(scores[i][j])

float larger(const in float a, const in float b) { return max(a, b); }
float either(const in float a, const in float b) { return a; }
float mask_element(const in uint row, const in uint column, const in float zero, const in int last) {
    return int(CAUSAL != 0 ? column - row : column) > last ? MASKED : zero;
}

Sums mask(uint query, uint key) {
    Sums tile;
    coopMatPerElementNV(tile, Sums(0.0), mask_element, int(last_key(query) - key));
    return tile;
}

Sums widen(PerRow per_row) {
    Sums tile;
    coopMatReduceNV(tile, per_row, gl_CooperativeMatrixReduceRowNV, either);
    return tile;
}

PerRow row_maxima(Sums tile) {
    PerRow per_row;
    coopMatReduceNV(per_row, tile, gl_CooperativeMatrixReduceRowNV, larger);
    return per_row;
}

#include "attention_loop.glsl"
