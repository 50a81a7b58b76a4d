// A matrix in global memory, of any strides and alignment, and how to read 16 bytes of a row at once.
#ifndef AD_GPU_TILE_MATRIX_H
#define AD_GPU_TILE_MATRIX_H

#include "base/sizes.h"
#include "gpu/tile/elements.h"
#include "gpu/tile/shared_tile.h"

/// A list of i32 page numbers, which are clamped to 0..last.
typedef struct {
  const char *numbers; ///< NULL for a matrix that is not in pages.
  int64_t stride_bytes;
  int last;
} page_list;

typedef struct {
  char *data;
  anydim_dtype dtype;
  int64_t rows, columns;
  int64_t row_bytes, column_bytes; ///< The strides.
  /// The rows may count two axes, such as query and head under GQA, or page and key. There are then fewer than 2^31
  /// rows, and row r is at r / fold * row_bytes + r % fold * fold_bytes.
  int fold;
  int64_t fold_bytes;
  page_list pages; ///< In a paged KV cache, a page is `fold` rows, and row r is in page pages[r / fold].
} global_matrix;

/// The strides count elements.
DEVICE global_matrix matrix_at(void *data, anydim_dtype dtype, int64_t rows, int64_t columns, int64_t row_stride,
                               int64_t column_stride) {
  const int64_t bytes = dtype_bytes(dtype);
  const global_matrix matrix = {(char *)data,          dtype, rows, columns,     row_stride * bytes,
                                column_stride * bytes, 1,     0,    {NULL, 0, 0}};
  return matrix;
}

DEVICE bool has_evenly_spaced_rows(const global_matrix *matrix) { return matrix->fold == 1 && !matrix->pages.numbers; }

DEVICE unsigned page_at(page_list pages, unsigned entry) {
  const int number = (int)global_load_32(pages.numbers + entry * pages.stride_bytes);
  return (unsigned)(number < 0 ? 0 : number < pages.last ? number : pages.last);
}

/// For any matrix of fewer than 2^31 rows. No page is looked up for a row beyond the last.
DEVICE char *folded_row(const global_matrix *matrix, int64_t row) {
  unsigned outer = (unsigned)row / (unsigned)matrix->fold;
  const unsigned inner = (unsigned)row % (unsigned)matrix->fold;
  if (matrix->pages.numbers) outer = row < matrix->rows ? page_at(matrix->pages, outer) : 0;
  return matrix->data + outer * matrix->row_bytes + inner * matrix->fold_bytes;
}

DEVICE char *matrix_row(const global_matrix *matrix, int64_t row) {
  return has_evenly_spaced_rows(matrix) ? matrix->data + row * matrix->row_bytes : folded_row(matrix, row);
}

/// Whether each row is dense and starts on a 16-byte boundary.
DEVICE bool matrix_is_aligned(const global_matrix *matrix) {
  const uint64_t starts = (uintptr_t)matrix->data | (uint64_t)matrix->row_bytes | (uint64_t)matrix->fold_bytes;
  return matrix->column_bytes == dtype_bytes(matrix->dtype) && starts % CHUNK_BYTES == 0;
}

/// How many of the `most` indices from `first` on are below `end`.
DEVICE int count_before(int64_t end, int64_t first, int most) { return (int)clamp_i64(end - first, 0, most); }

// Unaligned loads. Eight 16-bit elements at any address lie within two aligned chunks, which are loaded whole and
// shifted in registers. Where that would read outside the matrix, they are loaded one by one. request_halves issues the
// loads and receive_halves uses them, so that several can be in flight.

enum { CHUNK_HALVES = CHUNK_BYTES / 2 };

/// The addresses from the matrix's first byte to its last. Empty if its rows are not dense.
typedef struct {
  uintptr_t first, end;
} readable_range;

