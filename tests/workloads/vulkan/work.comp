#version 450
// Arithmetic whose amount the caller chooses, with a result that it can check.
layout(local_size_x = 64) in;
layout(binding = 0) buffer Data { uint values[]; };
layout(push_constant) uniform Amount { uint steps; };

void main() {
    uint x = values[gl_GlobalInvocationID.x];
    for (uint i = 0; i < steps; i++)
        x = (x ^ (x >> 7)) * 1664525u + 1013904223u;
    values[gl_GlobalInvocationID.x] = x;
}
