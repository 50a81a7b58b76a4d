// tile.h's fragments on AMD's RDNA 3: v_wmma_f32_16x16x16, by a warp of 32 lanes.
#ifndef AD_GPU_TILE_RDNA_H
#define AD_GPU_TILE_RDNA_H

#include "gpu/tile/elements.h"
#include "gpu/tile/shared_tile.h"

enum { LANE_COLUMNS = 8 };

DEVICE int lane_column(int j) { return (lane_index() >> 4) * LANE_COLUMNS + j; }

/// All 16 elements of row lane_row(0) of a, or of column lane_column_of_b() of b. A warp's halves hold the same.
typedef struct {
  uint32_t pairs[8];
} matrix_operand;

#include "gpu/tile/matrix_cores.h"

/// WMMA puts the results for even lanes' columns in the lower half of the warp, and the odd lanes' in the upper half.
/// Loading b's columns in this permuted order gives each half eight consecutive columns.
DEVICE int lane_column_of_b(void) { return (lane_index() & 1) * LANE_COLUMNS + (lane_row(0) >> 1); }

DEVICE matrix_operand load_across(shared_tile tile, int row, int column, int own_row) {
  matrix_operand x;
  UNROLL for (int half = 0; half < 2; half++) {
    const bits128 eight =
        shared_load_128(tile_address_from(tile, tile_offset(tile, own_row, 0), row, column + 8 * half));
    UNROLL for (int i = 0; i < 4; i++) x.pairs[4 * half + i] = eight.words[i];
  }
  return x;
}

DEVICE operand_a load_a(shared_tile tile, int m, int k) { return load_across(tile, m, k, lane_row(0)); }
DEVICE operand_a load_a_transposed(shared_tile tile, int k, int m) { return load_down(tile, k, m, 0, lane_row(0)); }
DEVICE operand_b load_b(shared_tile tile, int k, int n) { return load_down(tile, k, n, 0, lane_column_of_b()); }
DEVICE operand_b load_b_transposed(shared_tile tile, int n, int k) {
  return load_across(tile, n, k, lane_column_of_b());
}

/// The two lanes that share a row give each other their halves of it, once those are rounded.
DEVICE operand_a operand_of(anydim_dtype dtype, const accumulator *c) {
  const bool has_first_half = lane_column(0) == 0;
  operand_a a;
  UNROLL for (int i = 0; i < 4; i++) {
    const uint32_t own = pack_halves(dtype, c->at[0][2 * i], c->at[0][2 * i + 1]), other = from_other_half(own);
    a.pairs[i] = has_first_half ? own : other;
    a.pairs[4 + i] = has_first_half ? other : own;
  }
  return a;
}

DEVICE void multiply_add_tiny(anydim_dtype dtype, accumulator *c, operand_a a, operand_b b) {
  multiply_add(dtype, c, a, b);
}

DEVICE float row_max(float x) { return fmaxf(x, float_of_bits(from_other_half(bits_of_float(x)))); }
DEVICE float row_sum(float x) { return x + float_of_bits(from_other_half(bits_of_float(x))); }

#endif
