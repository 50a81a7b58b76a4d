// Eight 16-bit floats at once, for the matrix instructions.
#ifndef TESTS_EMULATOR_HALVES_H
#define TESTS_EMULATOR_HALVES_H

#include <immintrin.h>
#include <stdbool.h>

static inline __m256 widen(__m128i halves, bool is_bf16) {
  return is_bf16 ? _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16)) : _mm256_cvtph_ps(halves);
}

#endif
