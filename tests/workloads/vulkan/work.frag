#version 450
layout(location = 0) out vec4 colour;
layout(push_constant) uniform Amount { uint steps; };

void main() {
    uint x = uint(gl_FragCoord.x + gl_FragCoord.y);
    for (uint i = 0; i < steps; i++)
        x = (x ^ (x >> 7)) * 1664525u + 1013904223u;
    colour = unpackUnorm4x8(x);
}