DEVICE readable_range readable_range_of(const global_matrix *matrix) {
  const int64_t outer_rows = matrix->fold == 1 ? matrix->rows : (unsigned)matrix->rows / (unsigned)matrix->fold;
  const int64_t last_outer = matrix->pages.numbers ? matrix->pages.last : outer_rows - 1;
  const int64_t outer = last_outer * matrix->row_bytes, inner = (matrix->fold - 1) * matrix->fold_bytes;
  const uintptr_t data = (uintptr_t)matrix->data;
  const readable_range readable = {data + (uintptr_t)(min_i64(outer, 0) + min_i64(inner, 0)),
                                   data + (uintptr_t)(max_i64(outer, 0) + max_i64(inner, 0) + 2 * matrix->columns)};
  const readable_range none = {0, 0};
  return matrix->column_bytes == 2 ? readable : none;
}

typedef struct {
  const char *from;
  int count; ///< Of the eight, how many are in the matrix.
  bool is_loaded;
  bits128 low, high;
} halves_request;

DEVICE halves_request request_halves(const global_matrix *matrix, readable_range readable, int64_t row,
                                     int64_t column) {
  const char *from = matrix_row(matrix, row) + column * matrix->column_bytes;
  const int count = row < matrix->rows ? count_before(matrix->columns, column, CHUNK_HALVES) : 0;
  const int skew = (int)((uintptr_t)from % CHUNK_BYTES);
  const bool straddles = skew + 2 * count > CHUNK_BYTES;
  const uintptr_t first = (uintptr_t)(from - skew), end = first + (straddles ? 2 * CHUNK_BYTES : CHUNK_BYTES);
  halves_request request = {from, count, count > 0 && first >= readable.first && end <= readable.end, {{0}}, {{0}}};
  if (request.is_loaded) request.low = global_load_128(from - skew);
  if (request.is_loaded && straddles) request.high = global_load_128(from - skew + CHUNK_BYTES);
  return request;
}

DEVICE bits128 gather_halves(const char *from, int64_t stride_bytes, int count) {
  bits128 halves = {{0}};
  UNROLL for (int i = 0; i < CHUNK_HALVES; i++, from += stride_bytes) {
    if (i < count) halves.words[i / 2] |= (uint32_t)global_load_16(from) << i % 2 * 16;
  }
  return halves;
}

/// A select between values. Given `first ? x[i] : x[j]`, clang would select the index, which forces the array out of
/// registers.
DEVICE uint32_t either(bool first, uint32_t a, uint32_t b) { return first ? a : b; }

/// The 16 bytes that start `skew` bytes, an even number below 16, into two chunks. Registers cannot be indexed, so the
/// shift is made of one by 8 bytes, one by 4 and one by 2.
DEVICE bits128 shift_chunks(bits128 low, bits128 high, unsigned skew) {
  uint32_t words[8];
  UNROLL for (int i = 0; i < 8; i++) words[i] = i < 4 ? low.words[i % 4] : high.words[i % 4];
  UNROLL for (int i = 0; i < 6; i++) words[i] = either(skew & 8, words[i + 2], words[i]);
  UNROLL for (int i = 0; i < 5; i++) words[i] = either(skew & 4, words[i + 1], words[i]);
  bits128 shifted;
  UNROLL for (int i = 0; i < 4; i++) {
    shifted.words[i] = (uint32_t)(((uint64_t)words[i + 1] << 32 | words[i]) >> (skew & 2) * 8);
  }
  return shifted;
}

/// The eight elements of a request, with zeros for those outside the matrix.
DEVICE bits128 receive_halves(const global_matrix *matrix, const halves_request *request) {
  if (!request->is_loaded && request->count > 0)
    return gather_halves(request->from, matrix->column_bytes, request->count);

  bits128 halves = shift_chunks(request->low, request->high, (unsigned)((uintptr_t)request->from % CHUNK_BYTES));
  UNROLL for (int i = 0; i < 4; i++) {
    const uint32_t pair = halves.words[i];
    halves.words[i] = request->count > 2 * i + 1 ? pair : request->count > 2 * i ? pair & 0xffff : 0;
  }
  return halves;
}

#endif
