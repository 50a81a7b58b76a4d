// The two products that all of attention is made of, on tensor cores or by FMA, as the block's shape says.
//
// A warp owns `warp_rows` rows, and multiplies them with a tile of `inner_rows` rows from the other side:
//
//   dot         scores[i, j] += own[i, :] · inner[j, :]       as in S = Q·Kᵀ
//   accumulate  sums[i, :]   += weights[i, j] * inner[j, :]   as in O = P·V
//
// Both results are in registers, as row-major arrays of fragments. Fragments past the head dim are skipped, so the work
// is that of the dim rounded up to 16, and on tensor cores to at least half the width.
#ifndef AD_GPU_KERNELS_ATTENTION_PRODUCTS_H
#define AD_GPU_KERNELS_ATTENTION_PRODUCTS_H

#include "gpu/kernels/attention_tensors.h"

/// The most fragments in any shape. An array's elements that a shape leaves unused cost nothing.
enum { MOST_DOWN = 2, MOST_SCORES = 16, MOST_SUMS = 16 };

DEVICE int fragments_down(ad_attention_shape shape) { return shape.warp_rows / FRAGMENT; }
DEVICE int scores_across(ad_attention_shape shape) { return shape.inner_rows / FRAGMENT; }
DEVICE int sums_across(ad_attention_shape shape) { return shape.slice / FRAGMENT; }
DEVICE int score_fragments(ad_attention_shape shape) { return fragments_down(shape) * scores_across(shape); }
DEVICE int sum_fragments(ad_attention_shape shape) { return fragments_down(shape) * sums_across(shape); }

DEVICE team team_of(ad_attention_shape shape) { return block_team(shape.warps * WARP_LANES); }

/// For a copy in a rare branch, so that its addresses are not hoisted out of the main loop.
DEVICE team opaque_team(team threads) {
  threads.member = opaque(threads.member) & (threads.size - 1);
  return threads;
}

DEVICE int first_warp_row(ad_attention_shape shape) { return shape.warps > 1 ? warp_index() * shape.warp_rows : 0; }

/// Takes the next piece of shared memory.
DEVICE char *take_bytes(char **next, int bytes) {
  *next += bytes;
  return *next - bytes;
}

DEVICE shared_tile take_tile(char **next, ad_attention_shape shape, int rows) {
  return tile_at(take_bytes(next, rows_bytes(shape, rows)), shape.dtype, shape.width);
}

/// The warp's rows of the tile through which the FMA kernels pass their weights.
DEVICE shared_tile take_weights(char **next, ad_attention_shape shape) {
  const shared_tile all = tile_at(take_bytes(next, weights_bytes(shape)), ANYDIM_F32, shape.inner_rows);
  return tile_from_row(all, first_warp_row(shape));
}

/// On tensor cores, the matrix must have rows of whole, aligned chunks.
DEVICE transfer transfer_of_rows(ad_attention_shape shape, shared_tile tile, int rows, const global_matrix *matrix,
                                 int row, int column) {
  return transfer_of(tile, rows, matrix, wide(row), wide(column), team_of(shape), shape.dtype != ANYDIM_F32);
}

DEVICE void stage_rows(ad_attention_shape shape, shared_tile tile, int rows, const global_matrix *matrix, int row,
                       int column) {
  const transfer whole = transfer_of_rows(shape, tile, rows, matrix, row, column);
  stage_at_once(&whole);
}

/// Waits for all staged tiles. Its barrier also means that every warp has finished reading the previous ones.
DEVICE void await_tiles(void) {
  async_wait(0);
  block_barrier();
}

/// Whether a fragment that starts at `column` lies past the head dim. A dim of up to half the width takes a narrower
/// kernel if there is one, so the first half is never skipped. With no branches there, the compiler can overlap its
/// loads with its multiplies.
DEVICE bool is_beyond(int column, int columns, int width) {
  return column >= width / 2 && column >= same_in_warp(columns);
}

/// Whether the second half of the width is also compiled without branches, for dims that reach its last fragment. That
/// pays where each branch guards few multiplies, and the kernel has the registers.
DEVICE bool has_branchless_path(ad_attention_shape shape) {
  return FAMILY == AD_NVIDIA && !is_for_decoding(shape) && shape.warp_rows == FRAGMENT && shape.width == 128;
}

/// Multiplies columns `first` up to `end`, both constants, and stops at the head dim.
DEVICE void dot_columns(ad_attention_shape shape, accumulator scores[], shared_tile own, shared_tile inner, int first,
                        int end, int dim) {
  const int down = fragments_down(shape), across = scores_across(shape);
  UNROLL for (int k = first; k < end; k += FRAGMENT) {
    if (is_beyond(k, dim, shape.width)) break;
    operand_a a[MOST_DOWN];
    UNROLL for (int m = 0; m < down; m++) a[m] = load_a(own, m * FRAGMENT, k);
    UNROLL for (int n = 0; n < across; n++) {
      const operand_b b = load_b_transposed(inner, n * FRAGMENT, k);
      UNROLL for (int m = 0; m < down; m++) multiply_add(shape.dtype, &scores[m * across + n], a[m], b);
    }
  }
}

