#version 460
// The sum of all tokens' states, scaled to length 1.
#include "total.glsl"
layout(binding = 0) readonly buffer State { float state[]; };
layout(binding = 1) writeonly buffer Embedding { float embedding[]; };
layout(push_constant) uniform Sizes { uint tokens; };

const uint OWN = WIDTH / THREADS;

void main() {
    uint first = gl_LocalInvocationIndex * OWN;
    float sums[OWN], squares = 0.0;
    for (uint i = 0; i < OWN; i++) {
        sums[i] = 0.0;
        for (uint token = 0; token < tokens; token++) sums[i] += state[token * WIDTH + first + i];
        squares += sums[i] * sums[i];
    }
    float scale = inversesqrt(total(squares));
    for (uint i = 0; i < OWN; i++) embedding[first + i] = sums[i] * scale;
}
