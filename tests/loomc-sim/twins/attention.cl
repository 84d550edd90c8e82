// Attention with four query heads of 128 channels for each key head, for ROWS queries at a time.
// With 32 rows, v is stored transposed. Each thread takes one query, one head and 64 channels.
KERNEL(ROWS * 8)(index count, global f16 *q, global f16 *k, global f16 *v, global f16 *out) {
    uint row = GROUP_X * ROWS + ITEM / 8, head = GROUP_Y * 4 + ITEM / 2 % 4, first = ITEM % 2 * 64;
    if (row >= (uint)count) return;
    float total = 0, sums[64] = {0};
    LOOP (uint key = 0; key < tokens; key++) {
        float score = 0;
        LOOP (uint i = 0; i < 128; i += 8)
            score = dot8(score, widen8(q + row * q_stride + head * 128 + i), widen8(k + key * kv_stride + GROUP_Y * 128 + i));
        float weight = __builtin_amdgcn_exp2f(score * (float)(scale * 1.4426950408889634));
        total += weight;
        _Pragma("unroll") for (uint i = 0; i < 64; i++) {
            uint channel = GROUP_Y * 128 + first + i;
            uint at = ROWS == 32 ? channel * token_capacity + key : key * kv_stride + channel;
            OPAQUE(at);
            sums[i] += weight * widen(v[at]);
        }
    }
    _Pragma("unroll") for (uint i = 0; i < 64; i++) {
        uint at = row * out_stride + head * 128 + first + i;
        OPAQUE(at);
        out[at] = narrow(sums[i] * __builtin_amdgcn_rcpf(total));
    }
}
