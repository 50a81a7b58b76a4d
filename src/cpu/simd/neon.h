// Four lanes, with 64-bit Arm's Advanced SIMD. generic.h says what each function means.
#ifndef AD_CPU_SIMD_NEON_H
#define AD_CPU_SIMD_NEON_H

#define VEC_LANES 4
#define VEC_REGISTERS 32

#include <arm_neon.h>

#include "types.h"

INLINE vec vec_splat(float x) { return vdupq_n_f32(x); }
INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vec_select(ivec mask, vec yes, vec no) { return vbslq_f32((uint32x4_t)mask, yes, no); }
INLINE bool vec_any(ivec mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }
INLINE vec vec_max(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec vec_min(vec a, vec b) { return vminq_f32(a, b); }
INLINE vec vec_sqrt(vec x) { return vsqrtq_f32(x); }

INLINE uvec vec_load_u8(const uint8_t *from) {
  uint32_t bytes;
  memcpy(&bytes, from, sizeof bytes);
  return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}

INLINE uvec vec_load_u16(const uint16_t *from) { return vmovl_u16(vld1_u16(from)); }
INLINE void vec_store_u16(uint16_t *to, uvec x) { vst1_u16(to, vmovn_u32(x)); }
INLINE vec vec_load_f16(const uint16_t *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }
INLINE void vec_store_f16(uint16_t *to, vec x) { vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x))); }

INLINE vec vec_load_first(const float *from, int count) {
  if (count & 4) return vld1q_f32(from);
  const float32x2_t zeros = vdup_n_f32(0), odd = count & 1 ? vld1_lane_f32(from + (count & 2), zeros, 0) : zeros;
  return count & 2 ? vcombine_f32(vld1_f32(from), odd) : vcombine_f32(odd, zeros);
}

INLINE void vec_store_first(float *to, vec x, int count) {
  if (count & 4) vst1q_f32(to, x);
  if (count & 2) vst1_f32(to, vget_low_f32(x));
  if (count & 1) to[count & 2] = count & 2 ? x[2] : x[0];
}

// Arm's cores notice a run of whole-line stores by themselves, and stop reading the lines first.
INLINE void vec_stream(void *to, vec x) { memcpy(to, &x, sizeof x); }
INLINE void vec_stream_u16(uint16_t *to, uvec x) { vec_store_u16(to, x); }
INLINE void vec_stream_f16(uint16_t *to, vec x) { vec_store_f16(to, x); }
INLINE void vec_stream_fence(void) {}

INLINE void vec_transpose(vec rows[VEC_LANES]) {
  const vec a = vzip1q_f32(rows[0], rows[2]), b = vzip1q_f32(rows[1], rows[3]);
  const vec c = vzip2q_f32(rows[0], rows[2]), d = vzip2q_f32(rows[1], rows[3]);
  rows[0] = vzip1q_f32(a, b);
  rows[1] = vzip2q_f32(a, b);
  rows[2] = vzip1q_f32(c, d);
  rows[3] = vzip2q_f32(c, d);
}

INLINE vec vec_sums(const vec rows[VEC_LANES]) {
  return vpaddq_f32(vpaddq_f32(rows[0], rows[1]), vpaddq_f32(rows[2], rows[3]));
}

#endif
