#version 460
// Looks up each token's word into `change`, and its position and type into `state`.
layout(local_size_x = WIDTH / 4) in;
layout(binding = 0) readonly buffer Ids { uint ids[]; };
layout(binding = 1) readonly buffer Words { vec4 words[]; };
layout(binding = 2) readonly buffer Positions { vec4 positions[]; };
layout(binding = 3) readonly buffer Types { vec4 types[]; };
layout(binding = 4) writeonly buffer Change { vec4 change[]; };
layout(binding = 5) writeonly buffer State { vec4 state[]; };
layout(push_constant) uniform Sizes { uint tokens; };

void main() {
    uint token = gl_WorkGroupID.y, quad = gl_LocalInvocationIndex, at = token * (WIDTH / 4) + quad;
    if (token >= tokens) return;
    change[at] = words[ids[token] * (WIDTH / 4) + quad];
    state[at] = positions[at] + types[quad];
}
