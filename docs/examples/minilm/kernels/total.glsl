// A workgroup of THREADS threads that can add up one value from each.
const uint THREADS = 128;
layout(local_size_x = THREADS) in;

shared float parts[THREADS];

float total(float value) {
    uint thread = gl_LocalInvocationIndex;
    barrier();
    parts[thread] = value;
    barrier();
    vec4 sum = vec4(0.0);
    for (uint i = 0; i < THREADS; i += 4) sum += vec4(parts[i], parts[i + 1], parts[i + 2], parts[i + 3]);
    return sum.x + sum.y + sum.z + sum.w;
}
