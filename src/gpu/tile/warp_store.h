// Stores a consumer warp's 16 rows of accumulators on sm_90a. Each warp has AD_WARP_SCRATCH_BYTES of shared memory to
// itself, so it waits for no other warp, and the producer need not wait for it.
#ifndef AD_GPU_TILE_WARP_STORE_H
#define AD_GPU_TILE_WARP_STORE_H

#include "gpu/sm_90a.h"
#include "gpu/tile/staging.h"

/// The general path goes through store_tile, in f32. The scratch holds one piece of the warp's `count` fragments at a
/// time: the upper 8 rows of the first 128 columns, then the lower 8, and so on. Rows of up to 128 thus stay whole.
enum { PIECE_ROWS = FRAGMENT / LANE_ROWS };

DEVICE shared_tile piece_tile(char *scratch, int count) { return tile_at(scratch, ANYDIM_F32, count > 4 ? 128 : 64); }
DEVICE int piece_row(int piece) { return piece % LANE_ROWS * PIECE_ROWS; }
DEVICE int piece_column(shared_tile tile, int piece) { return piece / LANE_ROWS * tile.columns; }

/// Writes the next piece to the tile. Registers cannot be indexed, so it then shifts the remaining pieces up by one.
/// The caller's loop can thus stay rolled, and the registers of the last piece become free.
DEVICE void stage_next_piece(shared_tile tile, accumulator sums[], int count) {
  const int across = tile.columns / FRAGMENT, offset = tile_offset(tile, lane_row(0), lane_column(0));
  warp_barrier();
  UNROLL for (int n = 0; n < count; n++) {
    UNROLL for (int j = 0; j < LANE_COLUMNS; j += 2) {
      const bits64 pair = {{bits_of_float(sums[n].at[0][j]), bits_of_float(sums[n].at[0][j + 1])}};
      if (n < across) shared_store_64(tile_address_from(tile, offset, 0, n * FRAGMENT + j * 4), pair);
    }
    FOR_LANE_COLUMNS (j) {
      sums[n].at[0][j] = sums[n].at[1][j];
      sums[n].at[1][j] = n + across < count ? sums[n + across].at[0][j] : 0;
    }
  }
  warp_barrier();
}

/// Whether store_warp_rows can serve the matrix.
DEVICE bool takes_whole_chunks(const global_matrix *matrix, anydim_dtype dtype) {
  return matrix->dtype == dtype && matrix_is_aligned(matrix) && matrix->columns % CHUNK_HALVES == 0;
}

/// The fast path, for f16 or bf16. It rounds in registers, which halves the shared-memory traffic, and is unrolled: the
/// eight consumer warps of a multiprocessor are too few to hide a rolled loop's latency, and the tensor cores may be
/// idle meanwhile.
DEVICE void store_warp_rows(const global_matrix *matrix, anydim_dtype dtype, int64_t row, int64_t column,
                            const accumulator sums[], int count, char *scratch) {
  enum { ACROSS = 4, COLUMNS = ACROSS * FRAGMENT, THREAD_CHUNKS = FRAGMENT * COLUMNS / CHUNK_HALVES / WARP_LANES };
  const shared_tile tile = tile_at(scratch, dtype, COLUMNS);
  const tile_share share = share_of(tile, CHUNK_HALVES, warp_team());
  const int offset = tile_offset(tile, lane_row(0), lane_column(0));
  const int rows = count_before(matrix->rows, row + share.row, FRAGMENT);
  const int columns = count_before(matrix->columns, column + share.column, count * FRAGMENT);
  char *to[THREAD_CHUNKS];
  UNROLL for (int i = 0; i < THREAD_CHUNKS; i++) {
    to[i] = matrix_row(matrix, row + share.row + i * share.rows_apart) + (column + share.column) * 2;
  }
  UNROLL for (int first = 0; first < count; first += ACROSS) {
    warp_barrier();
    UNROLL for (int n = 0; n < ACROSS; n++) {
      if (first + n >= count) continue;
      const operand_a rounded = operand_of(dtype, &sums[first + n]);
      UNROLL for (int q = 0; q < 4; q++) {
        shared_store_32(tile_address_from(tile, offset, q % 2 * 8, n * FRAGMENT + q / 2 * 8), rounded.quarters[q]);
      }
    }
    warp_barrier();
    bits128 chunks[THREAD_CHUNKS];
    UNROLL for (int i = 0; i < THREAD_CHUNKS; i++) chunks[i] =
        shared_load_128(share_address(tile, share, i * share.rows_apart));
    UNROLL for (int i = 0; i < THREAD_CHUNKS; i++) {
      if (i * share.rows_apart < rows && first * FRAGMENT < columns)
        global_store_128(to[i] + first * FRAGMENT * 2, chunks[i]);
    }
  }
}

#endif
