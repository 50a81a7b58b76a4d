// The producer warpgroup, which finds a block's jobs and copies their Q, K and V. See attention_wgmma.h.
#ifndef AD_GPU_KERNELS_SM_90A_ATTENTION_PRODUCER_H
#define AD_GPU_KERNELS_SM_90A_ATTENTION_PRODUCER_H

#include "gpu/kernels/sm_90a/attention_wgmma.h"

DEVICE const char *shuffle_address(const char *address, int from_lane) {
  bits64 bits = split_words((uintptr_t)address);
  UNROLL for (int i = 0; i < 2; i++) bits.words[i] = shuffle_word(bits.words[i], from_lane);
  return (const char *)(uintptr_t)join_words(bits);
}

/// Copies aligned rows from anywhere, as from pages. A warp copies four rows at a time and at most 32 in all. So each
/// lane looks up one row's address, all at once, and shuffles pass those round.
DEVICE void gather_rows(panel_tile tile, int width, const global_matrix *matrix, int row) {
  enum { WARP_ROWS = WARP_LANES * CHUNK_BYTES / BANK_LINE_BYTES };
  const tile_share share = share_of(panel_from(tile, 0), CHUNK_HALVES, warpgroup_team());
  const int looked_up =
      (share.row & -WARP_ROWS) + lane_index() % WARP_ROWS + lane_index() / WARP_ROWS * share.rows_apart;
  const char *found = matrix_row(matrix, wide(row + looked_up % tile.rows));
  const int rows = count_before(matrix->rows, wide(row + share.row), tile.rows);
  const int columns = (int)matrix->columns - share.column;
  NO_UNROLL for (int r = 0, lane = share.row % WARP_ROWS; r < tile.rows; r += share.rows_apart, lane += WARP_ROWS) {
    const char *from = shuffle_address(found, lane) + 2 * share.column;
    UNROLL for (int column = 0; column < width; column += AD_PANEL_COLUMNS) {
      const int bytes = r < rows ? 2 * count_before(columns, column, CHUNK_HALVES) : 0;
      async_copy_128(share_address(panel_from(tile, column), share, r), from + 2 * column, bytes);
    }
  }
}

/// For a matrix of any layout.
DEVICE void stage_panels(panel_tile tile, int width, const global_matrix *matrix, int row, bool is_aligned) {
  if (is_aligned) {
    gather_rows(tile, width, matrix, row);
    return;
  }
  NO_UNROLL for (int column = 0; column < width; column += AD_PANEL_COLUMNS) {
    stage_halves(panel_from(tile, column), tile.rows, matrix, wide(row), wide(column), warpgroup_team());
  }
}

/// Stages the tile of K or V from `key` on, with zeros from key `end` on.
DEVICE void stage_kv_tile(const ad_forward_task *task, int width, panel_tile tile, const block_info *info, int key,
                          int end, bool of_values) {
  const global_matrix cache = cache_matrix(&task->problem, info, end, of_values);
  const int row = info->sequence.first_key + key;
  if (task->key_layout != AD_KEYS_IN_WHOLE_CHUNKS || !has_evenly_spaced_rows(&cache)) {
    stage_panels(tile, width, &cache, row, task->key_layout == AD_KEYS_IN_ALIGNED_PAGES);
    return;
  }
  UNROLL for (int column = 0; column < width; column += AD_PANEL_COLUMNS) {
    stage_padded(panel_from(tile, column), tile.rows, &cache, wide(row), column, warpgroup_team());
  }
}

/// Produces K0, K1, V0, K2, V1 and so on. One loop alternates between K and V, so that the long code of a copy is
/// inlined only once.
DEVICE void produce_kv_tiles(const ad_forward_task *task, ad_attention_shape shape, pipeline *kv_tiles,
                             const block_info *info, short_range keys) {
  bool of_values = false;
  NO_UNROLL for (int latest = keys.first; latest - shape.inner_rows < keys.end; of_values = !of_values) {
    const int key = of_values ? latest - shape.inner_rows : latest;
    latest += of_values ? shape.inner_rows : 0;
    if (key < keys.first || key >= keys.end) continue;
    const int stage = producer_acquire(kv_tiles);
    stage_kv_tile(task, shape.width, kv_tile_in(kv_tiles, stage, shape), info, key, keys.end, of_values);
    producer_commit(kv_tiles, stage);
  }
}

DEVICE void stage_queries(const ad_gpu_attention *p, ad_attention_shape shape, char *stage, const block_info *info) {
  const global_matrix q = group_matrix(p, &p->q, &info->sequence, info->kv_head, p->dim);
  NO_UNROLL for (int consumer = 0; consumer < AD_CONSUMERS; consumer++) {
    stage_panels(queries_in(stage, shape, consumer), shape.width, &q, info->rows.first + consumer * AD_WARPGROUP_ROWS,
                 matrix_is_aligned(&q));
  }
}

/// Produces one job: the `part_index`th of the split-KV parts that belong to attention_forward.h's block `number`.
/// Returns whether another follows. Each part finds its block afresh, which leaves more registers for the copies.
DEVICE bool produce_job(const ad_forward_launch *launch, ad_attention_shape shape, attention_pipelines *pipelines,
                        unsigned number, int part_index) {
  const ad_forward_task *task = find_task(launch, &number);
  const forward_block block = find_block(task, shape, number);
  const int part = block.first_part + part_index * task->part_blocks;
  if (!has_work(&task->problem, shape, &block)) return false;
  const job own = {(int)(task - launch->tasks), part, keys_of_part(&block.info, part, shape.inner_rows)};

  const int stage = producer_acquire(&pipelines->jobs);
  char *memory = stage_memory(&pipelines->jobs, stage);
  describe_rows(&task->problem, &block, table_in(memory, shape), warpgroup_team());
  if (warpgroup_team().member == 0) {
    store_job(job_in(memory, shape), own);
    store_block_info(block_info_in(memory, shape), &block.info);
  }
  const bool has_keys = own.keys.first < own.keys.end;
  if (has_keys) stage_queries(&task->problem, shape, memory, &block.info);
  producer_commit(&pipelines->jobs, stage);
  if (has_keys) produce_kv_tiles(task, shape, &pipelines->kv_tiles, &block.info, own.keys);
  return part + task->part_blocks < block.info.parts;
}

/// The tile scheduler. The grid sweeps the block numbers forwards, then backwards, and so on. With half as many blocks
/// as numbers, each then gets the ith number from the start and the ith from the end, which balances `causal`'s work.
DEVICE void produce(const ad_forward_launch *launch, ad_attention_shape shape, attention_pipelines *pipelines) {
  const unsigned grid = (unsigned)grid_blocks();
  unsigned own = (unsigned)block_index();
  NO_UNROLL for (unsigned first = 0; first + own < launch->blocks; first += grid, own = grid - 1 - own) {
    NO_UNROLL for (int i = 0; produce_job(launch, shape, pipelines, first + own, i); i++) continue;
  }
  const int stage = producer_acquire(&pipelines->jobs);
  const job none = {NO_MORE_JOBS, 0, {0, 0}};
  if (warpgroup_team().member == 0) store_job(job_in(stage_memory(&pipelines->jobs, stage), shape), none);
  producer_commit(&pipelines->jobs, stage);
  producer_tail();
}

#endif
