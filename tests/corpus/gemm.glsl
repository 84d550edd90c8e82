// c[M][N] = a[M][K] * transpose(bt[N][K]), reading four values along K at a time.
// A workgroup makes a 32 x 32 tile of c, and a thread 4 x 4 of that.
//
// The includer defines STORED4 (four inputs in a buffer), WIDE4 (what they are summed as),
// OUTPUT, and DOT(WIDE4, WIDE4).

#if K % 4 != 0
#error K must be a multiple of 4
#endif

const uint SIDE = 8, EACH = 4, TILE = SIDE * EACH, QUADS = K / 4;

layout(local_size_x = SIDE, local_size_y = SIDE) in;
layout(binding = 0) readonly buffer A { STORED4 a[]; };
layout(binding = 1) readonly buffer Bt { STORED4 bt[]; };
layout(binding = 2) writeonly buffer C { OUTPUT c[]; };
#ifndef M
layout(push_constant) uniform Sizes { uint m; };
#define M m
#endif

shared WIDE4 a_tile[SIDE][TILE], b_tile[SIDE][TILE];

void main() {
    uint x = gl_LocalInvocationID.x, y = gl_LocalInvocationID.y;
    uint left = gl_WorkGroupID.x * TILE, top = gl_WorkGroupID.y * TILE;
    WIDE4 totals[EACH] = WIDE4[](WIDE4(0), WIDE4(0), WIDE4(0), WIDE4(0));
    for (uint start = 0; start < QUADS; start += SIDE) {
        uint quad = start + x;
        for (uint line = y; line < TILE; line += SIDE) {
            a_tile[x][line] = quad < QUADS && top + line < M ? WIDE4(a[(top + line) * QUADS + quad]) : WIDE4(0);
            b_tile[x][line] = quad < QUADS && left + line < N ? WIDE4(bt[(left + line) * QUADS + quad]) : WIDE4(0);
        }
        barrier();
        for (uint i = 0; i < SIDE; i++) {
            WIDE4 b0 = b_tile[i][x], b1 = b_tile[i][x + SIDE];
            WIDE4 b2 = b_tile[i][x + 2 * SIDE], b3 = b_tile[i][x + 3 * SIDE];
            for (uint row = 0; row < EACH; row++) {
                WIDE4 from_a = a_tile[i][y + row * SIDE];
                totals[row] += WIDE4(DOT(from_a, b0), DOT(from_a, b1), DOT(from_a, b2), DOT(from_a, b3));
            }
        }
        barrier();
    }
    for (uint i = 0; i < EACH; i++) {
        for (uint j = 0; j < EACH; j++) {
            uint row = top + y + i * SIDE, column = left + x + j * SIDE;
            if (row < M && column < N) c[row * N + column] = OUTPUT(totals[i][j]);
        }
    }
}
