// Four lanes in plain C, for any CPU. This header also defines what each instruction set's header must provide.
#ifndef AD_CPU_SIMD_GENERIC_H
#define AD_CPU_SIMD_GENERIC_H

#define VEC_LANES 4
#define VEC_REGISTERS 16

#include <math.h>

#include "base/dtype.h"
#include "types.h"

INLINE vec vec_splat(float x) { return (vec){x, x, x, x}; }

/// a * b + c, rounded once where the instruction set can. Here it is rounded twice.
INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }

/// `mask` is the result of a comparison.
INLINE vec vec_select(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }
INLINE bool vec_any(ivec mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }

/// A NaN in `b` comes through. A NaN in `a` alone gives either operand.
INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }

INLINE vec vec_sqrt(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

/// Loads that widen, and a store that narrows values which fit.
INLINE uvec vec_load_u8(const uint8_t *from) { return (uvec){from[0], from[1], from[2], from[3]}; }
INLINE uvec vec_load_u16(const uint16_t *from) { return (uvec){from[0], from[1], from[2], from[3]}; }

INLINE void vec_store_u16(uint16_t *to, uvec x) {
  for (int i = 0; i < VEC_LANES; i++) to[i] = (uint16_t)x[i];
}

INLINE vec vec_load_f16(const uint16_t *from) {
  const uvec half = vec_load_u16(from), rest = half & 0x7fff;
  const uvec rebias = ((127 - 15) << 23) + ((uvec)(rest >= 0x7c00) & (255 - 31 - (127 - 15)) << 23);
  const vec subnormal = __builtin_convertvector((ivec)rest, vec) * 0x1p-24f;
  return (vec)((half & 0x8000) << 16 | (uvec)vec_select(rest < 0x0400, subnormal, (vec)((rest << 13) + rebias)));
}

/// Rounds to nearest, ties to even.
INLINE void vec_store_f16(uint16_t *to, vec x) {
  for (int i = 0; i < VEC_LANES; i++) to[i] = f16_from_f32(x[i]);
}

/// The first `count` lanes, from 0 to all. The rest load as 0, and their memory is not touched.
INLINE vec vec_load_first(const float *from, int count) {
  return (vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}

INLINE void vec_store_first(float *to, vec x, int count) {
  for (int i = 0; i < VEC_LANES; i++)
    if (i < count) to[i] = x[i];
}

/// A store of any bits, to an address aligned to a vector, that may bypass the caches. The thread must call
/// vec_stream_fence before another reads it.
INLINE void vec_stream(void *to, vec x) { memcpy(to, &x, sizeof x); }
INLINE void vec_stream_fence(void) {}

/// Likewise, to an address aligned to half a vector.
INLINE void vec_stream_u16(uint16_t *to, uvec x) { vec_store_u16(to, x); }
INLINE void vec_stream_f16(uint16_t *to, vec x) { vec_store_f16(to, x); }

/// Lane j of rows[i] changes places with lane i of rows[j].
INLINE void vec_transpose(vec rows[VEC_LANES]) {
  const vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
  UNROLL for (int i = 0; i < VEC_LANES; i++) rows[i] = (vec){a[i], b[i], c[i], d[i]};
}

/// Lane i is the sum of the lanes of rows[i], added in the same order for every i.
INLINE vec vec_sums(const vec rows[VEC_LANES]) {
  vec columns[] = {rows[0], rows[1], rows[2], rows[3]};
  vec_transpose(columns);
  return (columns[0] + columns[1]) + (columns[2] + columns[3]);
}

#endif
