// A warp's share of one k-tile of a GEMM: sums += a·b from shared memory, on tensor cores or by FMA.
#ifndef AD_GPU_KERNELS_GEMM_K_TILE_H
#define AD_GPU_KERNELS_GEMM_K_TILE_H

#include "gpu/kernels/gemm_matrices.h"

/// The most fragments along either side of a warp's sums. Those that a shape leaves unused cost nothing.
enum { MOST_SIDE = 4 };

DEVICE int warp_rows(ad_gemm_shape shape) { return shape.rows / shape.warps_down; }
DEVICE int warp_columns(ad_gemm_shape shape) { return AD_GEMM_COLUMNS / (GEMM_WARPS / shape.warps_down); }
DEVICE int first_warp_row(ad_gemm_shape shape) {
  return (int)((unsigned)warp_index() % (unsigned)shape.warps_down) * warp_rows(shape);
}
DEVICE int first_warp_column(ad_gemm_shape shape) {
  return (int)((unsigned)warp_index() / (unsigned)shape.warps_down) * warp_columns(shape);
}

/// A k-tile of a or b, in the layout that it has in global memory. "mn" is its other axis: m for a, and n for b.
typedef struct {
  shared_tile tile;
  bool is_k_major; ///< A constant: k runs along each row of the tile, and not down each column.
  int first;       ///< The warp's first index along mn.
} operand_tile;

DEVICE void multiply_on_tensor_cores(ad_gemm_shape shape, accumulator sums[], operand_tile a, operand_tile b) {
  const int down = warp_rows(shape) / FRAGMENT, across = warp_columns(shape) / FRAGMENT;
  UNROLL for (int k = 0; k < shape.depth; k += FRAGMENT) {
    operand_a left[MOST_SIDE];
    UNROLL for (int m = 0; m < down; m++) {
      const int mn = a.first + m * FRAGMENT;
      left[m] = a.is_k_major ? load_a(a.tile, mn, k) : load_a_transposed(a.tile, k, mn);
    }
    UNROLL for (int n = 0; n < across; n++) {
      const int mn = b.first + n * FRAGMENT;
      const operand_b right = b.is_k_major ? load_b_transposed(b.tile, mn, k) : load_b(b.tile, k, mn);
      UNROLL for (int m = 0; m < down; m++) multiply_add(shape.dtype, &sums[m * across + n], left[m], right);
    }
  }
}

enum { FMA_DEPTH = 4 }; // A chunk of f32.

/// Loads f32 elements k to k + 3, at index `lane_mn` of one of the warp's fragments.
DEVICE void load_along_k(float to[FMA_DEPTH], operand_tile from, int fragment, int lane_mn, int k) {
  const int first = from.first + fragment * FRAGMENT;
  if (from.is_k_major) {
    const bits128 chunk = shared_load_128(tile_address_from(from.tile, tile_offset(from.tile, lane_mn, 0), first, k));
    UNROLL for (int e = 0; e < FMA_DEPTH; e++) to[e] = float_of_bits(chunk.words[e]);
  } else {
    UNROLL for (int e = 0; e < FMA_DEPTH; e++) {
      to[e] = shared_load_float(tile_address_from(from.tile, tile_offset(from.tile, k + e, lane_mn), 0, first));
    }
  }
}

/// The same, widened from f16 or bf16.
DEVICE void widen_along_k(float to[FMA_DEPTH], operand_tile from, int fragment, int lane_mn, int k) {
  const int first = from.first + fragment * FRAGMENT;
  if (from.is_k_major) {
    const bits64 halves = shared_load_64(tile_address_from(from.tile, tile_offset(from.tile, lane_mn, 0), first, k));
    UNROLL for (int e = 0; e < FMA_DEPTH; e++) {
      to[e] = widen_half(from.tile.dtype, (uint16_t)(halves.words[e / 2] >> e % 2 * 16));
    }
  } else {
    UNROLL for (int e = 0; e < FMA_DEPTH; e++) {
      const int offset = tile_offset(from.tile, k + e, lane_mn & ~1);
      const uint32_t pair = shared_load_32(tile_address_from(from.tile, offset, 0, first));
      to[e] = widen_half(from.tile.dtype, (uint16_t)(pair >> (lane_mn & 1) * 16));
    }
  }
}

/// Elements k to k + 3 of each of the lane's columns in a fragment of b, of any float dtype.
DEVICE void load_columns_along_k(float to[LANE_COLUMNS][FMA_DEPTH], operand_tile b, int fragment, int k) {
  if (b.tile.dtype != ANYDIM_F32) {
    FOR_LANE_COLUMNS (j) widen_along_k(to[j], b, fragment, lane_column(j), k);
    return;
  }
  if (b.is_k_major) {
    FOR_LANE_COLUMNS (j) load_along_k(to[j], b, fragment, lane_column(j), k);
    return;
  }
  UNROLL for (int e = 0; e < FMA_DEPTH; e++) {
    float row[LANE_COLUMNS];
    load_lane_columns(row, b.tile, k + e, b.first + fragment * FRAGMENT);
    FOR_LANE_COLUMNS (j) to[j][e] = row[j];
  }
}

DEVICE void multiply_by_fma(ad_gemm_shape shape, accumulator sums[], operand_tile a, operand_tile b) {
  const int rows = warp_rows(shape) / FRAGMENT * LANE_ROWS, across = warp_columns(shape) / FRAGMENT;
  NO_UNROLL for (int k = 0; k < shape.depth; k += FMA_DEPTH) {
    float left[MOST_SIDE * LANE_ROWS][FMA_DEPTH], right[LANE_COLUMNS][FMA_DEPTH];
    UNROLL for (int i = 0; i < rows; i++) load_along_k(left[i], a, i / LANE_ROWS, lane_row(i % LANE_ROWS), k);
    UNROLL for (int n = 0; n < across; n++) {
      load_columns_along_k(right, b, n, k);
      UNROLL for (int e = 0; e < FMA_DEPTH; e++) {
        UNROLL for (int i = 0; i < rows; i++) {
          float *sum = sums[i / LANE_ROWS * across + n].at[i % LANE_ROWS];
          FOR_LANE_COLUMNS (j) sum[j] = fmaf(left[i][e], right[j][e], sum[j]);
        }
      }
    }
  }
}

#endif
