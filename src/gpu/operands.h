// How the element-wise, reduction and norm kernels see tensors of one shape: as matrices, whose row index may cover
// several axes.
#ifndef AD_GPU_OPERANDS_H
#define AD_GPU_OPERANDS_H

#include "anydim/tensor.h"

typedef struct {
  int64_t rows, columns;
  int row_axes;                       ///< 1 or more.
  int64_t sizes[ANYDIM_MAX_RANK - 1]; ///< Of those axes, innermost first.
} ad_gpu_shape;

typedef struct {
  char *data; ///< NULL for a tensor that was left out.
  anydim_dtype dtype;
  int64_t column_bytes, row_bytes[ANYDIM_MAX_RANK - 1]; ///< The strides.
} ad_gpu_operand;

#ifndef __cplusplus
#include "base/loops.h"

/// The data pointer that a kernel gets, which is NULL only for a tensor that was left out. An empty tensor's own
/// pointer may be NULL too, and adding an offset to that is undefined, so it gets an aligned address that is never
/// read.
char *ad_gpu_data_of(const anydim_tensor *tensor);

/// The rows are counted by the loops of `nest` from `first_loop` on.
ad_gpu_shape ad_gpu_shape_of(const ad_loop_nest *nest, int first_loop, int64_t columns);

/// `tensor` is the nest's `index`th.
ad_gpu_operand ad_gpu_operand_of(const ad_loop_nest *nest, int first_loop, int index, const anydim_tensor *tensor,
                                 int64_t column_stride);
#endif

#endif
