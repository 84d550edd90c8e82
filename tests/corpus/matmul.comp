#version 460
// c[M][N] = a[M][K] * b[K][N]. A workgroup makes a 16 x 16 tile of c.

#if K > 16384
#error K must be at most 16384
#endif

const uint TILE = 16;

layout(local_size_x = TILE, local_size_y = TILE) in;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };

shared float a_tile[TILE][TILE], b_tile[TILE][TILE];

void main() {
    uint x = gl_LocalInvocationID.x, y = gl_LocalInvocationID.y;
    uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
    float total = 0.0;
    for (uint start = 0; start < K; start += TILE) {
        a_tile[y][x] = row < M && start + x < K ? a[row * K + start + x] : 0.0;
        b_tile[y][x] = column < N && start + y < K ? b[(start + y) * N + column] : 0.0;
        barrier();
        for (uint i = 0; i < TILE; i++) total += a_tile[y][i] * b_tile[i][x];
        barrier();
    }
    if (row < M && column < N) c[row * N + column] = total;
}
