// Split-K's merge: adds up a GEMM's partial sums in a fixed order, and finishes the tile.
#include "gpu/kernels/gemm_finish.h"

KERNEL(gemm_merge, ad_gemm_launch, GEMM_THREADS, 2) {
  enum { AT_ONCE = 8 };
  const tile_coord at = find_tile_coord(&args, (unsigned)block_index(), AD_GEMM_THIN_ROWS, AD_GEMM_COLUMNS, false);
  const shared_tile sums = tile_at(shared_memory(), ANYDIM_F32, AD_GEMM_COLUMNS);
  const tile_share share = share_of(sums, VEC_SIZE, block_team(GEMM_THREADS));
  const global_matrix first = partial_sums(&at, 0);
  const int64_t part_bytes = first.rows * first.row_bytes;
  const int rows = count_before(first.rows, at.row, AD_GEMM_THIN_ROWS);
  const int parts = at.column + share.column < first.columns ? at.task->parts : 0;
  NO_UNROLL for (int row = share.row; row < rows; row += share.rows_apart) {
    const int64_t offset = (at.row + row) * first.row_bytes + (at.column + share.column) * first.column_bytes;
    float total[VEC_SIZE] = {0};
    NO_UNROLL for (int part = 0; part < parts; part += AT_ONCE) {
      bits128 vecs[AT_ONCE] = {{{0}}};
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        if (part + i < parts) vecs[i] = global_load_128(first.data + (part + i) * part_bytes + offset);
      }
      UNROLL for (int i = 0; i < AT_ONCE * VEC_SIZE; i++) total[i % VEC_SIZE] +=
          float_of_bits(vecs[i / VEC_SIZE].words[i % VEC_SIZE]);
    }
    shared_store_128(tile_address(sums, row, share.column), vec_bits(total));
  }
  block_barrier();
  finish_block(&args, &at, sums, AD_GEMM_THIN_ROWS, false, block_team(GEMM_THREADS));
}
