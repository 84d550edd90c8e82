#version 460
// y = x * transpose(weight) + bias, then GELU if that is set.
//
// A sentence has too few rows to fill a GPU, so LANES threads share each sum. A workgroup makes TILE
// outputs of TILE tokens.
const uint LANES = 16, QUADS = INPUTS / 4;

layout(local_size_x = LANES, local_size_y = TILE) in;
layout(binding = 0) readonly buffer X { vec4 x[]; };
layout(binding = 1) readonly buffer Weight { vec4 weight[]; };
layout(binding = 2) readonly buffer Bias { float bias[]; };
layout(binding = 3) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Sizes { uint tokens; };

shared float parts[TILE][TILE][LANES + 1];

// With formula 7.1.26 of Abramowitz and Stegun for the error function.
float gelu(float value) {
    float z = abs(value) * 0.70710678, t = 1.0 / (1.0 + 0.3275911 * z);
    float series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return 0.5 * (value + abs(value) * (1.0 - series * exp(-z * z)));
}

void main() {
    uint lane = gl_LocalInvocationID.x, own = gl_LocalInvocationID.y;
    uint column = gl_WorkGroupID.x * TILE + own, top = gl_WorkGroupID.y * TILE;
    float sums[TILE];
    for (uint row = 0; row < TILE; row++) sums[row] = 0.0;
    for (uint step = 0; step < QUADS / LANES; step++) {
        uint quad = step * LANES + lane;
        vec4 factors = weight[column * QUADS + quad];
        for (uint row = 0; row < TILE; row++) sums[row] += dot(factors, x[min(top + row, tokens - 1) * QUADS + quad]);
    }
    for (uint row = 0; row < TILE; row++) parts[own][row][lane] = sums[row];
    barrier();
    if (lane < TILE && top + lane < tokens) {
        float sum = bias[column];
        for (uint i = 0; i < LANES; i++) sum += parts[own][lane][i];
        y[(top + lane) * OUTPUTS + column] = GELU != 0 ? gelu(sum) : sum;
    }
}
