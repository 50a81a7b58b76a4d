// A softmax or a sum whose arguments have passed their checks.
#ifndef AD_PROBLEMS_REDUCE_H
#define AD_PROBLEMS_REDUCE_H

#include "base/sizes.h"
#include "base/tensor.h"

/// The problem of AD_SOFTMAX and of AD_SUM. `out` has elements, and x's rank: in a sum, its size along the axis is 1,
/// and x's may be 0.
typedef struct {
  anydim_tensor x, out;
  int axis; ///< From 0.
} ad_reduction;

/// The partial sums of a split reduction, which cuts each row into `pieces`: dense f32, with the axis outermost.
static inline anydim_tensor partial_sums(const ad_reduction *sum, int64_t pieces, ad_arena *arena) {
  const int64_t rows = tensor_elements(&sum->out);
  anydim_tensor sums =
      anydim_tensor_dense(ad_arena_floats(arena, pieces * rows), ANYDIM_F32, sum->out.rank, sum->out.shape);
  sums.shape[sum->axis] = pieces;
  sums.strides[sum->axis] = rows;
  return sums;
}

#endif
