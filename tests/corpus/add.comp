#version 460
// sum = x + y, for the first n elements.

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Y { float y[]; };
layout(binding = 2) writeonly buffer Sum { float sum[]; };
layout(push_constant) uniform Arguments { uint n; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) sum[i] = x[i] + y[i];
}
