// Staging: copies from a matrix in global memory to a tile in shared memory. store.h has the way back.
//
// Each stage_ function fills the tile's first `rows` rows, a constant power of two, from the matrix's element (row,
// column) on. The column is a multiple of 8. What lies outside the matrix arrives as 0. A staged tile may be read after
// async_commit, async_wait and a barrier.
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

/// For a warp, or the whole block.
DEVICE void team_barrier(team threads) {
  if (threads.size == WARP_LANES) {
    warp_barrier();
  } else {
    block_barrier();
  }
}

/// A thread's share of a tile: the same few columns of the rows `row`, `row + rows_apart` and so on. Neighbouring
/// threads have neighbouring columns, so their accesses coalesce.
typedef struct {
  int row, column, rows_apart;
} tile_share;

DEVICE tile_share share_of(shared_tile tile, int piece_columns, team threads) {
  const unsigned pieces = (unsigned)(tile.columns / piece_columns), member = (unsigned)threads.member;
  const tile_share share = {(int)(member / pieces), (int)(member % pieces) * piece_columns, threads.size / (int)pieces};
  return share;
}

/// The address of the thread's columns, `rows` rows below its first. `rows` is a constant.
DEVICE char *share_address(shared_tile tile, tile_share share, int rows) {
  return tile_address_from(tile, tile_offset(tile, share.row + rows % 8, share.column), rows - rows % 8, 0);
}

/// Copies the first `bytes` of each of the thread's chunks. Evenly spaced rows need a bounds check only in the last
/// tile.
DEVICE void stage_share(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                        tile_share share, int bytes) {
  const int64_t column_bytes = (column + share.column) * tile_element_bytes(tile);
  if (share.rows_apart > rows && share.row >= rows) return;
  // Without cp.async, loads overlap only if no branch lies between them, so partial chunks take the slow loop.
  if (has_evenly_spaced_rows(matrix) && row + rows <= matrix->rows && (HAS_ASYNC_COPIES || bytes == CHUNK_BYTES)) {
    const char *from = matrix_row(matrix, row + share.row) + column_bytes;
    UNROLL for (int r = 0; r < rows; r += share.rows_apart, from += share.rows_apart * matrix->row_bytes) {
      async_copy_128(share_address(tile, share, r), from, bytes);
    }
  } else {
    NO_UNROLL for (int r = share.row; r < rows; r += share.rows_apart) {
      const char *from = matrix_row(matrix, row + r) + column_bytes;
      async_copy_128(tile_address(tile, r, share.column), from, row + r < matrix->rows ? bytes : 0);
    }
  }
}

/// For a matrix that is aligned and of the tile's dtype. It takes few instructions and waits for nothing.
DEVICE void stage_aligned(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                          team threads) {
  const int chunk_columns = CHUNK_BYTES / tile_element_bytes(tile);
  const tile_share share = share_of(tile, chunk_columns, threads);
  const int columns = count_before(matrix->columns, column + share.column, chunk_columns);
  stage_share(tile, rows, matrix, row, column, share, columns * tile_element_bytes(tile));
}

/// Likewise, for rows whose last chunk is whole or padded with zeros. This takes fewer instructions still, since a
/// cp.async of part of a chunk costs extra address arithmetic.
DEVICE void stage_padded(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                         team threads) {
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a tile's dtype has a size.
  const tile_share share = share_of(tile, CHUNK_BYTES / tile_element_bytes(tile), threads);
  stage_share(tile, rows, matrix, row, column, share, column + share.column < matrix->columns ? CHUNK_BYTES : 0);
}

