// Rounds a tile of f32 in shared memory into a matrix in global memory, in 16-byte stores wherever its rows are dense.
//
// An unaligned row, as when each has 107 elements, falls into three parts:
//
//   head   the elements before its first 16-byte boundary
//   body   whole chunks, each shifted out of two of the tile's
//   tail   what is left
//
// Where the rows are contiguous, one row's tail and the next row's head make an aligned chunk too: a seam.
#ifndef AD_GPU_TILE_STORE_H
#define AD_GPU_TILE_STORE_H

#include "gpu/tile/staging.h"

/// A tile, and the part of a matrix that it goes to.
typedef struct {
  shared_tile tile;
  const global_matrix *matrix;
  int64_t row, column;
  int rows, columns;
  team threads;
} tile_store;

DEVICE char *stored_row(const tile_store *s, int row) {
  return matrix_row(s->matrix, s->row + row) + s->column * s->matrix->column_bytes;
}

DEVICE unsigned head_bytes_of(const char *row) { return (0u - (unsigned)(uintptr_t)row) % CHUNK_BYTES; }

/// Divides by the size of a float dtype.
DEVICE int elements_in(anydim_dtype dtype, unsigned bytes) { return (int)(bytes >> (dtype == ANYDIM_F32 ? 2 : 1)); }

/// Rounds the thread's columns, `rows` rows below its first, to one chunk of `dtype`.
DEVICE bits128 round_piece(anydim_dtype dtype, shared_tile tile, tile_share share, int rows) {
  if (dtype == ANYDIM_F32) return shared_load_128(share_address(tile, share, rows));
  // A thread loads two chunks of floats. Eight threads' first chunks would span two lines of banks and conflict, so the
  // threads in the second line load theirs in the opposite order.
  const bool is_swapped = share.column & BANK_LINE_BYTES / 4;
  float x[CHUNK_HALVES];
  UNROLL for (int half = 0; half < 2; half++) {
    const tile_share four = {share.row, share.column + 4 * (half ^ is_swapped), share.rows_apart};
    const bits128 floats = shared_load_128(share_address(tile, four, rows));
    UNROLL for (int i = 0; i < 4; i++) x[4 * half + i] = float_of_bits(floats.words[i]);
  }
  const bits128 loaded = pack_chunk(dtype, x);
  bits128 chunk;
  UNROLL for (int i = 0; i < 4; i++) chunk.words[i] = either(is_swapped, loaded.words[i ^ 2], loaded.words[i]);
  return chunk;
}

/// `dtype` and `is_aligned` are constants.
DEVICE void store_bodies(const tile_store *s, anydim_dtype dtype, bool is_aligned) {
  const int bytes = dtype == ANYDIM_F32 ? 4 : 2, chunk_columns = CHUNK_BYTES / bytes;
  // A row may have more chunks than the team has threads, as with 256 floats and one warp.
  const int columns_at_once = (int)min_i64(s->tile.columns, s->threads.size * chunk_columns);
  NO_UNROLL for (int first_column = 0; first_column < s->tile.columns; first_column += columns_at_once) {
    tile_share own = share_of(tile_at(s->tile.base, ANYDIM_F32, columns_at_once), chunk_columns, s->threads);
    own.column += first_column;
    const tile_share next = {own.row, (own.column + chunk_columns) & (s->tile.columns - 1), own.rows_apart};
    const int spare_bytes = (s->columns - own.column) * bytes - CHUNK_BYTES;
    const int rows = spare_bytes >= 0 ? s->rows - own.row : 0;
    NO_UNROLL for (int r = 0; r < rows; r += own.rows_apart) {
      char *to = stored_row(s, own.row + r) + own.column * bytes;
      const unsigned head_bytes = is_aligned ? 0 : head_bytes_of(to) & (unsigned)-bytes;
      bits128 chunk = round_piece(dtype, s->tile, own, r);
      if (!is_aligned) chunk = shift_chunks(chunk, round_piece(dtype, s->tile, next, r), head_bytes);
      if (is_aligned || (int)head_bytes <= spare_bytes) global_store_128(to + head_bytes, chunk);
    }
  }
}

