// tile.h's fragments on AMD's CDNA, from gfx90a on: v_mfma_f32_16x16x16, by a warp of 64 lanes.
#ifndef AD_GPU_TILE_CDNA_H
#define AD_GPU_TILE_CDNA_H

#include "gpu/tile/elements.h"
#include "gpu/tile/shared_tile.h"

enum { LANE_COLUMNS = 4 };

DEVICE int lane_column(int j) { return (lane_index() >> 4) * LANE_COLUMNS + j; }

/// A lane holds four elements along k, starting at lane_column(0), of row lane_row(0) of a or of that column of b.
typedef struct {
  uint32_t pairs[2];
} matrix_operand;

#include "gpu/tile/matrix_cores.h"

DEVICE operand_a load_a(shared_tile tile, int m, int k) {
  const bits64 four = shared_load_64(tile_address_from(tile, tile_offset(tile, lane_row(0), lane_column(0)), m, k));
  const operand_a a = {{four.words[0], four.words[1]}};
  return a;
}

DEVICE operand_a load_a_transposed(shared_tile tile, int k, int m) {
  return load_down(tile, k, m, lane_column(0), lane_row(0));
}

DEVICE operand_b load_b(shared_tile tile, int k, int n) { return load_a_transposed(tile, k, n); }
DEVICE operand_b load_b_transposed(shared_tile tile, int n, int k) { return load_a(tile, n, k); }

/// Accumulators and operands have the same layout, so no lane exchanges anything.
DEVICE operand_a operand_of(anydim_dtype dtype, const accumulator *c) {
  const float *row = c->at[0];
  const operand_a a = {{pack_halves(dtype, row[0], row[1]), pack_halves(dtype, row[2], row[3])}};
  return a;
}

/// Where f16 subnormals would be flushed, this multiplies in f32, in which they are normal. It takes four MFMAs for
/// one.
DEVICE void multiply_add_tiny(anydim_dtype dtype, accumulator *c, operand_a a, operand_b b) {
  if (!FLUSHES_SUBNORMALS || dtype != ANYDIM_F16) {
    multiply_add(dtype, c, a, b);
    return;
  }
  UNROLL for (int e = 0; e < 4; e++) {
    matrix_multiply_f32(c->at[0], widen_f16((uint16_t)(b.pairs[e / 2] >> e % 2 * 16)),
                        widen_f16((uint16_t)(a.pairs[e / 2] >> e % 2 * 16)));
  }
}

DEVICE float row_max(float x) {
  x = fmaxf(x, warp_shuffle_xor(x, 16));
  return fmaxf(x, warp_shuffle_xor(x, 32));
}

DEVICE float row_sum(float x) {
  x += warp_shuffle_xor(x, 16);
  return x + warp_shuffle_xor(x, 32);
}

#endif