/// As stage_aligned, but also for paged rows. Its loop is rolled, and overlaps the page look-ups of a few rows.
DEVICE void stage_pages(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                        team threads) {
  enum { MOST_AT_ONCE = HAS_ASYNC_COPIES ? 2 : 4 };
  const int chunk_columns = CHUNK_BYTES / tile_element_bytes(tile);
  const tile_share share = share_of(tile, chunk_columns, threads);
  const int bytes = count_before(matrix->columns, column + share.column, chunk_columns) * tile_element_bytes(tile);
  const int at_once = rows >= MOST_AT_ONCE * share.rows_apart ? MOST_AT_ONCE : 1;
  NO_UNROLL for (int r = share.row; r < rows; r += at_once * share.rows_apart) {
    char *to[MOST_AT_ONCE];
    const char *from[MOST_AT_ONCE];
    UNROLL for (int i = 0; i < at_once; i++) {
      to[i] = tile_address(tile, r + i * share.rows_apart, share.column);
      from[i] = folded_row(matrix, row + r + i * share.rows_apart) + (column + share.column) * tile_element_bytes(tile);
    }
    const int rows_left = (int)(matrix->rows - row) - r;
    if (!HAS_ASYNC_COPIES && bytes == CHUNK_BYTES && rows_left > (at_once - 1) * share.rows_apart) {
      UNROLL for (int i = 0; i < at_once; i++) async_copy_128(to[i], from[i], CHUNK_BYTES);
    } else {
      UNROLL for (int i = 0; i < at_once; i++)
          async_copy_128(to[i], from[i], rows_left > i * share.rows_apart ? bytes : 0);
    }
  }
}

/// For any matrix of the tile's dtype, f16 or bf16. It passes through registers.
DEVICE void stage_halves(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                         team threads) {
  enum { MOST_AT_ONCE = FAMILY == AD_NVIDIA ? 4 : 2 }; // On AMD, each request's conditions take scalar registers.
  const tile_share share = share_of(tile, CHUNK_HALVES, threads);
  const int at_once = rows >= MOST_AT_ONCE * share.rows_apart ? MOST_AT_ONCE : 1;
  const readable_range readable = readable_range_of(matrix);
  NO_UNROLL for (int r = share.row; r < rows; r += at_once * share.rows_apart) {
    halves_request requests[MOST_AT_ONCE];
    UNROLL for (int i = 0; i < at_once; i++) {
      requests[i] = request_halves(matrix, readable, row + r + i * share.rows_apart, column + share.column);
    }
    UNROLL for (int i = 0; i < at_once; i++) {
      const int own = r + i * share.rows_apart;
      if (own < rows) shared_store_128(tile_address(tile, own, share.column), receive_halves(matrix, &requests[i]));
    }
  }
}

/// For a tile of f32, from any matrix of any float dtype.
DEVICE void stage_floats(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                         team threads) {
  const tile_share share = share_of(tile, matrix->dtype == ANYDIM_F32 ? 4 : CHUNK_HALVES, threads);
  const readable_range readable = readable_range_of(matrix);
  const int count = count_before(matrix->columns, column + share.column, 4);
  NO_UNROLL for (int r = share.row; r < rows; r += share.rows_apart) {
    char *to = tile_address(tile, r, share.column);
    if (matrix->dtype == ANYDIM_F32) {
      const char *from = matrix_row(matrix, row + r) + (column + share.column) * matrix->column_bytes;
      const int own = row + r < matrix->rows ? count : 0;
      UNROLL for (int i = 0; i < 4; i++) async_copy_32(to + 4 * i, from + i * matrix->column_bytes, i < own ? 4 : 0);
      continue;
    }
    const halves_request request = request_halves(matrix, readable, row + r, column + share.column);
    const bits128 halves = receive_halves(matrix, &request);
    // A thread stores two chunks. Eight threads' first chunks would span two lines of banks and conflict, so the
    // threads in the second line store theirs in the opposite order.
    UNROLL for (int half = 0; half < 2; half++) {
      const bool is_second = half != share.column * 4 / BANK_LINE_BYTES % 2;
      bits128 floats;
      UNROLL for (int i = 0; i < 4; i++) {
        const uint32_t pair = is_second ? halves.words[2 + i / 2] : halves.words[i / 2];
        floats.words[i] = bits_of_float(widen_half(matrix->dtype, (uint16_t)(pair >> i % 2 * 16)));
      }
      shared_store_128(tile_address(tile, r, share.column + 4 * is_second), floats);
    }
  }
}

/// For any matrix of the tile's dtype, or of any float dtype if the tile is of f32.
DEVICE void stage_tile(shared_tile tile, int rows, const global_matrix *matrix, int64_t row, int64_t column,
                       team threads) {
  if (matrix->dtype == tile.dtype && matrix_is_aligned(matrix)) {
    stage_aligned(tile, rows, matrix, row, column, threads);
  } else if (tile.dtype == ANYDIM_F32) {
    stage_floats(tile, rows, matrix, row, column, threads);
  } else {
    stage_halves(tile, rows, matrix, row, column, threads);
  }
}

#endif
