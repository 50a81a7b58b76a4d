// The definitions of softmax and sum.
#include "reference/reduce.h"

#include <math.h>

#include "reference/element.h"

anydim_tensor ref_move_axis_last(const anydim_tensor *tensor, int64_t axis) {
  const int moved = (int)(axis < 0 ? axis + tensor->rank : axis);
  anydim_tensor view = *tensor;
  for (int i = moved; i < tensor->rank; i++) {
    const int from = i + 1 < tensor->rank ? i + 1 : moved;
    view.shape[i] = tensor->shape[from];
    view.strides[i] = tensor->strides[from];
  }
  return view;
}

void ref_softmax_row(const anydim_tensor *x, int64_t row, double *want) {
  const int64_t width = ref_row_width(x);
  ref_load_row(x, row, want);
  double largest = -INFINITY, sum = 0;
  for (int64_t i = 0; i < width; i++) largest = fmax(largest, want[i]);
  for (int64_t i = 0; i < width; i++) {
    want[i] = want[i] == -INFINITY ? 0 : exp(want[i] - largest);
    sum += want[i];
  }
  for (int64_t i = 0; i < width && sum != 0; i++) want[i] /= sum;
}

double ref_sum_row(const anydim_tensor *x, int64_t row, double *want) {
  const int64_t width = ref_row_width(x), first = width > 0 ? ref_row_offset(x, row) : 0;
  double squared_terms = 0;
  *want = 0;
  for (int64_t i = 0; i < width; i++) {
    const double term = ref_load(x->data, x->dtype, first + i * ref_column_stride(x));
    *want += term;
    if (isfinite(term)) squared_terms += term * term;
  }
  return squared_terms;
}
