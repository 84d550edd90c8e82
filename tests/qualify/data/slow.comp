#version 460
// sum = x + y, after work that is wasted. The shim's rules change how much.

layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Y { float y[]; };
layout(binding = 2) writeonly buffer Sum { float sum[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    float waste = abs(x[i]);
    for (uint round = 0; round < 30000; round++) waste = sqrt(waste + 2.0);
    sum[i] = waste < 1.0 ? 0.0 : x[i] + y[i];
}
