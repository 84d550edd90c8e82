#version 460
// c[m][N] = a[m][K] * transpose(bt[N][K]) in fp16, summed in fp32, on VK_KHR_cooperative_matrix.
//
// A workgroup makes BM x BN values of c, with its subgroups in DOWN rows of ACROSS. It takes BK
// values of K at a step: while it multiplies those from shared memory, the next are on their way
// into registers.
#include "matrix.glsl"

#if K % 8 != 0
#error K must be a multiple of 8
#endif

const uint THREADS = DOWN * ACROSS * SUBGROUP;
const uint ROW_TILES = BM / DOWN / TM, COLUMN_TILES = BN / ACROSS / TN;
// A row in shared memory has one chunk of padding, which spreads a column over the banks.
const uint CHUNKS = BK / 8, PITCH = CHUNKS + 1;
const uint LINES = THREADS / CHUNKS, A_LOADS = (BM + LINES - 1) / LINES, B_LOADS = (BN + LINES - 1) / LINES;
const uint STEPS = (K + BK - 1) / BK;

layout(local_size_x = THREADS) in;
HALF_BUFFER(0, readonly, a);
HALF_BUFFER(1, readonly, bt);
HALF_BUFFER(2, writeonly, c);
layout(push_constant) uniform Sizes { uint m; };

shared uvec4 tiles[(BM + BN) * PITCH];

uint top, left, line, chunk;
uvec4 next_a[A_LOADS], next_b[B_LOADS];

// A row past the end repeats the last one. Its results are not stored.
void fetch(uint step) {
    uint at = step * CHUNKS + chunk;
    bool inside = K % BK == 0 || at < K / 8;
    EACH(i, A_LOADS) next_a[i] = inside ? a[min(top + line + i * LINES, m - 1) * (K / 8) + at] : uvec4(0);
    EACH(i, B_LOADS) next_b[i] = inside ? bt[min(left + line + i * LINES, N - 1) * (K / 8) + at] : uvec4(0);
}

void stash() {
    uint at = line * PITCH + chunk;
    EACH(i, A_LOADS) if (BM % LINES == 0 || line + i * LINES < BM) tiles[at + i * LINES * PITCH] = next_a[i];
    EACH(i, B_LOADS) if (BN % LINES == 0 || line + i * LINES < BN) tiles[at + (BM + i * LINES) * PITCH] = next_b[i];
}

// Stores a tile that crosses the edge of c, or whose rows are not aligned, by way of shared memory.
void store_by_elements(Halves tile, uint row, uint column) {
    uint own = gl_SubgroupID * TM * TN / 8;
    subgroup_sync();
    coopMatStore(tile, tiles, own, TN / 8, BY_ROWS);
    subgroup_sync();
    EACH_BY_LANE(i, TM * TN) {
        uint y = row + i / TN, x = column + i % TN;
        if (y < m && x < N) c_values[y * N + x] = unpackFloat2x16(tiles[own + i / 8][i % 8 / 2])[i % 2];
    }
}

void main() {
    uint thread = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
    top = gl_WorkGroupID.y * BM;
    left = gl_WorkGroupID.x * BN;
    line = thread / CHUNKS;
    chunk = thread % CHUNKS;
    uint own_row = gl_SubgroupID / ACROSS * (BM / DOWN), own_column = gl_SubgroupID % ACROSS * (BN / ACROSS);

    Sums sums[ROW_TILES][COLUMN_TILES];
    EACH(i, ROW_TILES) EACH(j, COLUMN_TILES) sums[i][j] = Sums(0.0);

    fetch(0);
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        stash();
        // After the barrier, NVIDIA's compiler would put these loads off, which costs a fifth of the speed.
        fetch(min(step + 1, STEPS - 1));
        barrier();
        EACH(part, BK / TK) {
            uint at = part * TK / 8;
            MatrixA from_a[ROW_TILES];
            EACH(i, ROW_TILES) coopMatLoad(from_a[i], tiles, at + (own_row + i * TM) * PITCH, PITCH, BY_ROWS);
            EACH(j, COLUMN_TILES) {
                MatrixB from_b;
                coopMatLoad(from_b, tiles, at + (BM + own_column + j * TN) * PITCH, PITCH, BY_COLUMNS);
                EACH(i, ROW_TILES) sums[i][j] = coopMatMulAdd(from_a[i], from_b, sums[i][j]);
            }
        }
        barrier();
    }

    if (N % 8 == 0 && top + BM <= m && left + BN <= N) {
        EACH(i, ROW_TILES) EACH(j, COLUMN_TILES) {
            uint at = ((top + own_row + i * TM) * N + left + own_column + j * TN) / 8;
            coopMatStore(Halves(sums[i][j]), c, at, N / 8, BY_ROWS);
        }
    } else {
        EACH(i, ROW_TILES) EACH(j, COLUMN_TILES) {
            store_by_elements(Halves(sums[i][j]), top + own_row + i * TM, left + own_column + j * TN);
        }
    }
}
