// The multistage GEMM kernel. A block copies k-tiles of a and b into a circular buffer of stages, ahead of the warps
// that multiply them into accumulators in registers. The finished tile goes through shared memory, so that the epilogue
// and the stores see whole rows.
#include "gpu/kernels/gemm_finish.h"
#include "gpu/kernels/gemm_k_tile.h"

// Operand a or b, as a block sees it.
typedef struct {
  global_matrix matrix;
  anydim_dtype dtype; // The matrix's, as a constant.
  bool is_k_major;    // A constant, as in operand_tile.
  int64_t first_mn;
  int mn_size, offset_bytes; // Its tile's extent along m or n, and that tile's offset in a stage.
} gemm_operand;

DEVICE gemm_operand gemm_operand_of(const tile_coord *at, const ad_gpu_matrices *matrices, anydim_dtype dtype,
                                    bool is_k_major, int64_t size, int64_t first_mn, int mn_size, int offset_bytes) {
  const int64_t k = at->task->k, rows = is_k_major ? size : k, columns = is_k_major ? k : size;
  const gemm_operand side = {matrix_of_batch(matrices, &at->task->batches, at->batch, rows, columns),
                             dtype,
                             is_k_major,
                             first_mn,
                             mn_size,
                             offset_bytes};
  return side;
}

DEVICE shared_tile tile_of(ad_gemm_shape shape, const gemm_operand *side, int stage) {
  char *base = shared_memory() + stage * gemm_stage_bytes(shape) + side->offset_bytes;
  return tile_at(base, side->dtype, side->is_k_major ? shape.depth : side->mn_size);
}

DEVICE transfer k_tile_transfer(ad_gemm_shape shape, const gemm_operand *side, int stage, int64_t k) {
  const shared_tile tile = tile_of(shape, side, stage);
  const team threads = block_team(GEMM_THREADS);
  if (!side->is_k_major) return transfer_of(tile, shape.depth, &side->matrix, k, side->first_mn, threads, true);
  transfer copy = transfer_of(tile, side->mn_size, &side->matrix, side->first_mn, k, threads, true);
  copy.repeats_last_row = true; // Results past the end of m or n are never stored.
  return copy;
}

// The main loop, for constant layouts. Iteration t starts the copy of k-tile t, and multiplies k-tile t - ahead.
DEVICE void add_products(ad_gemm_shape shape, accumulator sums[], const tile_coord *at, bool a_by_columns,
                         bool b_by_columns) {
  const ad_gemm_task *task = at->task;
  const int a_bytes = shape.rows * shape.depth * (int)dtype_bytes(shape.dtype), ahead = shape.stages - 1;
  const gemm_operand a = gemm_operand_of(at, &task->a, shape.dtype, !a_by_columns, task->m, at->row, shape.rows, 0);
  const gemm_operand b =
      gemm_operand_of(at, &task->b, shape.b_dtype, b_by_columns, task->n, at->column, AD_GEMM_COLUMNS, a_bytes);
  const int64_t first_k = at->part * task->part_depth;
  const int k_tiles = (int)divide_up(min_i64(task->part_depth, task->k - first_k), shape.depth);
  NO_UNROLL for (int iteration = 0, stage = 0; iteration < k_tiles + ahead; iteration++) {
    // After the barrier the oldest k-tile has arrived for every thread, and none still reads the stage to be filled.
    if (iteration >= ahead) {
      if (shape.stages == 4) async_wait(2);
      if (shape.stages == 3) async_wait(1);
      if (shape.stages == 2) async_wait(0);
      block_barrier();
    }
    transfer next_a = k_tile_transfer(shape, &a, stage, first_k + (int64_t)iteration * shape.depth);
    transfer next_b = k_tile_transfer(shape, &b, stage, first_k + (int64_t)iteration * shape.depth);
    if (iteration < k_tiles) {
      start_transfer(&next_a);
      start_transfer(&next_b);
    }
    async_commit();
    stage = stage + 1 < shape.stages ? stage + 1 : 0;
    const operand_tile left = {tile_of(shape, &a, stage), a.is_k_major, first_warp_row(shape)};
    const operand_tile right = {tile_of(shape, &b, stage), b.is_k_major, first_warp_column(shape)};
    if (iteration >= ahead && shape.dtype == ANYDIM_F32) multiply_by_fma(shape, sums, left, right);
    if (iteration >= ahead && shape.dtype != ANYDIM_F32) multiply_on_tensor_cores(shape, sums, left, right);
    if (iteration < k_tiles) {
      finish_transfer(&next_a);
      finish_transfer(&next_b);
    }
  }
  async_wait(0);
  block_barrier();
}

