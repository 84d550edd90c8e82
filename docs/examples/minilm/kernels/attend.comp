#version 460
// Attention for one head of one token. A row of `qkv` holds a token's queries, keys and values.
const uint DIM = WIDTH / HEADS, ROW = 3 * WIDTH;

layout(local_size_x = DIM) in;
layout(binding = 0) readonly buffer Qkv { float qkv[]; };
layout(binding = 1) writeonly buffer Heads { float heads[]; };
layout(push_constant) uniform Sizes { uint tokens; };

shared float scores[MAX_TOKENS];

void main() {
    uint thread = gl_LocalInvocationIndex, head = gl_WorkGroupID.x * DIM, token = gl_WorkGroupID.y;
    for (uint key = thread; key < tokens; key += DIM) {
        float score = 0.0;
        for (uint i = 0; i < DIM; i++) score += qkv[token * ROW + head + i] * qkv[key * ROW + WIDTH + head + i];
        scores[key] = score * inversesqrt(float(DIM));
    }
    barrier();
    float highest = scores[0], sum = 0.0, result = 0.0;
    for (uint key = 1; key < tokens; key++) highest = max(highest, scores[key]);
    for (uint key = 0; key < tokens; key++) {
        float weight = exp(scores[key] - highest);
        sum += weight;
        result += weight * qkv[key * ROW + 2 * WIDTH + head + thread];
    }
    heads[token * WIDTH + head + thread] = result / sum;
}
