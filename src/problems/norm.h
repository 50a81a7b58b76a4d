// A layer norm or an RMS norm whose arguments have passed their checks.
#ifndef AD_PROBLEMS_NORM_H
#define AD_PROBLEMS_NORM_H

#include "anydim/tensor.h"

/// The problem of AD_NORM. x has elements.
typedef struct {
  anydim_tensor x, out;       ///< [..., width].
  anydim_tensor weight, bias; ///< [width], each optional.
  float epsilon;
  bool centered; ///< The mean is subtracted: true for layer norm, and false for RMS norm.
} ad_norm_problem;

/// The problem of AD_NORM_BACKWARD. The width is not 0, but there may be no rows. Some gradient is wanted.
typedef struct {
  ad_norm_problem forward; ///< Without its out and bias.
  anydim_tensor grad_out;
  anydim_tensor grad_x, grad_weight, grad_bias; ///< Each optional.
} ad_norm_backward_problem;

#endif
