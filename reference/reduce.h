// Softmax and sum in float64, along the last axis of host tensors.
#ifndef REFERENCE_REDUCE_H
#define REFERENCE_REDUCE_H

#include <anydim/tensor.h>

/// A view of `tensor` in which `axis`, which may count from the end, has moved to the end.
anydim_tensor ref_move_axis_last(const anydim_tensor *tensor, int64_t axis);

void ref_softmax_row(const anydim_tensor *x, int64_t row, double *want);

/// Returns the squared terms (see ref_compare_row) of the one element of `want`.
double ref_sum_row(const anydim_tensor *x, int64_t row, double *want);

#endif
