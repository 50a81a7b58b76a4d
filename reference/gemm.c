#include "reference/gemm.h"

#include "reference/element.h"

// `matrix` with the leading axes of d.
static anydim_tensor for_each_batch(const anydim_tensor *matrix, const anydim_tensor *d) {
  anydim_tensor like = *d;
  like.shape[d->rank - 2] = matrix->shape[matrix->rank - 2];
  like.shape[d->rank - 1] = matrix->shape[matrix->rank - 1];
  return ref_broadcast(matrix, like.rank, like.shape);
}

double ref_gemm_row(const anydim_gemm_args *args, int64_t row, double *out) {
  const anydim_tensor *d = &args->d, a = for_each_batch(&args->a, d), b = for_each_batch(&args->b, d);
  const int64_t n = ref_row_width(d), k = ref_row_width(&a), batch = row / d->shape[d->rank - 2];
  double squared_terms = 0;
  for (int64_t j = 0; j < n; j++) out[j] = 0;

  // A strip of columns at a time, so that a transposed b stays in the cache from one of its rows to the next.
  const int64_t stride = ref_column_stride(&b), strip = stride == 1 ? n : 8;
  const int64_t a_start = ref_row_offset(&a, row), b_start = k > 0 ? ref_row_offset(&b, batch * k) : 0;
  for (int64_t first = 0; first < n; first += strip) {
    for (int64_t p = 0; p < k; p++) {
      const double factor = args->alpha * ref_load(a.data, a.dtype, a_start + p * a.strides[a.rank - 1]);
      for (int64_t j = first; j < n && j < first + strip; j++) {
        const double term = factor * ref_load(b.data, b.dtype, b_start + p * b.strides[b.rank - 2] + j * stride);
        out[j] += term;
        squared_terms += term * term;
      }
    }
  }

  if (args->beta == 0) return squared_terms;
  const anydim_tensor c = ref_broadcast(&args->c, d->rank, d->shape);
  for (int64_t j = 0; j < n; j++) {
    const double term = args->beta * ref_get(&c, row, j);
    out[j] += term;
    squared_terms += term * term;
  }
  return squared_terms;
}
