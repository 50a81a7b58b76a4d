// Copies between a matrix in global memory and a tile in shared memory.
//
// Each moves the tile's first `rows` rows, a constant power of two, from or to the matrix's element (row, column) on.
// The column is a multiple of 8. What lies outside the matrix arrives as 0, and is not stored. A staged tile may be
// read after async_commit, async_wait and a barrier.
#ifndef AD_GPU_TILE_STAGING_H
#define AD_GPU_TILE_STAGING_H

#include "gpu/tile/matrix.h"
#include "gpu/tile/tile.h"

/// The threads that share a copy. Their number is a constant power of two, and at least the chunks in a tile's row.
typedef struct {
  int member, size;
} team;

DEVICE team block_team(int threads) {
  const team all = {thread_index(), threads};
  return all;
}

DEVICE team warp_team(void) {
  const team warp = {lane_index(), WARP_LANES};
  return warp;
}

/// A thread's share of a tile: the same piece of every `row_step`th row. Neighbouring threads have neighbouring pieces.
typedef struct {
  int row, column, row_step;
} tile_share;

DEVICE tile_share share_of(shared_tile tile, int piece_columns, team threads) {
  const unsigned pieces = (unsigned)(tile.columns / piece_columns), member = (unsigned)threads.member;
  const tile_share share = {(int)(member / pieces), (int)(member % pieces) * piece_columns, threads.size / (int)pieces};
  return share;
}

/// For a matrix that is aligned, not folded, and of the tile's dtype. It takes few instructions and waits for nothing.
DEVICE void stage_aligned(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                          team threads) {
  const int element_bytes = tile_element_bytes(tile), chunk_columns = CHUNK_BYTES / element_bytes;
  const tile_share share = share_of(tile, chunk_columns, threads);
  const int bytes = count_before(matrix->columns, column + share.column, chunk_columns) * element_bytes;
  const int rows_left = count_before(matrix->rows, row, rows) - share.row;
  const char *from = matrix->data + (row + share.row) * matrix->row_bytes + (column + share.column) * element_bytes;
  UNROLL for (int r = 0; r < rows; r += share.row_step) {
    if (share.row_step > rows && share.row >= rows) break;
    const int offset = tile_offset(tile, share.row + r % 8, share.column);
    async_copy_128(tile_address_from(tile, offset, r - r % 8, 0), from, r < rows_left ? bytes : 0);
    from += share.row_step * matrix->row_bytes;
  }
}

/// For any matrix of the tile's dtype, f16 or bf16. It passes through registers.
DEVICE void stage_halves(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                         team threads) {
  enum { MOST_AT_ONCE = 4 };
  const tile_share share = share_of(tile, CHUNK_HALVES, threads);
  const int at_once = rows >= MOST_AT_ONCE * share.row_step ? MOST_AT_ONCE : 1;
  const readable_span span = readable_span_of(matrix);
  NO_UNROLL for (int r = share.row; r < rows; r += at_once * share.row_step) {
    halves_request requests[MOST_AT_ONCE];
    UNROLL for (int i = 0; i < at_once; i++) {
      requests[i] = request_halves(matrix, span, row + r + i * share.row_step, column + share.column);
    }
    UNROLL for (int i = 0; i < at_once; i++) {
      const int own = r + i * share.row_step;
      if (own < rows) shared_store_128(tile_address(tile, own, share.column), receive_halves(matrix, &requests[i]));
    }
  }
}

