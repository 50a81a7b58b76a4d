// Single elements of any dtype, to and from f32.
#ifndef AD_BASE_DTYPE_H
#define AD_BASE_DTYPE_H

#include <string.h>

#include "anydim/tensor.h"
#include "base/portable.h"

// Every switch on a dtype lists all of them, so that -Wswitch-enum finds each place that a new one must reach. These
// macros abbreviate the dtypes that the API has already refused, as in `case NOT_A_FLOAT: break;`.
// clang-format off
#define NOT_A_FLOAT_OR_BOOL ANYDIM_NO_DTYPE: case ANYDIM_I32: case ANYDIM_I64
#define NOT_A_FLOAT NOT_A_FLOAT_OR_BOOL: case ANYDIM_BOOL
// clang-format on

PORTABLE int64_t dtype_bytes(anydim_dtype dtype) {
  switch (dtype) {
  case ANYDIM_I64: return 8;
  case ANYDIM_F32:
  case ANYDIM_I32: return 4;
  case ANYDIM_F16:
  case ANYDIM_BF16: return 2;
  case ANYDIM_BOOL: return 1;
  case ANYDIM_NO_DTYPE: break;
  }
  return 0;
}

PORTABLE bool dtype_is_float(anydim_dtype dtype) {
  return dtype == ANYDIM_F32 || dtype == ANYDIM_F16 || dtype == ANYDIM_BF16;
}

PORTABLE bool dtype_is_integer(anydim_dtype dtype) { return dtype == ANYDIM_I32 || dtype == ANYDIM_I64; }

static inline uint32_t f32_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float f32_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline float f32_from_bf16(uint16_t half) { return f32_from_bits((uint32_t)half << 16); }

/// Rounds to nearest, ties to even. A NaN is made quiet, or dropping its low bits could leave an infinity.
static inline uint16_t bf16_from_f32(float value) {
  const uint32_t bits = f32_bits(value);
  if (value != value) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float f32_from_f16(uint16_t half) {
  const uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
  if (rest < 0x0400) return f32_from_bits(sign | f32_bits((float)rest * 0x1p-24f)); // Subnormal.
  const uint32_t rebias = rest >= 0x7c00 ? 255 - 31 : 127 - 15;
  return f32_from_bits(sign | ((rest << 13) + (rebias << 23)));
}

/// Rounds to nearest, ties to even.
static inline uint16_t f16_from_f32(float value) {
  const uint32_t sign = f32_bits(value) >> 16 & 0x8000, rest = f32_bits(value) & 0x7fffffff;
  if (value != value) return (uint16_t)(sign | 0x7e00);
  if (rest >= f32_bits(65520.0f)) return (uint16_t)(sign | 0x7c00);
  // Near 0.5, f32's last place is 2^-24, that of f16's subnormals: the addition does the rounding.
  if (rest < f32_bits(0x1p-14f)) return (uint16_t)(sign | (f32_bits(f32_from_bits(rest) + 0.5f) - f32_bits(0.5f)));
  return (uint16_t)(sign | (rest - ((127 - 15) << 23) + 0xfff + (rest >> 13 & 1)) >> 13);
}

/// Element `index` of `data`, which is a float, or a bool that gives 0 or 1.
static inline float load_element(anydim_dtype dtype, const void *data, int64_t index) {
  switch (dtype) {
  case ANYDIM_F16: return f32_from_f16(((const uint16_t *)data)[index]);
  case ANYDIM_BF16: return f32_from_bf16(((const uint16_t *)data)[index]);
  case ANYDIM_BOOL: return ((const uint8_t *)data)[index] ? 1.0f : 0.0f;
  case ANYDIM_F32: return ((const float *)data)[index];
  case NOT_A_FLOAT_OR_BOOL: break;
  }
  return 0;
}

/// For i32 and i64.
static inline int64_t load_integer(anydim_dtype dtype, const void *data, int64_t index) {
  return dtype == ANYDIM_I32 ? ((const int32_t *)data)[index] : ((const int64_t *)data)[index];
}

/// For the three float dtypes.
static inline void store_element(anydim_dtype dtype, void *data, int64_t index, float value) {
  switch (dtype) {
  case ANYDIM_F16: ((uint16_t *)data)[index] = f16_from_f32(value); break;
  case ANYDIM_BF16: ((uint16_t *)data)[index] = bf16_from_f32(value); break;
  case ANYDIM_F32: ((float *)data)[index] = value; break;
  case NOT_A_FLOAT: break;
  }
}

#endif
