KERNEL(64)(index count, global f32 *values) {
    uint at = GROUP_X * 64 + ITEM;
    if (at < (uint)count) values[at] *= factor;
}
