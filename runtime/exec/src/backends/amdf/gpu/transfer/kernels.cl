// Copies and fills, as kernels, so that they share a queue and its ordering with dispatches.
// The code objects beside this file are built from it; a test rebuilds them and compares.
// Each work-item moves one element. `last` is the index of the final one.

#define KERNEL kernel __attribute__((reqd_work_group_size(256, 1, 1))) void

static uint item(void) {
    return __builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x();
}

KERNEL copy1(global uchar *to, global const uchar *from, uint last) {
    if (item() <= last) to[item()] = from[item()];
}

KERNEL copy4(global uint *to, global const uint *from, uint last) {
    if (item() <= last) to[item()] = from[item()];
}

KERNEL copy16(global uint4 *to, global const uint4 *from, uint last) {
    if (item() <= last) to[item()] = from[item()];
}

// `pattern` holds the first four bytes, which repeat.
KERNEL fill1(global uchar *to, ulong pattern, uint last) {
    if (item() <= last) to[item()] = (uint)pattern >> (item() % 4 * 8);
}

KERNEL fill16(global uint4 *to, ulong pattern, uint last) {
    if (item() <= last) to[item()] = (uint4)((uint)pattern);
}

// Does nothing. Firmware stamps the time on its completion signal.
KERNEL mark(void) {}
