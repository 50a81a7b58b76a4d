// A matrix product whose arguments have passed their checks, and the packing of weights.
#ifndef AD_PROBLEMS_GEMM_H
#define AD_PROBLEMS_GEMM_H

#include "anydim/gemm.h"
#include "base/sizes.h"
#include "problems/region.h"

/// The problem of AD_GEMM. Every tensor has d's rank, which is 2 or more, and has been stretched to d's leading axes,
/// with strides of 0. d has elements.
typedef struct {
  anydim_tensor a; ///< [..., M, K]. K may be 0.
  anydim_tensor b; ///< [..., K, N], of a's dtype unless that is f32. Not looked at when `packed_b` is given.
  anydim_tensor c; ///< [..., M, N]. Not looked at when beta is 0.
  anydim_tensor d; ///< [..., M, N].
  float alpha, beta;
  const anydim_packed_weights *packed_b; ///< Or NULL.
  const ad_region *epilogue;             ///< Or NULL. Its output is d, and its other operands have d's shape.
} ad_gemm_problem;

/// How many of the innermost batches of `tensor` follow each other in memory as more rows of one matrix would. Sets
/// `*row_stride` to that matrix's. If each batch has one row, any batch stride will do. With `transposed`, this is
/// about columns.
static inline int64_t gemm_batches_as_rows(const ad_gemm_problem *p, const anydim_tensor *tensor, bool transposed,
                                           int64_t *row_stride) {
  const int row_axis = p->d.rank - 2 + transposed;
  const int64_t rows = p->d.shape[row_axis];
  int64_t batches = 1;
  *row_stride = tensor->strides[row_axis];
  for (int axis = p->d.rank - 3; axis >= 0; axis--) {
    if (p->d.shape[axis] == 1) continue;
    if (rows * batches == 1) *row_stride = tensor->strides[axis];
    if (tensor->strides[axis] != saturating_multiply(rows * batches, *row_stride)) break;
    batches *= p->d.shape[axis];
  }
  return batches;
}

/// How many of the innermost batches share b and can become more rows of one product, which reads b once. With
/// `transposed` they share a, and become columns.
static inline int64_t gemm_foldable_batches(const ad_gemm_problem *p, bool transposed) {
  const anydim_tensor *shared = transposed ? &p->a : p->packed_b ? NULL : &p->b;
  int64_t batches = 1, row_stride;
  for (int axis = p->d.rank - 3; axis >= 0; axis--) {
    if (p->d.shape[axis] > 1 && shared && shared->strides[axis] != 0) break;
    batches *= p->d.shape[axis];
  }
  const anydim_tensor *const folded[] = {transposed ? &p->b : &p->a, &p->d, &p->c};
  for (int i = 0; batches > 1 && i < (p->beta != 0 ? 3 : 2); i++)
    batches = min_i64(batches, gemm_batches_as_rows(p, folded[i], transposed, &row_stride));
  return batches;
}

/// The operation AD_GEMM_PACK fills `data`. Its problem is a non-empty [K, N] anydim_tensor, and the "workspace" that
/// it asks for and writes is the packed copy.
struct anydim_packed_weights {
  anydim_context *context; ///< The owner of `data`.
  anydim_dtype dtype;
  int64_t k, n;
  void *data; ///< In an order that only the back end knows.
};

#endif
