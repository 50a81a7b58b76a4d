// tile.h's fragments on NVIDIA's tensor cores, from sm_80 on. A fragment is two of mma.m16n8k16's, side by side.
#ifndef AD_GPU_TILE_NVIDIA_H
#define AD_GPU_TILE_NVIDIA_H

#include "gpu/tile/shared_tile.h"

enum { LANE_ROWS = 2, LANE_COLUMNS = 4 };

typedef struct {
  float at[LANE_ROWS][LANE_COLUMNS];
} accumulator;

/// The four 8 x 8 quarters of a fragment, in column-major order. Each register holds two neighbours along k.
typedef struct {
  uint32_t quarters[4];
} operand_a;

/// The same order, so the first two registers are the first mma's operand, for columns 0 to 7.
typedef struct {
  uint32_t quarters[4];
} operand_b;

DEVICE int lane_row(int i) { return (lane_index() >> 2) + 8 * i; }
DEVICE int lane_column(int j) { return (lane_index() & 3) * 2 + (j % 2 + j / 2 * 8); }

// The address that each lane gives ldmatrix.x4, to load a fragment's quarters in column-major or in row-major order.

DEVICE const char *down_then_across(shared_tile tile, int row, int column) {
  const int lane = lane_index();
  return tile_address_from(tile, tile_offset(tile, lane & 15, lane >> 4 << 3), row, column);
}

DEVICE const char *across_then_down(shared_tile tile, int row, int column) {
  const int lane = lane_index();
  return tile_address_from(tile, tile_offset(tile, (lane & 7) | lane >> 4 << 3, lane & 8), row, column);
}

DEVICE operand_a load_a(shared_tile tile, int m, int k) {
  operand_a a;
  load_matrices(a.quarters, down_then_across(tile, m, k));
  return a;
}

DEVICE operand_a load_a_transposed(shared_tile tile, int k, int m) {
  operand_a a;
  load_matrices_transposed(a.quarters, across_then_down(tile, k, m));
  return a;
}

DEVICE operand_b load_b(shared_tile tile, int k, int n) {
  operand_b b;
  load_matrices_transposed(b.quarters, down_then_across(tile, k, n));
  return b;
}

DEVICE operand_b load_b_transposed(shared_tile tile, int n, int k) {
  operand_b b;
  load_matrices(b.quarters, across_then_down(tile, n, k));
  return b;
}

DEVICE void multiply_add(anydim_dtype dtype, accumulator *c, operand_a a, operand_b b) {
  UNROLL for (int j = 0; j < LANE_COLUMNS; j += 2) {
    float half[4] = {c->at[0][j], c->at[0][j + 1], c->at[1][j], c->at[1][j + 1]};
    if (dtype == ANYDIM_F16) {
      mma_f16(half, a.quarters, b.quarters + j);
    } else {
      mma_bf16(half, a.quarters, b.quarters + j);
    }
    UNROLL for (int e = 0; e < 4; e++) c->at[e / 2][j + e % 2] = half[e];
  }
}

/// Accumulators and operand a have matching layouts, so no lane exchanges anything.
DEVICE operand_a operand_of(anydim_dtype dtype, const accumulator *c) {
  operand_a a;
  UNROLL for (int quarter = 0; quarter < 4; quarter++) {
    const float *pair = &c->at[quarter % 2][quarter / 2 * 2];
    a.quarters[quarter] = dtype == ANYDIM_F16 ? pack_f16(pair[0], pair[1]) : pack_bf16(pair[0], pair[1]);
  }
  return a;
}

DEVICE void store_accumulator(shared_tile tile, int row, int column, const accumulator *c) {
  const int offset = tile_offset(tile, lane_row(0), lane_column(0));
  UNROLL for (int quarter = 0; quarter < 4; quarter++) {
    const float *pair = &c->at[quarter % 2][quarter / 2 * 2];
    const bits64 bits = {{bits_of_float(pair[0]), bits_of_float(pair[1])}};
    shared_store_64(tile_address_from(tile, offset, row + quarter % 2 * 8, column + quarter / 2 * 8), bits);
  }
}

DEVICE void load_lane_columns(float to[LANE_COLUMNS], shared_tile tile, int row, int column) {
  const int offset = tile_offset(tile, row, lane_column(0));
  UNROLL for (int j = 0; j < LANE_COLUMNS; j += 2) {
    const bits64 pair = shared_load_64(tile_address_from(tile, offset, 0, column + j * 4));
    UNROLL for (int e = 0; e < 2; e++) to[j + e] = float_of_bits(pair.words[e]);
  }
}

DEVICE void multiply_add_tiny(anydim_dtype dtype, accumulator *c, operand_a a, operand_b b) {
  multiply_add(dtype, c, a, b);
}

DEVICE float row_max(float x) {
  x = fmaxf(x, warp_shuffle_xor(x, 1));
  return fmaxf(x, warp_shuffle_xor(x, 2));
}

DEVICE float row_sum(float x) {
  x += warp_shuffle_xor(x, 1);
  return x + warp_shuffle_xor(x, 2);
}

#endif
