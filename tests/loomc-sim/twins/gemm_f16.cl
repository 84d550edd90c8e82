// c = a w' + bias, in tiles of 128 rows and 256 columns.
KERNEL(256)(index m, global f16 *a, global f16 *w, global f16 *c, global f32 *bias) {
    uint column = GROUP_X * 256 + ITEM;
    LOOP (uint row = GROUP_Y * 128; row < GROUP_Y * 128 + 128 && row < (uint)m; row++) {
        float sum = 0;
        LOOP (uint k = 0; k < k_size; k += 8)
            sum = dot8(sum, widen8(a + row * k_stride + k), widen8(w + column * k_stride + k));
        c[row * n_size + column] = narrow(sum + bias[column]);
    }
}