DEVICE void dot_on_tensor_cores(ad_attention_shape shape, accumulator scores[], shared_tile own, shared_tile inner,
                                int dim) {
  const int width = shape.width, ragged_end = has_branchless_path(shape) ? width - FRAGMENT : width;
  dot_columns(shape, scores, own, inner, 0, width / 2, dim);
  if (has_branchless_path(shape) && dim > ragged_end) {
    dot_columns(shape, scores, own, inner, width / 2, width, width);
  } else {
    dot_columns(shape, scores, own, inner, width / 2, ragged_end, dim);
  }
}

/// Columns k to k + 3 of row `first + lane_part` of a tile of f32.
DEVICE bits128 load_four(shared_tile tile, int first, int lane_part, int k) {
  return shared_load_128(tile_address_from(tile, tile_offset(tile, lane_part, 0), first, k));
}

DEVICE void dot_by_fma(ad_attention_shape shape, accumulator scores[], shared_tile own, shared_tile inner, int dim) {
  const int down = fragments_down(shape), across = scores_across(shape);
  NO_UNROLL for (int k = 0; k < dim && k < shape.width; k += 4) {
    bits128 a[MOST_DOWN][LANE_ROWS];
    UNROLL for (int m = 0; m < down; m++) {
      FOR_LANE_ROWS (i) a[m][i] = load_four(own, m * FRAGMENT, lane_row(i), k);
    }
    UNROLL for (int n = 0; n < across; n++) {
      FOR_LANE_COLUMNS (j) {
        const bits128 b = load_four(inner, n * FRAGMENT, lane_column(j), k);
        UNROLL for (int row = 0; row < down * LANE_ROWS; row++) {
          const int m = row / LANE_ROWS, i = row % LANE_ROWS;
          float *sum = &scores[m * across + n].at[i][j];
          UNROLL for (int e = 0; e < 4; e++) *sum =
              fmaf(float_of_bits(a[m][i].words[e]), float_of_bits(b.words[e]), *sum);
        }
      }
    }
  }
}

/// `own` is the whole block's tile, from which each warp takes its rows.
DEVICE void dot(ad_attention_shape shape, accumulator scores[], shared_tile own, shared_tile inner, int dim) {
  const shared_tile of_warp = tile_from_row(own, first_warp_row(shape));
  if (shape.dtype == ANYDIM_F32) {
    dot_by_fma(shape, scores, of_warp, inner, dim);
  } else {
    dot_on_tensor_cores(shape, scores, of_warp, inner, dim);
  }
}

/// Only the FMA kernels take a head dim that is wider than their tiles.
DEVICE bool is_in_pieces(ad_attention_shape shape, int dim) { return shape.dtype == ANYDIM_F32 && dim > shape.width; }

/// As dot, from global memory: both sides are staged through the two tiles, `width` columns at a time.
DEVICE void dot_in_pieces(ad_attention_shape shape, accumulator scores[], shared_tile own_tile, shared_tile inner_tile,
                          const global_matrix *own, int own_row, const global_matrix *inner, int inner_row) {
  NO_UNROLL for (int column = 0; column < own->columns; column += shape.width) {
    block_barrier();
    stage_rows(shape, own_tile, own_rows(shape), own, own_row, column);
    stage_rows(shape, inner_tile, shape.inner_rows, inner, inner_row, column);
    async_commit();
    await_tiles();
    dot(shape, scores, own_tile, inner_tile, (int)own->columns - column);
  }
}

/// Most of a long row's probabilities are below 2^-14, and so subnormal in f16. On a card that flushes those,
/// `accumulate` first multiplies them by this gain, and its caller must divide the sums by it.
DEVICE float probability_gain(ad_attention_shape shape) {
  return FLUSHES_SUBNORMALS && shape.dtype == ANYDIM_F16 ? 0x1p15f : 1;
}

typedef enum { PROBABILITIES, GRADIENTS } weights_kind; ///< Probabilities lie in 0..1, so they can take that gain.

/// Computes columns `first` up to `end` of the sums, both constants, and stops at `columns`.
DEVICE void accumulate_columns(ad_attention_shape shape, accumulator sums[], const operand_a a[], weights_kind kind,
                               shared_tile inner, int first, int end, int columns) {
  const int down = fragments_down(shape), deep = scores_across(shape), across = sums_across(shape);
  UNROLL for (int n = first / FRAGMENT; n < end / FRAGMENT; n++) {
    if (is_beyond(n * FRAGMENT, columns, shape.slice)) break;
    UNROLL for (int k = 0; k < deep; k++) {
      const operand_b b = load_b(inner, k * FRAGMENT, n * FRAGMENT);
      UNROLL for (int m = 0; m < down; m++) {
        if (kind == PROBABILITIES) multiply_add(shape.dtype, &sums[m * across + n], a[m * deep + k], b);
        if (kind == GRADIENTS) multiply_add_tiny(shape.dtype, &sums[m * across + n], a[m * deep + k], b);
      }
    }
  }
}

