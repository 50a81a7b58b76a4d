// What tile.h's fragments have in common on AMD's matrix cores. cdna.h and rdna.h each include this, after they have
// defined LANE_COLUMNS, lane_column and matrix_operand.
//
// MFMA and WMMA give each lane part of a column of their result. So every product is computed as its transpose, cᵀ =
// bᵀ·aᵀ, which gives a lane neighbouring elements of one row of c. That suits attention twice: P is already laid out
// much as operand a, and a row's softmax is mostly local to a lane.
#ifndef AD_GPU_TILE_MATRIX_CORES_H
#define AD_GPU_TILE_MATRIX_CORES_H

enum { LANE_ROWS = 1 };

typedef struct {
  float at[LANE_ROWS][LANE_COLUMNS];
} accumulator;

typedef matrix_operand operand_a, operand_b;

DEVICE int lane_row(int i) { return (lane_index() & (FRAGMENT - 1)) + i; }

/// Loads an operand down a column of the tile, starting at (row + first_row, column + own_column). AMD has no
/// transposing load like ldmatrix.trans, so each element takes a load of its own.
DEVICE matrix_operand load_down(shared_tile tile, int row, int column, int first_row, int own_column) {
  const int offset = tile_offset(tile, first_row, own_column);
  matrix_operand x;
  UNROLL for (int i = 0; i < (int)(sizeof x / sizeof *x.pairs); i++) {
    uint16_t pair[2];
    UNROLL for (int e = 0; e < 2; e++) {
      const int down = 2 * i + e;
      pair[e] = shared_load_16(tile_address_from(tile, offset ^ tile_swizzle(tile, down), row + down, column));
    }
    x.pairs[i] = join_halves(pair[0], pair[1]);
  }
  return x;
}

DEVICE void multiply_add(anydim_dtype dtype, accumulator *c, operand_a a, operand_b b) {
  if (dtype == ANYDIM_F16) {
    matrix_multiply_f16(c->at[0], b.pairs, a.pairs);
  } else {
    matrix_multiply_bf16(c->at[0], b.pairs, a.pairs);
  }
}

DEVICE void store_accumulator(shared_tile tile, int row, int column, const accumulator *c) {
  const int offset = tile_offset(tile, lane_row(0), lane_column(0));
  UNROLL for (int j = 0; j < LANE_COLUMNS; j += 4) {
    bits128 four;
    UNROLL for (int e = 0; e < 4; e++) four.words[e] = bits_of_float(c->at[0][j + e]);
    shared_store_128(tile_address_from(tile, offset, row, column + j), four);
  }
}

DEVICE void load_lane_columns(float to[LANE_COLUMNS], shared_tile tile, int row, int column) {
  const int offset = tile_offset(tile, row, lane_column(0));
  UNROLL for (int j = 0; j < LANE_COLUMNS; j += 4) {
    const bits128 four = shared_load_128(tile_address_from(tile, offset, 0, column + j));
    UNROLL for (int e = 0; e < 4; e++) to[j + e] = float_of_bits(four.words[e]);
  }
}

#endif
