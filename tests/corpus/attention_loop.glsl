// Flash-attention prefill on matrix units. attention.comp says what it computes.
//
// A softmax is the same whatever is subtracted from its scores, so a row keeps an earlier maximum
// until a score exceeds that by more than SLACK. Most steps then neither reduce a row nor rescale
// the results. A row's total is a product with a matrix of ones.
//
// The includer includes attention_tiles.glsl, and defines how values move between matrices:
//   PerRow, ONES         a matrix with one value along each row, and the ones that sum into it
//   widen, row_maxima    from PerRow to Sums, and back
//   mask                 zero where a query sees a key, and MASKED elsewhere
//   PUT_WEIGHTS, GET_WEIGHTS   from Sums, across a barrier, to the left side of a product

// Scores are in powers of two, so a weight is at most 2^SLACK, well within fp16.
const float SCALE = 1.4426950408889634 / sqrt(float(DIM)), SLACK = 8.0;
const uint LINES = THREADS / CHUNKS, LOADS = (BC + LINES - 1) / LINES;

MatrixA load_queries(uint from, uint row) {
    MatrixA tile;
    if (row + TM <= tokens) {
        coopMatLoad(tile, q, from + row * Q_PITCH, Q_PITCH, BY_ROWS);
        return tile;
    }
    subgroup_sync();
    EACH_BY_LANE(i, TM * TK / 8) scratch[own + i] = q[from + min(row + i / (TK / 8), tokens - 1) * Q_PITCH + i % (TK / 8)];
    subgroup_sync();
    coopMatLoad(tile, scratch, own, TK / 8, BY_ROWS);
    return tile;
}

void store_results(Halves tile, uint to, uint row) {
    if (row + TM <= tokens) {
        coopMatStore(tile, o, to + row * Q_PITCH, Q_PITCH, BY_ROWS);
        return;
    }
    subgroup_sync();
    coopMatStore(tile, scratch, own, TN / 8, BY_ROWS);
    subgroup_sync();
    EACH_BY_LANE(i, TM * TN / 8) {
        uint query = row + i / (TN / 8);
        if (query < tokens) o[to + query * Q_PITCH + i % (TN / 8)] = scratch[own + i];
    }
}

// Keys and values take turns to pass through registers, while the others are multiplied. A row
// past the end repeats the last one, and is masked.
#define FETCH(from, first) EACH(i, LOADS) coming[i] = from[kv_start + min((first) + line + i * LINES, tokens - 1) * KV_PITCH]
#define STASH(to) EACH(i, LOADS) if (BC % LINES == 0 || line + i * LINES < BC) to[(line + i * LINES) * PITCH + chunk] = coming[i]