DEVICE void accumulate_on_tensor_cores(ad_attention_shape shape, accumulator sums[], const accumulator weights[],
                                       weights_kind kind, shared_tile inner, int columns) {
  operand_a a[MOST_SCORES];
  UNROLL for (int f = 0; f < score_fragments(shape); f++) {
    accumulator own = weights[f];
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) own.at[i][j] *= kind == PROBABILITIES ? probability_gain(shape) : 1;
    }
    a[f] = operand_of(shape.dtype, &own);
  }
  const int width = shape.slice, ragged_end = has_branchless_path(shape) ? width - FRAGMENT : width;
  accumulate_columns(shape, sums, a, kind, inner, 0, width / 2, columns);
  if (has_branchless_path(shape) && columns > ragged_end) {
    accumulate_columns(shape, sums, a, kind, inner, width / 2, width, width);
  } else {
    accumulate_columns(shape, sums, a, kind, inner, width / 2, ragged_end, columns);
  }
}

DEVICE void accumulate_by_fma(ad_attention_shape shape, accumulator sums[], shared_tile weights, shared_tile inner,
                              int columns) {
  enum { AT_ONCE = 8 }; // The period of the swizzle, so that the addresses are the same each time round.
  const int down = fragments_down(shape), across = sums_across(shape);
  NO_UNROLL for (int k = 0; k < shape.inner_rows; k += AT_ONCE) {
    bits128 a[MOST_DOWN * LANE_ROWS][AT_ONCE / 4];
    UNROLL for (int row = 0; row < down * LANE_ROWS; row++) {
      UNROLL for (int e = 0; e < AT_ONCE; e += 4) {
        a[row][e / 4] = load_four(weights, row / LANE_ROWS * FRAGMENT, lane_row(row % LANE_ROWS), k + e);
      }
    }
    UNROLL for (int n = 0; n < across; n++) {
      if (n * FRAGMENT >= columns) break;
      UNROLL for (int e = 0; e < AT_ONCE; e++) {
        float b[LANE_COLUMNS];
        load_lane_columns(b, tile_from_row(inner, k), e, n * FRAGMENT);
        UNROLL for (int row = 0; row < down * LANE_ROWS; row++) {
          float *sum = sums[row / LANE_ROWS * across + n].at[row % LANE_ROWS];
          FOR_LANE_COLUMNS (j) sum[j] = fmaf(float_of_bits(a[row][e / 4].words[e % 4]), b[j], sum[j]);
        }
      }
    }
  }
}

/// Stores `down` x `across` fragments to a tile that only this warp uses. The warp may then read it.
DEVICE void store_fragments(shared_tile tile, const accumulator fragments[], int down, int across) {
  warp_barrier();
  UNROLL for (int f = 0; f < down * across; f++) {
    store_accumulator(tile, f / across * FRAGMENT, f % across * FRAGMENT, &fragments[f]);
  }
  warp_barrier();
}

/// Adds to the block's slice of the sums, which starts at `first_column` of `dim`. On tensor cores `inner` has all the
/// columns, and for FMA only the slice's.
DEVICE void accumulate(ad_attention_shape shape, accumulator sums[], const accumulator weights[], weights_kind kind,
                       shared_tile scratch, shared_tile inner, int first_column, int dim) {
  if (shape.dtype == ANYDIM_F32) {
    store_fragments(scratch, weights, fragments_down(shape), scores_across(shape));
    accumulate_by_fma(shape, sums, scratch, inner, dim - first_column);
  } else {
    accumulate_on_tensor_cores(shape, sums, weights, kind, tile_from_column(inner, first_column), dim - first_column);
  }
}

/// Stores a block's sums to global memory. They are staged at the start of shared memory, which no warp may still be
/// reading. Each warp stages 16 rows of up to 128 columns at a time, so they fit where the block's tiles were.
DEVICE void store_sums(ad_attention_shape shape, const accumulator sums[], const global_matrix *matrix, int row,
                       int column) {
  const int columns = shape.slice < 128 ? shape.slice : 128, across = columns / FRAGMENT;
  const shared_tile all = tile_at(shared_memory(), ANYDIM_F32, columns);
  const int warp_row = opaque(first_warp_row(shape));
  const shared_tile own = tile_from_row(all, warp_row / fragments_down(shape));
  const int iterations = sum_fragments(shape) / across; // One or two.
  NO_UNROLL for (int iteration = 0; iteration < iterations; iteration++) {
    if (iteration == 0) store_fragments(own, sums, 1, across);
    if (iteration == 1) store_fragments(own, sums + across, 1, across);
    const int down = fragments_down(shape) > 1 ? iteration : 0;
    store_tile(matrix, row + warp_row + down * FRAGMENT, column + (iteration - down) * columns, own, FRAGMENT,
               opaque_team(warp_team()));
  }
}

#endif
