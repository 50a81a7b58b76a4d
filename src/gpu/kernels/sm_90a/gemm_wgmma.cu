// GEMM on wgmma. Blocks are persistent, with a grid-stride loop over tiles of 128 rows.
//
// The producer copies k-tiles of a and b into a pipeline, and moves on to the next tile while the consumers finish this
// one. Each consumer has 64 of the rows. Each of its warps finishes 16 of those on its own, through its own scratch.
#include "gpu/kernels/gemm_finish.h"
#include "gpu/tile/pipeline.h"
#include "gpu/tile/warp_store.h"

// 128 accumulators, and room beside them for an epilogue's interpreter.
enum { CONSUMER_REGISTERS = 224, PRODUCER_REGISTERS = 3 * AD_WGMMA_REGISTERS - 2 * CONSUMER_REGISTERS };

DEVICE int count_k_tiles(ad_gemm_shape shape, const tile_coord *at) {
  return (int)divide_up(min_i64(at->task->part_depth, at->task->k - at->part * at->task->part_depth), shape.depth);
}

// A k-tile is 64 deep, which is a panel's width. So a K-major one is a single panel, and an MN-major one has a panel
// for each 64 of m or n.
DEVICE panel_tile k_tile_at(ad_gemm_shape shape, char *base, int mn_size, bool is_k_major) {
  return panels_at(base, shape.dtype, is_k_major ? mn_size : shape.depth);
}

DEVICE char *b_of_stage(ad_gemm_shape shape, char *stage) { return stage + shape.rows * shape.depth * 2; }

DEVICE global_matrix operand_matrix(const tile_coord *at, const ad_gpu_matrices *operand, int64_t mn_size,
                                    bool is_k_major) {
  const int64_t k = at->task->k;
  return matrix_of_batch(operand, &at->task->batches, at->batch, is_k_major ? mn_size : k, is_k_major ? k : mn_size);
}

DEVICE void stage_k_tile(ad_gemm_shape shape, char *base, int mn_size, bool is_k_major, const global_matrix *matrix,
                         int64_t first_mn, int64_t k) {
  if (is_k_major) {
    stage_padded(panel_from(k_tile_at(shape, base, mn_size, true), 0), mn_size, matrix, first_mn, k, warpgroup_team());
    return;
  }
  UNROLL for (int mn = 0; mn < mn_size; mn += AD_PANEL_COLUMNS) {
    const shared_tile panel = panel_from(k_tile_at(shape, base, mn_size, false), mn);
    stage_padded(panel, shape.depth, matrix, k, first_mn + mn, warpgroup_team());
  }
}

DEVICE void produce_tile(ad_gemm_shape shape, pipeline *k_tiles, const tile_coord *at) {
  const ad_gemm_task *task = at->task;
  const bool a_by_rows = !task->a.by_columns, b_by_columns = task->b.by_columns;
  const global_matrix a = operand_matrix(at, &task->a, task->m, a_by_rows);
  const global_matrix b = operand_matrix(at, &task->b, task->n, b_by_columns);
  int64_t k = at->part * task->part_depth;
  NO_UNROLL for (int left = count_k_tiles(shape, at); left > 0; left--, k += shape.depth) {
    const int stage = producer_acquire(k_tiles);
    char *memory = stage_memory(k_tiles, stage);
    stage_k_tile(shape, memory, shape.rows, a_by_rows, &a, at->row, k);
    stage_k_tile(shape, b_of_stage(shape, memory), shape.columns, b_by_columns, &b, at->column, k);
    producer_commit(k_tiles, stage);
  }
}

// The main loop, for constant layouts. It issues a k-tile's wgmmas before it waits for those of the previous one.
DEVICE void add_products(ad_gemm_shape shape, accumulator sums[], pipeline *k_tiles, int count, int first_row,
                         bool a_by_columns, bool b_by_columns) {
  const int across = shape.columns / FRAGMENT;
  int previous = 0;
  NO_UNROLL for (int k_tile = 0; k_tile < count; k_tile++) {
    const int stage = consumer_wait(k_tiles);
    char *memory = stage_memory(k_tiles, stage);
    const panel_operand a = {k_tile_at(shape, memory, shape.rows, !a_by_columns), !a_by_columns, first_row};
    const panel_operand b = {k_tile_at(shape, b_of_stage(shape, memory), shape.columns, b_by_columns), b_by_columns, 0};
    begin_products(sums, across);
    start_product(sums, across, a, b, shape.depth, true);
    commit_products();
    await_products(1, sums, across);
    if (k_tile > 0) consumer_release(k_tiles, previous);
    previous = stage;
  }
  await_products(0, sums, across);
  if (count > 0) consumer_release(k_tiles, previous);
}

