// The emulator's gpu/tile/amdgcn.h.
#ifndef AD_GPU_TILE_AMDGCN_H
#define AD_GPU_TILE_AMDGCN_H

#include "device/instructions.h"

DEVICE uint32_t from_other_half(uint32_t x) {
  return bits_of_float(warp_shuffle(float_of_bits(x), emu_running->lane ^ 16));
}

DEVICE uint32_t join_halves(uint16_t low, uint16_t high) { return (uint32_t)high << 16 | low; }

// Matrix cores. What each lane holds is written out in hip/warp.c.

#define FLUSHES_SUBNORMALS anydim_emulator.settings.flushes_subnormal_operands

DEVICE void emu_matrix_multiply(emu_stop stop, float d[], const uint32_t a[], const uint32_t b[]) {
  emu_warp *warp = emu_running->warp;
  const int lane = emu_running->lane;
  memcpy(warp->a[lane], a, sizeof warp->a[lane]);
  memcpy(warp->b[lane], b, sizeof warp->b[lane]);
  emu_stop_for(stop);
  for (int i = 0; i < EMU_LANE_SUMS; i++) d[i] += warp->product[i][lane];
}

DEVICE void matrix_multiply_f16(float d[], const uint32_t a[], const uint32_t b[]) {
  emu_matrix_multiply(EMU_MMA_F16, d, a, b);
}

DEVICE void matrix_multiply_bf16(float d[], const uint32_t a[], const uint32_t b[]) {
  emu_matrix_multiply(EMU_MMA_BF16, d, a, b);
}

DEVICE void matrix_multiply_f32(float d[], float a, float b) {
  const uint32_t a_bits[EMU_LANE_PAIRS] = {bits_of_float(a)}, b_bits[EMU_LANE_PAIRS] = {bits_of_float(b)};
  emu_matrix_multiply(EMU_MMA_F32, d, a_bits, b_bits);
}

#endif
