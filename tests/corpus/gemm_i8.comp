#version 460
// A matrix product of int8 values, summed exactly in int32.
#extension GL_EXT_shader_8bit_storage : require

#define STORED4 i8vec4
#define WIDE4 ivec4
#define OUTPUT int
#define DOT(p, q) (p.x * q.x + p.y * q.y + p.z * q.z + p.w * q.w)

#include "gemm.glsl"
