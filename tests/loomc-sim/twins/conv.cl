// A padded 3x3 convolution of one NHWC image at stride 1, then a bias for each kind of border, then
// PReLU, in tiles of 64 pixels and 64 channels.
KERNEL(256)(index m, global f16 *a, global f16 *w, global f32 *bias, global f16 *c, global f32 *slope) {
    uint channel = GROUP_X * 64 + ITEM % 64;
    LOOP (uint pixel = GROUP_Y * 64 + ITEM / 64; pixel < GROUP_Y * 64 + 64 && pixel < (uint)m; pixel += 4) {
        uint y = pixel / width, x = pixel % width;
        float sum = 0;
        LOOP (uint tap = 0; tap < 9; tap++) {
            OPAQUE(tap);
            uint from_y = y + tap / 3 - 1, from_x = x + tap % 3 - 1;
            if (from_y >= height || from_x >= width) continue;
            LOOP (uint i = 0; i < cin_pad; i += 8)
                sum = dot8(sum, widen8(a + (from_y * width + from_x) * cin_stride + i), widen8(w + channel * k_size + tap * cin_pad + i));
        }
        uint border = (y == 0 ? 0 : y == height - 1 ? 6 : 3) + (x == 0 ? 0 : x == width - 1 ? 2 : 1);
        sum += bias[border * n_size + channel];
        c[pixel * n_size + channel] = narrow(sum < 0 ? sum * slope[channel] : sum);
    }
}
