// Gather and scatter on a GPU: what their kernels are given.
#ifndef AD_GPU_INDEX_H
#define AD_GPU_INDEX_H

#include "gpu/operands.h"

enum { INDEX_THREADS = 256 };

/// `table` is the tensor that is indexed, and `dense` a gather's output or a scatter's input. The shape is that of
/// `dense`, for a scatter without the indexed axis. Its columns count pieces.
typedef struct {
  ad_gpu_shape shape;
  ad_gpu_operand dense, index, table;
  int piece_bytes; ///< What a thread moves at once, from 1 to 16 bytes; or 0 for one element, which it converts.
  int64_t table_size, table_stride_bytes; ///< Along the indexed axis.
  // For a scatter.
  int64_t dense_size, dense_stride_bytes, index_stride_bytes; ///< Likewise.
  /// Threads for each piece, a power of two. Thread t writes the table's positions that are t modulo this.
  int64_t owners;
} ad_gpu_index_args;

#ifndef __cplusplus
#include "backend.h"

extern const ad_kernel ad_gpu_gather[], ad_gpu_scatter[];
#endif

#endif
