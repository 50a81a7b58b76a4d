// What the host code and the kernels of matrix products agree on: the kernels' arguments, and their blocks' shapes.
#ifndef AD_GPU_GEMM_LAUNCH_H
#define AD_GPU_GEMM_LAUNCH_H

#include "base/dtype.h"
#include "base/sizes.h"
#include "gpu/family.h"
#include "gpu/region.h"
#include "gpu/sm_90a.h"

enum { AD_GEMM_BATCH_AXES = ANYDIM_MAX_RANK - 2 };

/// The leading axes of a product that are longer than 1, innermost first.
typedef struct {
  int axes;
  unsigned sizes[AD_GEMM_BATCH_AXES];
} ad_gpu_batches;

/// A matrix for each batch.
typedef struct {
  char *data;
  anydim_dtype dtype;
  bool by_columns; ///< For a and b: the operand is column-major, and these fields describe its transpose.
  int64_t row_bytes, column_bytes, batch_bytes[AD_GEMM_BATCH_AXES]; ///< The strides.
} ad_gpu_matrices;

/// One GEMM of a launch. The rows of a and b are dense, aligned, and made of whole 16-byte chunks.
typedef struct {
  ad_gpu_matrices a, b, c, d;
  ad_gpu_batches batches;
  unsigned first_block;
  int64_t m, n, k;
  int64_t part_depth; ///< The k of each split-K part: all of k, or else whole k-tiles.
  char *partials;     ///< If there are several parts: f32 [batch][part][m][partial_row_floats].
  int parts;
  float alpha, beta;
  bool has_epilogue;
} ad_gemm_task;

enum { AD_GEMM_TASKS = 7 }; // What fits in a launch's arguments.

/// At most one of the tasks has an epilogue.
typedef struct {
  ad_gemm_task tasks[AD_GEMM_TASKS];
  int count;
  unsigned tiles; ///< Of all the tasks. On sm_90a, a block takes several.
  ad_gpu_formula epilogue;
} ad_gemm_launch;

PORTABLE int64_t partial_row_floats(int64_t n) { return round_up(n, 4); }

enum { AD_GEMM_COLUMNS = 128, AD_GEMM_WIDE_ROWS = 128, AD_GEMM_THIN_ROWS = 16 };

/// Four warps, of 32 lanes on NVIDIA and 64 on CDNA. RDNA has eight, each with half the columns, since its operands
/// take twice the registers.
#define AD_GEMM_THREADS(family) ((family) == AD_NVIDIA ? 128 : 256)

/// A block computes `rows` x `columns` of d. Its main loop goes over k-tiles of `depth`, with `stages` of them in
/// shared memory.
typedef struct {
  anydim_dtype dtype; ///< Of a, and so of the arithmetic.
  /// The same, or with an f32 a, 16-bit weights, which are widened as they are loaded into registers.
  anydim_dtype b_dtype;
  int rows, columns, warps_down, depth, stages;
} ad_gemm_shape;

/// Wide blocks have warp tiles of 64 x 64. Their 4 stages take 64 KB, as does the finished tile of f32. Thin blocks are
/// for few rows, where reading b is the limit: they have warp tiles of 16 x 32, and k-tiles as deep as a 128-byte cache
/// line. AMD prefetches through registers, which hold only one k-tile, so it has 2 stages.
PORTABLE ad_gemm_shape gemm_shape(ad_gpu_family family, anydim_dtype dtype, anydim_dtype b_dtype, bool is_thin) {
  const int bytes = dtype == ANYDIM_F32 ? 4 : 2;
  const ad_gemm_shape wide = {dtype, b_dtype,    AD_GEMM_WIDE_ROWS,          AD_GEMM_COLUMNS,
                              2,     64 / bytes, family == AD_NVIDIA ? 4 : 2};
  const ad_gemm_shape thin = {dtype, b_dtype,     AD_GEMM_THIN_ROWS,          AD_GEMM_COLUMNS,
                              1,     128 / bytes, family == AD_NVIDIA ? 3 : 2};
  return is_thin ? thin : wide;
}

PORTABLE int gemm_stage_bytes(ad_gemm_shape shape) {
  return shape.depth * (int)(shape.rows * dtype_bytes(shape.dtype) + shape.columns * dtype_bytes(shape.b_dtype));
}

PORTABLE int gemm_sums_bytes(int rows) { return rows * AD_GEMM_COLUMNS * (int)sizeof(float); }

/// The finished tile reuses the stages' memory.
PORTABLE int gemm_shared_bytes(ad_gemm_shape shape) {
  return (int)max_i64(shape.stages * gemm_stage_bytes(shape), gemm_sums_bytes(shape.rows));
}

/// On sm_90a a tile has 256 columns or 128. At 256, a k-tile's 48 KB keep the tensor cores busy for 1024 cycles. Either
/// way the stages take 192 KB.
PORTABLE ad_gemm_shape wgmma_gemm_shape(anydim_dtype dtype, int columns) {
  const int rows = AD_CONSUMERS * AD_WARPGROUP_ROWS;
  const ad_gemm_shape shape = {
      dtype, dtype, rows, columns, AD_CONSUMER_WARPS, AD_PANEL_COLUMNS, columns == 256 ? 4 : 6};
  return shape;
}

PORTABLE int wgmma_gemm_shared_bytes(ad_gemm_shape shape) {
  return shape.stages * (gemm_stage_bytes(shape) + AD_STAGE_BARRIER_BYTES) + AD_SCRATCH_BYTES;
}

/// An aligning copy: from matrices of any strides to contiguous ones, whose rows are padded with zeros.
typedef struct {
  ad_gpu_matrices from;
  char *to;
  ad_gpu_batches batches;
  unsigned first_block;
  int64_t rows, columns;
} ad_align_task;

typedef struct {
  ad_align_task tasks[2 * AD_GEMM_TASKS];
  int count;
} ad_align_launch;

enum { AD_ALIGN_THREADS = 256, AD_ALIGN_BLOCK_BYTES = 4 * 16 * AD_ALIGN_THREADS };

/// A row of the copy is padded to whole 32-byte sectors.
PORTABLE int64_t aligned_row_bytes(anydim_dtype dtype, int64_t columns) {
  return round_up(columns * dtype_bytes(dtype), 32);
}

#endif