/// Stores the seam before each row but the first, one to a thread.
DEVICE void store_seams(const tile_store *s) {
  const anydim_dtype dtype = s->matrix->dtype;
  NO_UNROLL for (int r = 1 + s->threads.member; r < s->rows; r += s->threads.size) {
    char *start = stored_row(s, r);
    const unsigned tail_bytes = (unsigned)((uintptr_t)start % CHUNK_BYTES);
    float x[CHUNK_HALVES];
    UNROLL for (int i = 0; i < CHUNK_HALVES; i++) {
      const int column = i - elements_in(dtype, tail_bytes);
      x[i] =
          shared_load_float(tile_address(s->tile, column < 0 ? r - 1 : r, column < 0 ? column + s->columns : column));
    }
    if (tail_bytes) global_store_128(start - tail_bytes, pack_chunk(dtype, x));
  }
}

DEVICE void store_one(const tile_store *s, int row, int column) {
  const float x = shared_load_float(tile_address(s->tile, row, column));
  global_store_element(s->matrix->dtype, stored_row(s, row) + column * s->matrix->column_bytes, x);
}

/// Stores heads and tails by single elements, with eight threads for each. With seams, only the first row's head and
/// the last row's tail are left.
DEVICE void store_heads_and_tails(const tile_store *s, bool has_seams) {
  const anydim_dtype dtype = s->matrix->dtype;
  const int element = s->threads.member % CHUNK_HALVES, row_threads = 2 * CHUNK_HALVES;
  const bool takes_tail = s->threads.member & CHUNK_HALVES;
  const int rows = has_seams ? 1 : s->rows;
  NO_UNROLL for (int r = s->threads.member / row_threads; r < rows; r += s->threads.size / row_threads) {
    const int row = has_seams && takes_tail ? s->rows - 1 : r;
    const int head = (int)min_i64(elements_in(dtype, head_bytes_of(stored_row(s, row))), s->columns);
    const int tail = (s->columns - head) & (elements_in(dtype, CHUNK_BYTES) - 1);
    if (element < (takes_tail ? tail : head)) store_one(s, row, takes_tail ? s->columns - tail + element : element);
  }
}

/// Stores the tile's first `rows` rows at the matrix's element (row, column), whose column is a multiple of 8. The
/// matrix has any layout and any float dtype, and what lies outside it is left out. The team is made of whole warps.
DEVICE void store_tile(const global_matrix *matrix, int64_t row, int64_t column, shared_tile tile, int rows,
                       team threads) {
  const tile_store s = {tile,
                        matrix,
                        row,
                        column,
                        count_before(matrix->rows, row, rows),
                        count_before(matrix->columns, column, tile.columns),
                        threads};
  const anydim_dtype dtype = matrix->dtype;
  if (matrix->column_bytes != dtype_bytes(dtype)) {
    NO_UNROLL for (unsigned i = (unsigned)threads.member; (int)i < s.rows * tile.columns; i += (unsigned)threads.size) {
      const int c = (int)(i % (unsigned)tile.columns);
      if (c < s.columns) store_one(&s, (int)(i / (unsigned)tile.columns), c);
    }
    return;
  }
  const bool is_aligned = matrix_is_aligned(matrix);
  if (is_aligned) {
    if (dtype == ANYDIM_F32) store_bodies(&s, ANYDIM_F32, true);
    if (dtype == ANYDIM_F16) store_bodies(&s, ANYDIM_F16, true);
    if (dtype == ANYDIM_BF16) store_bodies(&s, ANYDIM_BF16, true);
    if ((s.columns & (elements_in(dtype, CHUNK_BYTES) - 1)) == 0) return;
  } else {
    if (dtype == ANYDIM_F32) store_bodies(&s, ANYDIM_F32, false);
    if (dtype == ANYDIM_F16) store_bodies(&s, ANYDIM_F16, false);
    if (dtype == ANYDIM_BF16) store_bodies(&s, ANYDIM_BF16, false);
  }
  const bool has_seams = matrix->fold == 1 && s.rows > 0 && s.columns >= CHUNK_HALVES &&
                         matrix->row_bytes == s.columns * matrix->column_bytes;
  if (has_seams) store_seams(&s);
  store_heads_and_tails(&s, has_seams);
}

#endif
