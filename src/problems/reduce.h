// A softmax or a sum whose arguments have passed their checks.
#ifndef AD_PROBLEMS_REDUCE_H
#define AD_PROBLEMS_REDUCE_H

#include "anydim/tensor.h"

/// The problem of AD_SOFTMAX and of AD_SUM. `out` has elements, and x's rank: in a sum, its size along the axis is 1,
/// and x's may be 0.
typedef struct {
  anydim_tensor x, out;
  int axis; ///< From 0.
} ad_reduction;

#endif
