// AMD's matrix instructions, d[16 x 16] += a[16 x 16] · b[16 x 16]. Lane l has row l % 16 of a, and column l % 16 of b
// and of d. A register holds two 16-bit elements, the first in its low half.
//
//                                 of a and b                 register i of d is row
//   CDNA  v_mfma_f32_16x16x16     k = 4 * (l / 16) + 0..3    4 * (l / 16) + i
//         v_mfma_f32_16x16x4      k = l / 16, of f32         4 * (l / 16) + i
//   RDNA  v_wmma_f32_16x16x16     k = 0..15                  2 * i + l / 16
#include <string.h>

#include "device/block.h"
#include "device/halves.h"

enum { SIDE = 16, IS_CDNA = EMU_WARP_LANES == 64 };

// As [row of a or column of b][k].
static inline void unpack(float to[SIDE][SIDE], uint32_t registers[EMU_WARP_LANES][EMU_LANE_PAIRS], bool is_bf16) {
  const bool flushes = anydim_emulator.settings.flushes_subnormal_operands;
  const __m128i exponent = _mm_set1_epi16(is_bf16 ? 0x7f80 : 0x7c00);
  for (int place = 0; place < SIDE; place++) {
    uint32_t pairs[SIDE / 2];
    for (int i = 0; i < SIDE / 2; i++) pairs[i] = registers[i / EMU_LANE_PAIRS * SIDE + place][i % EMU_LANE_PAIRS];
    for (int k = 0; k < SIDE; k += 8) {
      __m128i halves = _mm_loadu_si128((const __m128i *)&pairs[k / 2]);
      if (flushes) halves = _mm_andnot_si128(_mm_cmpeq_epi16(halves & exponent, _mm_setzero_si128()), halves);
      _mm256_storeu_ps(&to[place][k], widen(halves, is_bf16));
    }
  }
}

// The sum is rounded to nearest at every step.
static inline void multiply(emu_warp *warp, emu_stop stop) {
  _Alignas(32) float a[SIDE][SIDE], b_columns[SIDE][SIDE], b[SIDE][SIDE];
  const int depth = stop == EMU_MMA_F32 ? EMU_WARP_LANES / SIDE : SIDE;
  if (stop == EMU_MMA_F32) {
    for (int lane = 0; lane < EMU_WARP_LANES; lane++) {
      memcpy(&a[lane % SIDE][lane / SIDE], warp->a[lane], sizeof(float));
      memcpy(&b_columns[lane % SIDE][lane / SIDE], warp->b[lane], sizeof(float));
    }
  } else {
    unpack(a, warp->a, stop == EMU_MMA_BF16);
    unpack(b_columns, warp->b, stop == EMU_MMA_BF16);
  }
  for (int k = 0; k < depth; k++) {
#pragma GCC unroll 16
    for (int column = 0; column < SIDE; column++) b[k][column] = b_columns[column][k];
  }

  for (int first = 0; first < SIDE; first += 4) {
    __m256 sums[8] = {0};
    for (int k = 0; k < depth; k++) {
#pragma GCC unroll 8
      for (int i = 0; i < 8; i++)
        sums[i] = _mm256_fmadd_ps(_mm256_set1_ps(a[first + i / 2][k]), _mm256_load_ps(&b[k][i % 2 * 8]), sums[i]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) {
      const int row = first + i / 2, in_register = IS_CDNA ? row % 4 : row / 2, group = IS_CDNA ? row / 4 : row % 2;
      _mm256_storeu_ps(&warp->product[in_register][group * SIDE + i % 2 * 8], sums[i]);
    }
  }
}

static bool has_equal_halves(uint32_t registers[EMU_WARP_LANES][EMU_LANE_PAIRS]) {
  return memcmp(registers, registers + SIDE, SIDE * sizeof *registers) == 0;
}

const char *emu_serve_matrices(emu_warp *warp, emu_stop stop) {
  if (!IS_CDNA && !(has_equal_halves(warp->a) && has_equal_halves(warp->b)))
    return "the halves of a warp give a WMMA different operands";
  multiply(warp, stop);
  return NULL;
}
