// A copy from global to shared memory in two halves, so that the warps can multiply between its start and its finish.
//
// With cp.async, start_transfer issues the whole copy. Without it, start_transfer loads the thread's share into
// registers, and finish_transfer stores that. So no warp may still be reading the tile at the finish, nor with
// HAS_ASYNC_COPIES at the start. The new contents may be read after the finish, async_commit, async_wait and a barrier.
#ifndef AD_GPU_TILE_TRANSFER_H
#define AD_GPU_TILE_TRANSFER_H

#include "gpu/tile/staging.h"
#include "gpu/tile/store.h"

/// The most chunks that a thread holds in registers between start and finish. A larger share is copied entirely at the
/// finish, as is a tile with partial chunks or with rows past the matrix's end.
enum { MOST_HELD_CHUNKS = FAMILY == AD_CDNA ? 8 : 4 };

typedef struct {
  shared_tile tile;
  int rows;
  global_matrix matrix;
  int64_t row, column;
  team threads;
  bool is_padded; ///< A constant: the matrix meets stage_padded's conditions.
  /// A constant, for a padded matrix where the rows past its end affect no stored result. They are then clamped to the
  /// last row instead of being zero-filled, so a ragged tile runs the same instructions as a whole one.
  bool repeats_last_row;
  bool is_held;
  bits128 chunks[MOST_HELD_CHUNKS];
} transfer;

DEVICE transfer transfer_of(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                            team threads, bool is_padded) {
  const transfer planned = {tile, rows, *matrix, row, column, threads, is_padded, false, false, {{{0}}}};
  return planned;
}

DEVICE int64_t wide_same_in_warp(int64_t x) {
  return (int64_t)((uint64_t)(unsigned)same_in_warp((int)(x >> 32)) << 32 | (unsigned)same_in_warp((int)x));
}

// NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a tile's dtype has a size.
DEVICE int chunk_columns_of(const transfer *t) { return CHUNK_BYTES / tile_element_bytes(t->tile); }

/// The global address of the thread's chunk `rows` rows below its first.
DEVICE const char *source_of(const transfer *t, tile_share share, int rows) {
  const int64_t row = t->row + share.row + rows;
  return matrix_row(&t->matrix, t->repeats_last_row ? min_i64(row, t->matrix.rows - 1) : row) +
         (t->column + share.column) * tile_element_bytes(t->tile);
}

DEVICE void stage_repeating(const transfer *t) {
  const tile_share share = share_of(t->tile, chunk_columns_of(t), t->threads);
  const int bytes = t->column + share.column < t->matrix.columns ? CHUNK_BYTES : 0;
  if (share.rows_apart > t->rows && share.row >= t->rows) return;
  UNROLL for (int r = 0; r < t->rows; r += share.rows_apart) {
    async_copy_128(share_address(t->tile, share, r), source_of(t, share, r), bytes);
  }
}

/// Does the work of both the start and the finish.
DEVICE void stage_at_once(const transfer *t) {
  if (t->repeats_last_row) {
    stage_repeating(t);
  } else if (t->is_padded) {
    stage_padded(t->tile, t->rows, &t->matrix, t->row, t->column, t->threads);
  } else {
    // stage_tile has several paths, and takes one. Passing the fields through same_in_warp keeps AMD's compiler from
    // hoisting what the other paths need into registers.
    global_matrix matrix = t->matrix;
    matrix.rows = wide_same_in_warp(matrix.rows);
    matrix.columns = wide_same_in_warp(matrix.columns);
    matrix.row_bytes = wide_same_in_warp(matrix.row_bytes);
    matrix.column_bytes = wide_same_in_warp(matrix.column_bytes);
    matrix.dtype = (anydim_dtype)same_in_warp(matrix.dtype);
    stage_tile(t->tile, t->rows, &matrix, t->row, t->column, t->threads);
  }
}

DEVICE void start_transfer(transfer *t) {
  if (HAS_ASYNC_COPIES) {
    stage_at_once(t);
    return;
  }
  const global_matrix *matrix = &t->matrix;
  const tile_share share = share_of(t->tile, chunk_columns_of(t), t->threads);
  const bool has_whole_chunks = t->is_padded || (matrix->dtype == t->tile.dtype && matrix_is_aligned(matrix) &&
                                                 matrix->columns % chunk_columns_of(t) == 0);
  const bool has_all_rows = t->repeats_last_row || t->row + t->rows <= matrix->rows;
  t->is_held = t->rows <= MOST_HELD_CHUNKS * share.rows_apart && has_whole_chunks && has_all_rows;
  if (!t->is_held || share.row >= t->rows || t->column + share.column >= matrix->columns) return;
  UNROLL for (int i = 0; i < MOST_HELD_CHUNKS; i++) {
    const int r = i * share.rows_apart;
    if (r < t->rows) t->chunks[i] = global_load_128(source_of(t, share, r));
  }
}

DEVICE void finish_transfer(const transfer *t) {
  if (HAS_ASYNC_COPIES) return;
  if (!t->is_held) {
    stage_at_once(t);
    return;
  }
  const tile_share share = share_of(t->tile, chunk_columns_of(t), t->threads);
  if (share.rows_apart > t->rows && share.row >= t->rows) return;
  UNROLL for (int i = 0; i < MOST_HELD_CHUNKS; i++) {
    const int r = i * share.rows_apart;
    if (r < t->rows) shared_store_128(share_address(t->tile, share, r), t->chunks[i]);
  }
}

#endif
