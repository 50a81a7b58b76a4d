// AVX-512 with its BF16 extension, which multiplies pairs. simd.h says what each function means.
#ifndef AD_CPU_SIMD_AVX512BF16_H
#define AD_CPU_SIMD_AVX512BF16_H

#define VEC_HAS_PAIRS 1

#include "avx512.h"

INLINE vec vec_pair_neighbours(vec first, vec second) { return (vec)_mm512_cvtne2ps_pbh(second, first); }

INLINE vec vec_pair(vec low, vec high) {
  const uvec lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, order = lanes | (lanes + VEC_LANES) << 16;
  return (vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)vec_pair_neighbours(low, high));
}

INLINE vec vec_dot_pairs(vec a, vec b, vec c) { return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b); }

#endif