void main() {
    uint thread = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID, line = thread / CHUNKS, chunk = thread % CHUNKS;
    // The last queries of every head go first, because with a causal mask they take longest.
    uint head = gl_WorkGroupID.x, top = (gl_NumWorkGroups.y - 1 - gl_WorkGroupID.y) * BR;
    uint row = top + gl_SubgroupID * OWN_ROWS, sequence = gl_WorkGroupID.z * tokens;
    uint q_start = sequence * Q_PITCH + head * CHUNKS;
    uint kv_start = sequence * KV_PITCH + head / (HEADS / KV_HEADS) * CHUNKS + chunk;
    own = gl_SubgroupID * SCRATCH;

    uvec4 coming[LOADS];
    FETCH(k, 0);
#if HELD < DIM
    for (uint i = thread; i < BR * PARKED; i += THREADS) {
        uint from = q_start + min(top + i / PARKED, tokens - 1) * Q_PITCH + HELD / 8;
        parked[i / PARKED * PARKED_PITCH + i % PARKED] = q[from + i % PARKED];
    }
#endif
    MatrixA queries[ROW_TILES][HELD / TK];
    Sums results[ROW_TILES][DIM / TN];
    PerRow maxima[ROW_TILES], totals[ROW_TILES];
    EACH(i, ROW_TILES) {
        EACH(d, HELD / TK) queries[i][d] = load_queries(q_start + d * TK / 8, row + i * TM);
        EACH(d, DIM / TN) results[i][d] = Sums(0.0);
        maxima[i] = PerRow(NO_MAXIMUM);
        totals[i] = PerRow(0.0);
    }
    STASH(keys);

    // Only the last steps need a mask. They have a loop of their own, since the registers that a
    // mask takes would otherwise be spilled at every step.
    uint start = 0, ends[2] = uint[]((last_key(top) + 1) / BC * BC, last_key(top + BR - 1) + 1);
    EACH(masked, 2) [[dont_unroll]] for (; start < ends[masked]; start += BC) {
        barrier();
        FETCH(v, start);

        Sums scores[ROW_TILES][BC / TN];
        EACH(i, ROW_TILES) EACH(j, BC / TN) {
            scores[i][j] = Sums(0.0);
            if (masked == 1) scores[i][j] = mask(row + i * TM, start + j * TN);
        }
        EACH(d, DIM / TK) {
            MatrixA part[ROW_TILES];
            EACH(i, ROW_TILES) {
                if (d < HELD / TK) part[i] = queries[i][d];
                else coopMatLoad(part[i], parked, (row - top + i * TM) * PARKED_PITCH + (d * TK - HELD) / 8, PARKED_PITCH, BY_ROWS);
            }
            EACH(j, BC / TN) {
                MatrixB tile;
                coopMatLoad(tile, keys, j * TN * PITCH + d * TK / 8, PITCH, BY_COLUMNS);
                EACH(i, ROW_TILES) scores[i][j] = coopMatMulAdd(part[i], tile, scores[i][j]);
            }
        }

        Sums peaks[ROW_TILES];
        float excess = 0.0;
        EACH(i, ROW_TILES) {
            Sums kept = widen(maxima[i]);
            EACH(e, kept.length()) {
                float peak = scores[i][0][e];
                EACH(j, BC / TN) peak = max(peak, scores[i][j][e]);
                peaks[i][e] = peak;
                excess = max(excess, peak * SCALE - kept[e]);
            }
        }
        if (subgroupAny(excess > SLACK)) {
            EACH(i, ROW_TILES) {
                PerRow highest = row_maxima(peaks[i]), rescale;
                EACH(e, highest.length()) {
                    float raised = max(maxima[i][e], highest[e] * SCALE);
                    rescale[e] = exp2(maxima[i][e] - raised);
                    maxima[i][e] = raised;
                }
                totals[i] *= rescale;
                EACH(d, DIM / TN) results[i][d] *= widen(rescale);
            }
        }
        EACH(i, ROW_TILES) {
            Sums kept = widen(maxima[i]);
            EACH(j, BC / TN) {
                EACH(e, kept.length()) scores[i][j][e] = exp2(scores[i][j][e] * SCALE - kept[e]);
                PUT_WEIGHTS(scores, i, j);
            }
        }

        STASH(values);
        barrier();
        FETCH(k, start + BC);

        EACH(j, BC / TK) {
            MatrixA weights[ROW_TILES];
            EACH(i, ROW_TILES) {
                GET_WEIGHTS(weights[i], scores, i, j);
                totals[i] = coopMatMulAdd(weights[i], ONES, totals[i]);
            }
            EACH(d, DIM / TN) {
                MatrixB tile;
                coopMatLoad(tile, values, j * TK * PITCH + d * TN / 8, PITCH, BY_ROWS);
                EACH(i, ROW_TILES) results[i][d] = coopMatMulAdd(weights[i], tile, results[i][d]);
            }
        }
        STASH(keys);
    }

    EACH(i, ROW_TILES) {
        Sums factors = widen(PerRow(1.0) / totals[i]);
        EACH(d, DIM / TN) store_results(Halves(results[i][d] * factors), q_start + d * TN / 8, row + i * TM);
    }
}
