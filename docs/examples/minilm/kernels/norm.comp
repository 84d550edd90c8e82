#version 460
// state = LayerNorm(state + change), with a workgroup for each token.
#include "total.glsl"
layout(binding = 0) readonly buffer Change { float change[]; };
layout(binding = 1) readonly buffer Weight { float weight[]; };
layout(binding = 2) readonly buffer Bias { float bias[]; };
layout(binding = 3) buffer State { float state[]; };
layout(push_constant) uniform Sizes { uint tokens; };

const uint OWN = WIDTH / THREADS;

void main() {
    if (gl_WorkGroupID.y >= tokens) return;
    uint first = gl_LocalInvocationIndex * OWN, at = gl_WorkGroupID.y * WIDTH + first;
    float values[OWN], sum = 0.0, squares = 0.0;
    for (uint i = 0; i < OWN; i++) {
        values[i] = state[at + i] + change[at + i];
        sum += values[i];
    }
    float mean = total(sum) / WIDTH;
    for (uint i = 0; i < OWN; i++) squares += (values[i] - mean) * (values[i] - mean);
    float scale = inversesqrt(total(squares) / WIDTH + 1e-12);
    for (uint i = 0; i < OWN; i++) state[at + i] = (values[i] - mean) * scale * weight[first + i] + bias[first + i];
}
