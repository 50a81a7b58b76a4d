// Layer norm and RMS norm in float64, forward and backward, on host tensors. Each function that returns a double
// returns the squared terms of its row (see ref_compare_row).
#ifndef REFERENCE_NORM_H
#define REFERENCE_NORM_H

#include <anydim/tensor.h>

typedef struct ref_norm {
  anydim_tensor x;
  anydim_tensor weight, bias; ///< Each optional.
  double epsilon;
  bool centered;          ///< True for layer norm, and false for RMS norm.
  anydim_tensor grad_out; ///< For the gradients alone.
} ref_norm;

double ref_norm_row(const ref_norm *norm, int64_t row, double *want);
double ref_norm_grad_x_row(const ref_norm *norm, int64_t row, double *want);
double ref_norm_grad_weight(const ref_norm *norm, double *want);
double ref_norm_grad_bias(const ref_norm *norm, double *want);

#endif
