#version 460
// The sum of each row of N values, with one workgroup for each row.

#if N > 1048576
#error N must be at most 1048576
#endif

const uint THREADS = 128;

layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Sums { float sums[]; };

shared float partial[THREADS];

void main() {
    uint row = gl_WorkGroupID.x, thread = gl_LocalInvocationIndex;
    float total = 0.0;
    for (uint i = thread; i < N; i += THREADS) total += x[row * N + i];
    partial[thread] = total;
    for (uint width = THREADS / 2; width > 0; width /= 2) {
        barrier();
        if (thread < width) partial[thread] += partial[thread + width];
    }
    if (thread == 0) sums[row] = partial[0];
}
