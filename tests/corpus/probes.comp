#version 460
// One small kernel for each feature of probes.toml, chosen by a constant. With none it needs nothing.

#if defined(FLOAT16)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define BODY x = float(float16_t(x) * float16_t(y));
#elif defined(BFLOAT16)
#extension GL_EXT_bfloat16 : require
#define BODY x = float(bfloat16_t(y));
#elif defined(FLOAT8)
#extension GL_EXT_float_e4m3 : require
#define BODY x = float(floate4m3_t(y));
#elif defined(FLOAT64)
#extension GL_EXT_shader_explicit_arithmetic_types_float64 : require
#define BODY x = float(float64_t(x) * float64_t(y));
#elif defined(INT8)
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define BODY n = uint(uint8_t(n) * uint8_t(n));
#elif defined(INT64)
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#define BODY n = uint(uint64_t(n) * uint64_t(n) >> 32);
#elif defined(STORAGE_16BIT)
#extension GL_EXT_shader_16bit_storage : require
layout(binding = 1) buffer Stored { float16_t stored; };
#define BODY x = float(stored);
#elif defined(STORAGE_8BIT)
#extension GL_EXT_shader_8bit_storage : require
layout(binding = 1) buffer Stored { uint8_t stored; };
#define BODY n = uint(stored);
#elif defined(BUFFER_REFERENCE)
#extension GL_EXT_buffer_reference : require
layout(buffer_reference) buffer Pointer { float value; };
layout(push_constant) uniform Arguments { Pointer pointer; };
#define BODY x = pointer.value;
#elif defined(ATOMIC_FLOAT)
#extension GL_EXT_shader_atomic_float : require
#define BODY atomicAdd(x, y);
#elif defined(INTEGER_DOT_PRODUCT)
#extension GL_EXT_integer_dot_product : require
#define BODY n = dotPacked4x8EXT(n, n);
#elif defined(SUBGROUP_BASIC)
#extension GL_KHR_shader_subgroup_basic : require
#define BODY if (subgroupElect()) x = y;
#elif defined(SUBGROUP_ARITHMETIC)
#extension GL_KHR_shader_subgroup_arithmetic : require
#define BODY x = subgroupAdd(y);
#elif defined(SUBGROUP_BALLOT)
#extension GL_KHR_shader_subgroup_ballot : require
#define BODY n = subgroupBallot(x < y).x;
#elif defined(SUBGROUP_SHUFFLE)
#extension GL_KHR_shader_subgroup_shuffle : require
#define BODY x = subgroupShuffle(y, n);
#elif defined(COOPERATIVE_MATRIX)
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#define BODY x = coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>(y)[0];
#else
#define BODY x = y;
#endif

layout(local_size_x = 64) in;
layout(binding = 0) buffer Values { float x, y; uint n; };

void main() { BODY }
