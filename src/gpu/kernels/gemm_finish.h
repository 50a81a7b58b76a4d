// Which tile of a GEMM a block computes, and the way from its accumulators to d: beta, the epilogue and the store.
#ifndef AD_GPU_KERNELS_GEMM_FINISH_H
#define AD_GPU_KERNELS_GEMM_FINISH_H

#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/gemm_matrices.h"

typedef struct {
  const ad_gemm_task *task;
  unsigned batch, part;
  int64_t row, column;
} tile_coord;

/// A task's tiles are numbered as [batch, part, tile]. The order is swizzled for L2: it goes down a group of 8 tile
/// rows and then across, so that blocks which run together share their reads of both a and b.
DEVICE tile_coord find_tile_coord(const ad_gemm_launch *launch, unsigned number, int rows, int columns,
                                  bool has_parts) {
  enum { GROUP_TILES = 8 };
  const ad_gemm_task *task = launch->tasks;
  while (task + 1 < launch->tasks + launch->count && task[1].first_block <= number) task++;
  const unsigned down = (unsigned)divide_up(task->m, rows), across = (unsigned)divide_up(task->n, columns);
  const unsigned index = number - task->first_block, parts = has_parts ? (unsigned)task->parts : 1;
  const unsigned tile = index % (down * across), copy = index / (down * across);
  const unsigned group_start = tile / (GROUP_TILES * across) * GROUP_TILES, in_group = tile % (GROUP_TILES * across);
  const unsigned height = down - group_start < GROUP_TILES ? down - group_start : (unsigned)GROUP_TILES;
  const tile_coord coord = {task, copy / parts, copy % parts, (int64_t)(group_start + in_group % height) * rows,
                            (int64_t)(in_group / height) * columns};
  return coord;
}

DEVICE global_matrix partial_sums(const tile_coord *at, unsigned part) {
  const ad_gemm_task *task = at->task;
  const int64_t pitch = partial_row_floats(task->n), first_row = ((int64_t)at->batch * task->parts + part) * task->m;
  return matrix_at(task->partials + first_row * pitch * (int64_t)sizeof(float), ANYDIM_F32, task->m, pitch, pitch, 1);
}

/// sums += beta * c. A thread keeps to one column, and has several loads under way.
DEVICE void add_c(const tile_coord *at, shared_tile sums, int rows, int first_column, team threads) {
  enum { AT_ONCE = 8 };
  const int rows_apart = (int)divide_up(threads.size, sums.columns);
  const ad_gemm_task *task = at->task;
  const global_matrix c = matrix_of_batch(&task->c, &task->batches, at->batch, task->m, task->n);
  const int column = first_column + threads.member % sums.columns;
  if (at->column + column >= task->n) return;
  NO_UNROLL for (int first = threads.member / sums.columns; first < rows; first += AT_ONCE * rows_apart) {
    float values[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      const int64_t row = at->row + min_i64(first + i * rows_apart, rows - 1);
      values[i] = global_load_element(c.dtype, matrix_row(&c, row) + (at->column + column) * c.column_bytes);
    }
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      if (first + i * rows_apart >= rows) break;
      char *sum = tile_address(sums, first + i * rows_apart, column);
      shared_store_float(sum, fmaf(task->beta, values[i], shared_load_float(sum)));
    }
  }
}

/// Finishes a tile of alpha * a·b, which the whole team can read: adds beta * c, runs the epilogue, and stores it to d.
/// With `is_part`, it only stores the tile to split-K's partial sums.
DEVICE void finish_block(const ad_gemm_launch *launch, const tile_coord *at, shared_tile sums, int tile_rows,
                         bool is_part, team threads) {
  const ad_gemm_task *task = at->task;
  const int rows = count_before(task->m, at->row, tile_rows);
  if (!is_part && task->beta != 0) {
    NO_UNROLL for (int column = 0; column < sums.columns; column += threads.size)
        add_c(at, sums, rows, column, threads);
    team_barrier(threads);
  }
  if (!is_part && task->has_epilogue) {
    apply_epilogue(&launch->epilogue, sums, rows, at->batch * task->m + at->row, at->column, threads);
    team_barrier(threads);
  }
  const global_matrix to =
      is_part ? partial_sums(at, at->part) : matrix_of_batch(&task->d, &task->batches, at->batch, task->m, task->n);
  store_tile(&to, at->row, at->column, sums, tile_rows, threads);
}

#endif
