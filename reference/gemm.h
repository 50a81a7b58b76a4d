// Matrix products in float64, a row at a time, so that a large one can be checked on a sample of its rows.
#ifndef REFERENCE_GEMM_H
#define REFERENCE_GEMM_H

#include <anydim/gemm.h>

/// Computes a row of alpha * a·b + beta * c into `out[N]`, and returns its squared terms, for ref_compare_row. Rows are
/// those of d, of which only the shape is used. The arguments must be ones that the library accepts, with their tensors
/// in host memory, and with b given as a tensor. The epilogue is not applied.
double ref_gemm_row(const anydim_gemm_args *args, int64_t row, double *out);

#endif
