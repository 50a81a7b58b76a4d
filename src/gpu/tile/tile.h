// The vocabulary that kernels are written in. It does not say which lane holds what, nor how wide a warp is: a family's
// header decides that, and defines what is listed here. staging.h and store.h reach global memory.
//
// A warp works on fragments of 16 x 16 elements, spread over its lanes:
//
//   accumulator           f32. A lane holds at[i][j], for i < LANE_ROWS and j < LANE_COLUMNS, which is the element at
//                         row lane_row(i) and column lane_column(j).
//   operand_a, operand_b  f16 or bf16, and opaque.
//
// A fragment's position in a shared tile is given as that tile's row and column, both multiples of 16:
//
//   operand_a load_a(tile, m, k)                    operand_a load_a_transposed(tile, k, m)
//   operand_b load_b(tile, k, n)                    operand_b load_b_transposed(tile, n, k)
//   void multiply_add(dtype, &c, a, b)              c[m, n] += a[m, k] · b[k, n]
//   void multiply_add_tiny(dtype, &c, a, b)         likewise, keeping subnormals even where FLUSHES_SUBNORMALS
//   operand_a operand_of(dtype, &c)                 c, rounded
//   void store_accumulator(tile, row, column, &c)   into a tile of f32
//   void load_lane_columns(x, tile, row, column)    x[j] = tile[row, column + lane_column(j)], of f32, for any row
//   float row_max(x), row_sum(x)                    over the lanes that share a row, each of which gets the result
//
// Every lane of the warp must make these calls together. Give dtypes and tiles' widths as constants.
#ifndef AD_GPU_TILE_TILE_H
#define AD_GPU_TILE_TILE_H

#if defined(AD_FOR_CDNA)
#include "gpu/tile/cdna.h"
#elif defined(AD_FOR_RDNA)
#include "gpu/tile/rdna.h"
#else
#include "gpu/tile/nvidia.h"
#endif

DEVICE int warp_index(void) { return same_in_warp((int)((unsigned)thread_index() / WARP_LANES)); }

/// The order of the additions is fixed, and every lane gets the same bits.
DEVICE float warp_sum(float x) {
  UNROLL for (int lane_mask = WARP_LANES / 2; lane_mask > 0; lane_mask /= 2) x += warp_shuffle_xor(x, lane_mask);
  return x;
}

/// Ignores a NaN, as fmaxf does.
DEVICE float warp_max(float x) {
  UNROLL for (int lane_mask = WARP_LANES / 2; lane_mask > 0; lane_mask /= 2) x =
      fmaxf(x, warp_shuffle_xor(x, lane_mask));
  return x;
}

/// Unrolled loops over the elements that a lane holds of an accumulator.
#define FOR_LANE_ROWS(i) UNROLL for (int i = 0; i < LANE_ROWS; i++)
#define FOR_LANE_COLUMNS(j) UNROLL for (int j = 0; j < LANE_COLUMNS; j++)

DEVICE void clear_accumulators(accumulator c[], int count) {
  UNROLL for (int n = 0; n < count; n++) {
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) c[n].at[i][j] = 0;
    }
  }
}

#endif
