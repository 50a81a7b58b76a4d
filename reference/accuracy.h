// How far an output is from the float64 answer, and how far it may be. Every bound in the project is here.
//
// The error of a row is ‖got - want‖₂ over the largest of: ‖want‖₂; the RMS norm of all the rows compared; the root sum
// of squares of the products that were added into the row; and the dtype's smallest normal times sqrt(width). The third
// allows for cancellation, under which no f32 sum has a small relative error. The worst row counts.
#ifndef REFERENCE_ACCURACY_H
#define REFERENCE_ACCURACY_H

#include <anydim/tensor.h>

/// The error allowed in an output of `dtype`.
double ref_bound(anydim_dtype dtype);

/// The error allowed in a gradient, and in a baseline that keeps its scores in 16 bits.
double ref_loose_bound(anydim_dtype dtype);

/// Whichever of two dtypes has the larger bound. ANYDIM_NO_DTYPE gives the other.
anydim_dtype ref_coarser(anydim_dtype a, anydim_dtype b);

typedef struct ref_row_norms {
  double difference; ///< Infinite if an element is NaN or infinite on one side only.
  double want;       ///< Over the finite elements.
  double floor;      ///< The larger of the products' norm and the dtype's smallest.
} ref_row_norms;

/// Compares a row of an output with `want`. `squared_terms` is the sum of the squares of all the products that were
/// added into the row, or 0. A NaN must meet a NaN; a value too large for the dtype, its infinity.
ref_row_norms ref_compare_row(const anydim_tensor *got, int64_t row, const double *want, double squared_terms);

/// The worst error among `count` rows, or 0 for none. It is never NaN. `worst`, unless NULL, gets that row's index.
double ref_worst_error(const ref_row_norms *rows, int64_t count, int64_t *worst);

#endif
