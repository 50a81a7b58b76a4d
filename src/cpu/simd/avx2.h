// Eight lanes, with AVX2, FMA and F16C. generic.h says what each function means.
#ifndef AD_CPU_SIMD_AVX2_H
#define AD_CPU_SIMD_AVX2_H

#define VEC_LANES 8
#define VEC_REGISTERS 16

#include <immintrin.h>

#include "types.h"

INLINE vec vec_splat(float x) { return _mm256_set1_ps(x); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vec_select(ivec mask, vec yes, vec no) { return _mm256_blendv_ps(no, yes, (vec)mask); }
INLINE bool vec_any(ivec mask) { return _mm256_movemask_ps((vec)mask) != 0; }
INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vec_sqrt(vec x) { return _mm256_sqrt_ps(x); }

INLINE uvec vec_load_u8(const uint8_t *from) { return (uvec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from)); }

INLINE uvec vec_load_u16(const uint16_t *from) {
  return (uvec)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
}

INLINE __m128i narrow_to_u16(uvec x) {
  return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
}

INLINE void vec_store_u16(uint16_t *to, uvec x) { _mm_storeu_si128((void *)to, narrow_to_u16(x)); }

INLINE vec vec_load_f16(const uint16_t *from) { return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from)); }

INLINE void vec_store_f16(uint16_t *to, vec x) {
  _mm_storeu_si128((void *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vec vec_load_first(const float *from, int count) {
  return _mm256_maskload_ps(from, (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < count));
}

// In pieces of 4, 2 and 1, because a masked store takes some 40 micro-operations on AMD's cores before Zen 4.
INLINE void vec_store_first(float *to, vec x, int count) {
  __m128 rest = _mm256_castps256_ps128(x);
  if (count & 8) _mm256_storeu_ps(to, x);
  if (count & 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(x, 1);
  }
  if (count & 2) {
    memcpy(to + (count & 4), &rest, 2 * sizeof *to);
    rest = _mm_movehl_ps(rest, rest);
  }
  if (count & 1) _mm_store_ss(to + (count & 6), rest);
}

INLINE void vec_stream(void *to, vec x) { _mm256_stream_ps(to, x); }
INLINE void vec_stream_fence(void) { _mm_sfence(); }
INLINE void vec_stream_u16(uint16_t *to, uvec x) { _mm_stream_si128((void *)to, narrow_to_u16(x)); }

INLINE void vec_stream_f16(uint16_t *to, vec x) {
  _mm_stream_si128((void *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void vec_transpose(vec rows[VEC_LANES]) {
  vec pairs[8], quads[8];
  UNROLL for (int i = 0; i < 8; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
  }
  UNROLL for (int i = 0; i < 8; i += 2) {
    const int from = (i & 4) + (i >> 1 & 1);
    quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
    quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
  }
  UNROLL for (int i = 0; i < 4; i++) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}

INLINE vec vec_sums(const vec rows[VEC_LANES]) {
  vec twos[4], fours[2];
  UNROLL for (int i = 0; i < 4; i++) {
    twos[i] = _mm256_unpacklo_ps(rows[2 * i], rows[2 * i + 1]) + _mm256_unpackhi_ps(rows[2 * i], rows[2 * i + 1]);
  }
  UNROLL for (int i = 0; i < 2; i++) {
    const vec a = twos[2 * i], b = twos[2 * i + 1];
    fours[i] = _mm256_shuffle_ps(a, b, 0x44) + _mm256_shuffle_ps(a, b, 0xee);
  }
  return _mm256_blend_ps(fours[0], fours[1], 0xf0) + _mm256_permute2f128_ps(fours[0], fours[1], 0x21);
}

#endif
