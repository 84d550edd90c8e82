#version 460
// A matrix product of fp16 values, summed in fp32 and rounded once.
#extension GL_EXT_shader_16bit_storage : require

#define STORED4 f16vec4
#define WIDE4 vec4
#define OUTPUT float16_t
#define DOT dot

#include "gemm.glsl"
