// Element-wise regions on a GPU: what their kernels are given.
#ifndef AD_GPU_REGION_H
#define AD_GPU_REGION_H

#include "gpu/operands.h"
#include "problems/region.h"

/// A region without its output. About 1 KB.
typedef struct {
  ad_program program;
  int product; ///< As in ad_region.
  ad_gpu_shape shape;
  ad_gpu_operand inputs[AD_MAX_INPUTS];
} ad_gpu_formula;

// A thread computes two vecs, of four elements each.
enum { REGION_THREADS = 256, REGION_VECS = 2 };

typedef struct {
  ad_gpu_formula formula;
  ad_gpu_operand out;
  int64_t row_vecs;
  int side_rows;    ///< This many neighbouring threads take the same vec of neighbouring rows: a power of two.
  bool interleaved; ///< A vec's elements lie `row_vecs` columns apart, and not side by side.
} ad_gpu_region_args;

// Where all operands are dense, a block stages a tile of every input in shared memory. A thread has 32 elements, to
// amortize the interpreter's dispatch.
enum { DENSE_THREADS = 64, DENSE_TILE_ELEMENTS = 32 * DENSE_THREADS, DENSE_INPUT_BYTES = 4 * DENSE_TILE_ELEMENTS };

/// Floats: one scalar, or rows that are dense and start on 16-byte boundaries.
typedef struct {
  char *data;
  int64_t chunk_stride_bytes; ///< From one of a thread's chunks of a tile to its next.
  unsigned row_bytes;         ///< The stride.
  anydim_dtype staged_dtype;  ///< `dtype`, or for a scalar ANYDIM_NO_DTYPE.
  anydim_dtype dtype;
} ad_gpu_dense_operand;

typedef struct {
  ad_program program;
  ad_gpu_dense_operand inputs[AD_MAX_INPUTS], out;
  int64_t columns;
  unsigned rows, tile_rows;
  int log2_tile_columns;
  unsigned tiles_across, whole_tiles_across, whole_tiles_down;
} ad_gpu_dense_args;

#ifndef __cplusplus
#include "backend.h"

extern const ad_kernel ad_gpu_region[];

/// For the epilogue of a product. Its columns are the last axis of the output, and its rows all the others in order.
ad_gpu_formula ad_gpu_epilogue(const ad_region *epilogue);
#endif

#endif