DEVICE void multiply_block(const ad_gemm_launch *launch, anydim_dtype dtype, anydim_dtype b_dtype, bool is_thin) {
  const ad_gemm_shape shape = gemm_shape(FAMILY, dtype, b_dtype, is_thin);
  const int down = warp_rows(shape) / FRAGMENT, across = warp_columns(shape) / FRAGMENT;
  const tile_coord at = find_tile_coord(launch, (unsigned)block_index(), shape.rows, shape.columns, true);
  accumulator sums[MOST_SIDE * MOST_SIDE];
  clear_accumulators(sums, down * across);
  // Each layout has its own loop within one kernel, so that a group of any layouts is one launch.
  switch (at.task->k > 0 ? 2 * at.task->a.by_columns + at.task->b.by_columns : -1) {
  case 0: add_products(shape, sums, &at, false, false); break;
  case 1: add_products(shape, sums, &at, false, true); break;
  case 2: add_products(shape, sums, &at, true, false); break;
  case 3: add_products(shape, sums, &at, true, true); break;
  default: break;
  }

  const shared_tile tile = tile_at(shared_memory(), ANYDIM_F32, AD_GEMM_COLUMNS);
  UNROLL for (int f = 0; f < down * across; f++) {
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) sums[f].at[i][j] *= at.task->alpha;
    }
    store_accumulator(tile, first_warp_row(shape) + f / across * FRAGMENT,
                      first_warp_column(shape) + f % across * FRAGMENT, &sums[f]);
  }
  block_barrier();
  finish_block(launch, &at, tile, shape.rows, at.task->parts > 1, block_team(GEMM_THREADS));
}

KERNEL(gemm_f16_wide, ad_gemm_launch, GEMM_THREADS, 2) { multiply_block(&args, ANYDIM_F16, ANYDIM_F16, false); }
KERNEL(gemm_f16_thin, ad_gemm_launch, GEMM_THREADS, 3) { multiply_block(&args, ANYDIM_F16, ANYDIM_F16, true); }
KERNEL(gemm_bf16_wide, ad_gemm_launch, GEMM_THREADS, 2) { multiply_block(&args, ANYDIM_BF16, ANYDIM_BF16, false); }
KERNEL(gemm_bf16_thin, ad_gemm_launch, GEMM_THREADS, 3) { multiply_block(&args, ANYDIM_BF16, ANYDIM_BF16, true); }
KERNEL(gemm_f32_wide, ad_gemm_launch, GEMM_THREADS, 2) { multiply_block(&args, ANYDIM_F32, ANYDIM_F32, false); }
KERNEL(gemm_f32_thin, ad_gemm_launch, GEMM_THREADS, 3) { multiply_block(&args, ANYDIM_F32, ANYDIM_F32, true); }
KERNEL(gemm_f32_f16_wide, ad_gemm_launch, GEMM_THREADS, 2) { multiply_block(&args, ANYDIM_F32, ANYDIM_F16, false); }
KERNEL(gemm_f32_f16_thin, ad_gemm_launch, GEMM_THREADS, 3) { multiply_block(&args, ANYDIM_F32, ANYDIM_F16, true); }
KERNEL(gemm_f32_bf16_wide, ad_gemm_launch, GEMM_THREADS, 2) { multiply_block(&args, ANYDIM_F32, ANYDIM_BF16, false); }
KERNEL(gemm_f32_bf16_thin, ad_gemm_launch, GEMM_THREADS, 3) { multiply_block(&args, ANYDIM_F32, ANYDIM_BF16, true); }
