// The micro-kernel of attention, for the files that instantiate it.
#ifndef AD_CPU_KERNELS_ATTENTION_PRODUCT_H
#define AD_CPU_KERNELS_ATTENTION_PRODUCT_H

#include "cpu/kernels/attention_tile.h"

/// Where the broadcast operand's elements lie, in floats. Constant, so that they become displacements.
typedef struct {
  int row, step;
} spacing;

INLINE void multiply_step(bool paired, int rows, int vectors, int row_gap, const float *a, const float *b,
                          vec sums[][TILE_VECTORS]) {
  vec lanes[TILE_VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) lanes[v] = vec_load(b + v * VEC_LANES);
  UNROLL for (int r = 0; r < rows; r++) {
    const vec element = vec_splat(a[r * row_gap]);
    UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = vec_multiply_add(paired, element, lanes[v], sums[r][v]);
  }
}

/// One panel of a tile_product, from `a` to `out`, with the sums in registers.
INLINE void multiply_panel(bool paired, int rows, int vectors, spacing gaps, const tile_product *product,
                           const float *a, float *out) {
  vec sums[PANEL_ROWS][TILE_VECTORS];
  UNROLL for (int r = 0; r < rows; r++) { UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = vec_zero(); }
  const float *b = product->tile, *const end = b + floats_for_steps(paired, product->steps) * TILE_LANES;
  if (rows == PANEL_ROWS) {
    // Unrolled for a core that issues four instructions a cycle, or shares its six. Left to the compiler, since gcc
    // spills the sums if it is given four steps one after another.
#pragma GCC unroll 4
    for (; b < end; a += gaps.step, b += TILE_LANES) multiply_step(paired, rows, vectors, gaps.row, a, b, sums);
  }
  for (; b < end; a += gaps.step, b += TILE_LANES) multiply_step(paired, rows, vectors, gaps.row, a, b, sums);

  if (product->carry) {
    UNROLL for (int v = 0; v < vectors; v++) {
      const vec carry = vec_load(product->carry + v * VEC_LANES);
      UNROLL for (int r = 0; r < rows; r++) {
        sums[r][v] = vec_fma(vec_load(out + r * TILE_LANES + v * VEC_LANES), carry, sums[r][v]);
      }
    }
  } else if (product->max) {
    UNROLL for (int v = 0; v < vectors; v++) {
      vec max = sums[0][v];
      UNROLL for (int r = 1; r < rows; r++) max = vec_max(max, sums[r][v]);
      vec_store(product->max + v * VEC_LANES, vec_max(max, vec_load(product->max + v * VEC_LANES)));
    }
  }
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int v = 0; v < vectors; v++) vec_store(out + r * TILE_LANES + v * VEC_LANES, sums[r][v]);
  }
}

#endif
