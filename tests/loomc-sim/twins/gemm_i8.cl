// c = a w', scaled by column and by row and rounded through bf16, in tiles of 256 rows and 128 columns.
KERNEL(256)(index m, global i8 *a, global i8 *w, global f32 *scale, global f32 *a_scale, global f16 *c) {
    uint row = GROUP_Y * 256 + ITEM;
    if (row >= (uint)m) return;
    LOOP (uint column = GROUP_X * 128; column < GROUP_X * 128 + 128; column++) {
        int sum = 0;
        LOOP (uint k = 0; k < k_size; k += 16) {
            int4 left = *(global int4 *)(a + row * k_stride + k);
            int4 right = *(global int4 *)(w + column * k_stride + k);
            for (int i = 0; i < 4; i++)
                sum = __builtin_amdgcn_sudot4(true, left[i], true, right[i], sum, false);
        }
        uint bits = as_uint(sum * scale[column] * a_scale[row]);
        c[row * n_size + column] = narrow(as_float(bits + 0x7fff + (bits >> 16 & 1) & 0xffff0000));
    }
}
