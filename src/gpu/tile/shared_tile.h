// A matrix in shared memory, swizzled so that both its rows and its columns can be read without bank conflicts.
#ifndef AD_GPU_TILE_SHARED_TILE_H
#define AD_GPU_TILE_SHARED_TILE_H

#include "base/dtype.h"
#include "gpu/tile/instructions.h"

enum {
  FRAGMENT = 16,         ///< The rows, and the columns, of what a warp multiplies at once.
  CHUNK_BYTES = 16,      ///< The widest access. The swizzle moves whole chunks.
  BANK_LINE_BYTES = 128, ///< Shared memory's 32 banks of 4 bytes.
};

typedef struct {
  char *base; ///< A multiple of 128 bytes into shared memory.
  anydim_dtype dtype;
  int columns;       ///< A power of two, from 16.
  bool is_for_wgmma; ///< A constant. If set, rows are 128 bytes long, in wgmma's 128-byte swizzle.
} shared_tile;

DEVICE shared_tile tile_at(char *base, anydim_dtype dtype, int columns) {
  const shared_tile tile = {base, dtype, columns, false};
  return tile;
}

DEVICE int tile_element_bytes(shared_tile tile) { return (int)dtype_bytes(tile.dtype); }
DEVICE int tile_row_bytes(shared_tile tile) { return tile.columns * tile_element_bytes(tile); }

/// The tile from `row` on, a multiple of 8.
DEVICE shared_tile tile_from_row(shared_tile tile, int row) {
  tile.base += row * tile_row_bytes(tile);
  return tile;
}

/// The tile from `column` on, which must be a multiple of 128 bytes into the row.
DEVICE shared_tile tile_from_column(shared_tile tile, int column) {
  tile.base += column * tile_element_bytes(tile);
  return tile;
}

/// The XOR swizzle: what a byte's offset within `row` is XORed with. One chunk from each of 8 rows, as ldmatrix reads
/// them, then covers all 32 banks. The row number's bits are rotated first, so that two adjacent chunks from each of 4
/// rows do too. Rows of under 128 bytes that share a line of banks share a swizzle.
DEVICE int tile_swizzle(shared_tile tile, int row) {
  if (tile.is_for_wgmma) return (int)((unsigned)row % 8 * CHUNK_BYTES);
  const unsigned row_bytes = (unsigned)tile_row_bytes(tile);
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a tile's rows are never empty.
  const unsigned rows_in_line = row_bytes < BANK_LINE_BYTES ? BANK_LINE_BYTES / row_bytes : 1;
  const unsigned lines = 8 / rows_in_line, line = (unsigned)row % 8 / rows_in_line;
  return (int)((2 * line % lines + 2 * line / lines) * CHUNK_BYTES);
}

/// Where an element is, in bytes.
DEVICE int tile_offset(shared_tile tile, int row, int column) {
  const unsigned in_row = (unsigned)(column * tile_element_bytes(tile)) ^ (unsigned)tile_swizzle(tile, row);
  return (int)((unsigned)row * (unsigned)tile_row_bytes(tile) + in_row);
}

DEVICE char *tile_address(shared_tile tile, int row, int column) { return tile.base + tile_offset(tile, row, column); }

/// The address `rows` rows and `columns` columns past the element at `offset`. Computed this way, an unrolled loop
/// keeps a few addresses in registers and reaches the rest by immediate offsets.
///
/// `columns` must have no bit in common with the element's column. `rows` must be a multiple of 8, unless it has no bit
/// in common with the element's row and the caller has XORed tile_swizzle(rows) into `offset`.
DEVICE char *tile_address_from(shared_tile tile, int offset, int rows, int columns) {
  const int bytes = columns * tile_element_bytes(tile);
  return tile.base + (offset ^ (bytes & (BANK_LINE_BYTES - 1))) +
         (rows * tile_row_bytes(tile) + (bytes & -BANK_LINE_BYTES));
}

#endif
