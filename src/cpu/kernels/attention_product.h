// The micro-kernel of attention, for the files that instantiate it.
#ifndef AD_CPU_KERNELS_ATTENTION_PRODUCT_H
#define AD_CPU_KERNELS_ATTENTION_PRODUCT_H

#include "cpu/kernels/attention_tile.h"

/// Where the broadcast operand's elements lie, in floats. Constant, so that they become displacements.
typedef struct {
  int row, step;
} spacing;

/// One panel of a tile_product, from `a` to `out`, with the sums in registers.
INLINE void multiply_panel(int rows, int vectors, spacing gaps, const tile_product *product, const float *a,
                           float *out) {
  vec sums[PANEL_ROWS][TILE_VECTORS];
  UNROLL for (int r = 0; r < rows; r++) { UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = vec_zero(); }
  const float *b = product->tile, *const end = b + product->steps * TILE_LANES;
#pragma GCC unroll 2
  do {
    vec lanes[TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) lanes[v] = vec_load(b + v * VEC_LANES);
    UNROLL for (int r = 0; r < rows; r++) {
      const vec element = vec_splat(a[r * gaps.row]);
      UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = vec_fma(element, lanes[v], sums[r][v]);
    }
    a += gaps.step;
    b += TILE_LANES;
  } while (b < end);

  if (product->carry) {
    UNROLL for (int v = 0; v < vectors; v++) {
      const vec carry = vec_load(product->carry + v * VEC_LANES);
      UNROLL for (int r = 0; r < rows; r++) {
        sums[r][v] = vec_fma(vec_load(out + r * TILE_LANES + v * VEC_LANES), carry, sums[r][v]);
      }
    }
  }
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int v = 0; v < vectors; v++) vec_store(out + r * TILE_LANES + v * VEC_LANES, sums[r][v]);
  }
}

#endif