/// For a tile of f32, from any matrix of any float dtype.
DEVICE void stage_floats(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                         team threads) {
  const tile_share share = share_of(tile, matrix->dtype == ANYDIM_F32 ? 4 : CHUNK_HALVES, threads);
  const readable_span span = readable_span_of(matrix);
  const int count = count_before(matrix->columns, column + share.column, 4);
  const bool is_aligned = matrix_is_aligned(matrix);
  NO_UNROLL for (int r = share.row; r < rows; r += share.row_step) {
    char *to = tile_address(tile, r, share.column);
    if (matrix->dtype == ANYDIM_F32) {
      const char *from = matrix_row(matrix, row + r) + (column + share.column) * matrix->column_bytes;
      const int own = row + r < matrix->rows ? count : 0;
      if (is_aligned) {
        async_copy_128(to, from, 4 * own);
      } else {
        UNROLL for (int i = 0; i < 4; i++) async_copy_32(to + 4 * i, from + i * matrix->column_bytes, i < own ? 4 : 0);
      }
      continue;
    }
    const halves_request request = request_halves(matrix, span, row + r, column + share.column);
    const bits128 halves = receive_halves(matrix, &request);
    bits128 floats[2];
    UNROLL for (int i = 0; i < CHUNK_HALVES; i++) {
      const uint16_t half = (uint16_t)(halves.words[i / 2] >> i % 2 * 16);
      floats[i / 4].words[i % 4] = bits_of_float(widen_half(matrix->dtype, half));
    }
    shared_store_128(to, floats[0]);
    shared_store_128(tile_address(tile, r, share.column + 4), floats[1]);
  }
}

/// For any matrix of the tile's dtype, or of any float dtype if the tile is of f32.
DEVICE void stage_tile(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                       team threads) {
  if (tile.dtype == ANYDIM_F32) {
    stage_floats(tile, rows, matrix, row, column, threads);
  } else if (matrix->fold == 1 && matrix_is_aligned(matrix)) {
    stage_aligned(tile, rows, matrix, row, column, threads);
  } else {
    stage_halves(tile, rows, matrix, row, column, threads);
  }
}

/// Stores the first `columns`, a multiple of 8, of `rows` rows of an aligned matrix.
DEVICE void store_chunks(const global_matrix *matrix, int64_t row, int64_t column, shared_tile tile, int rows,
                         int columns, team threads) {
  const tile_share share = share_of(tile, CHUNK_HALVES, threads);
  if (share.column >= columns) return;
  NO_UNROLL for (int r = share.row; r < rows; r += share.row_step) {
    char *to = matrix_row(matrix, row + r) + (column + share.column) * matrix->column_bytes;
    const bits128 floats[2] = {shared_load_128(tile_address(tile, r, share.column)),
                               shared_load_128(tile_address(tile, r, share.column + 4))};
    if (matrix->dtype == ANYDIM_F32) {
      global_store_128(to, floats[0]);
      global_store_128(to + CHUNK_BYTES, floats[1]);
      continue;
    }
    bits128 halves;
    UNROLL for (int i = 0; i < 4; i++) {
      const uint32_t *pair = floats[i / 2].words + i % 2 * 2;
      halves.words[i] = pack_halves(matrix->dtype, float_of_bits(pair[0]), float_of_bits(pair[1]));
    }
    global_store_128(to, halves);
  }
}

/// Rounds a tile of f32 into any matrix of any float dtype. The team is made of whole warps.
DEVICE void store_tile(const global_matrix *matrix, int64_t row, int64_t column, shared_tile tile, int rows,
                       team threads) {
  const int own_rows = count_before(matrix->rows, row, rows);
  const int columns = count_before(matrix->columns, column, tile.columns);
  const int in_chunks = matrix_is_aligned(matrix) ? columns & -CHUNK_HALVES : 0;
  store_chunks(matrix, row, column, tile, own_rows, in_chunks, threads);
  if (in_chunks == columns) return;
  NO_UNROLL for (int r = threads.member / WARP_LANES; r < own_rows; r += threads.size / WARP_LANES) {
    char *to = matrix_row(matrix, row + r) + column * matrix->column_bytes;
    NO_UNROLL for (int c = in_chunks + lane_index(); c < columns; c += WARP_LANES) {
      global_store_element(matrix->dtype, to + c * matrix->column_bytes, shared_load_float(tile_address(tile, r, c)));
    }
  }
}

#endif