// `at` is where the warp's rows are.
DEVICE void finish_rows(const ad_gemm_launch *launch, ad_gemm_shape shape, tile_coord at, accumulator sums[],
                        char *scratch) {
  const ad_gemm_task *task = at.task;
  const int across = shape.columns / FRAGMENT;
  if (at.row >= task->m) return;
  UNROLL for (int n = 0; n < across; n++) {
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) sums[n].at[i][j] *= task->alpha;
    }
  }
  const global_matrix d = matrix_of_batch(&task->d, &task->batches, at.batch, task->m, task->n);
  if (task->parts == 1 && task->beta == 0 && !task->has_epilogue && takes_whole_chunks(&d, shape.dtype)) {
    store_warp_rows(&d, shape.dtype, at.row, at.column, sums, across, scratch);
    return;
  }
  const shared_tile tile = piece_tile(scratch, across);
  const int columns = count_before(task->n, at.column, shape.columns);
  NO_UNROLL for (int piece = 0; piece_column(tile, piece) < columns; piece++) {
    const tile_coord part = {task, at.batch, at.part, at.row + piece_row(piece), at.column + piece_column(tile, piece)};
    stage_next_piece(tile, sums, across);
    finish_block(launch, &part, tile, PIECE_ROWS, task->parts > 1, warp_team());
  }
}

DEVICE void consume_tile(const ad_gemm_launch *launch, ad_gemm_shape shape, pipeline *k_tiles, tile_coord at, int warp,
                         char *scratch) {
  accumulator sums[MOST_WARPGROUP_FRAGMENTS];
  clear_accumulators(sums, shape.columns / FRAGMENT);
  const int count = count_k_tiles(shape, &at), first_row = warp * FRAGMENT & -AD_WARPGROUP_ROWS;
  switch (2 * at.task->a.by_columns + at.task->b.by_columns) {
  case 0: add_products(shape, sums, k_tiles, count, first_row, false, false); break;
  case 1: add_products(shape, sums, k_tiles, count, first_row, false, true); break;
  case 2: add_products(shape, sums, k_tiles, count, first_row, true, false); break;
  default: add_products(shape, sums, k_tiles, count, first_row, true, true); break;
  }
  at.row += warp * FRAGMENT;
  finish_rows(launch, shape, at, sums, scratch);
}

DEVICE void multiply_tiles(const ad_gemm_launch *launch, anydim_dtype dtype, int columns) {
  const ad_gemm_shape shape = wgmma_gemm_shape(dtype, columns);
  char *scratch = aligned_shared_memory() + shape.stages * gemm_stage_bytes(shape);
  pipeline k_tiles =
      pipeline_at(aligned_shared_memory(), scratch + AD_SCRATCH_BYTES, shape.stages, gemm_stage_bytes(shape));
  set_up_pipeline(&k_tiles);
  block_barrier();

  const int warp = uniform(warp_index());
  if (warp >= AD_CONSUMER_WARPS) {
    shrink_registers(PRODUCER_REGISTERS);
    NO_UNROLL for (unsigned tile = (unsigned)block_index(); tile < launch->tiles; tile += (unsigned)grid_blocks()) {
      const tile_coord at = find_tile_coord(launch, tile, shape.rows, columns, true);
      produce_tile(shape, &k_tiles, &at);
    }
    producer_tail();
  } else {
    grow_registers(CONSUMER_REGISTERS);
    NO_UNROLL for (unsigned tile = (unsigned)block_index(); tile < launch->tiles; tile += (unsigned)grid_blocks()) {
      consume_tile(launch, shape, &k_tiles, find_tile_coord(launch, tile, shape.rows, columns, true), warp,
                   scratch + warp * AD_WARP_SCRATCH_BYTES);
    }
  }
}

KERNEL(wgmma_gemm_f16_128, ad_gemm_launch, AD_WGMMA_THREADS, 1) { multiply_tiles(&args, ANYDIM_F16, 128); }
KERNEL(wgmma_gemm_f16_256, ad_gemm_launch, AD_WGMMA_THREADS, 1) { multiply_tiles(&args, ANYDIM_F16, 256); }
KERNEL(wgmma_gemm_bf16_128, ad_gemm_launch, AD_WGMMA_THREADS, 1) { multiply_tiles(&args, ANYDIM_BF16, 128); }
KERNEL(wgmma_gemm_bf16_256, ad_gemm_launch, AD_WGMMA_THREADS, 1) { multiply_tiles(&args, ANYDIM_BF16, 256); }
