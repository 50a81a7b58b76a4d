// The definitions of the norms. With n = (x - mean) * scale, and g = grad_out * weight:
//
//   out    = n * weight + bias
//   grad_x = scale * (g - mean(g) - n * mean(g * n))
//
// RMS norm takes both `mean` and mean(g) to be 0.
#include "reference/norm.h"

#include <math.h>

#include "reference/element.h"

// A row of a tensor, or a constant in the place of one that was left out.
typedef struct {
  const anydim_tensor *tensor;
  int64_t offset;
  double absent;
} line;

static line line_of(const anydim_tensor *tensor, int64_t row, double absent) {
  return (line){tensor, tensor->dtype ? ref_row_offset(tensor, row) : 0, absent};
}

static double at(line l, int64_t i) {
  if (!l.tensor->dtype) return l.absent;
  return ref_load(l.tensor->data, l.tensor->dtype, l.offset + i * ref_column_stride(l.tensor));
}

typedef struct {
  line x;
  double mean, scale;
} statistics;

static statistics measure(const ref_norm *norm, int64_t row) {
  const int64_t width = ref_row_width(&norm->x);
  statistics s = {line_of(&norm->x, row, 0), 0, 0};
  for (int64_t i = 0; i < width && norm->centered; i++) s.mean += at(s.x, i);
  s.mean /= (double)width;
  double squares = 0;
  for (int64_t i = 0; i < width; i++) squares += (at(s.x, i) - s.mean) * (at(s.x, i) - s.mean);
  s.scale = 1 / sqrt(squares / (double)width + norm->epsilon);
  return s;
}

static double normalized(const statistics *s, int64_t i) { return (at(s->x, i) - s->mean) * s->scale; }
static double square(double term) { return isfinite(term) ? term * term : 0; }

double ref_norm_row(const ref_norm *norm, int64_t row, double *want) {
  const statistics s = measure(norm, row);
  const line weight = line_of(&norm->weight, 0, 1), bias = line_of(&norm->bias, 0, 0);
  double squared_terms = 0;
  for (int64_t i = 0; i < ref_row_width(&norm->x); i++) {
    const double term = normalized(&s, i) * at(weight, i);
    want[i] = term + at(bias, i);
    squared_terms += square(term);
  }
  return squared_terms;
}

double ref_norm_grad_x_row(const ref_norm *norm, int64_t row, double *want) {
  const int64_t width = ref_row_width(&norm->x);
  const statistics s = measure(norm, row);
  const line weight = line_of(&norm->weight, 0, 1), grad_out = line_of(&norm->grad_out, row, 0);
  double mean_g = 0, mean_gn = 0, squared_terms = 0;
  for (int64_t i = 0; i < width; i++) {
    want[i] = at(grad_out, i) * at(weight, i);
    if (norm->centered) mean_g += want[i] / (double)width;
    mean_gn += want[i] * normalized(&s, i) / (double)width;
    squared_terms += square(want[i] * s.scale);
  }
  for (int64_t i = 0; i < width; i++) want[i] = s.scale * (want[i] - mean_g - normalized(&s, i) * mean_gn);
  return squared_terms;
}

static double sum_over_rows(const ref_norm *norm, bool times_normalized, double *want) {
  const int64_t width = ref_row_width(&norm->x);
  double squared_terms = 0;
  for (int64_t i = 0; i < width; i++) want[i] = 0;
  for (int64_t row = 0; row < ref_row_count(&norm->x); row++) {
    const statistics s = times_normalized ? measure(norm, row) : (statistics){0};
    const line grad_out = line_of(&norm->grad_out, row, 0);
    for (int64_t i = 0; i < width; i++) {
      const double term = at(grad_out, i) * (times_normalized ? normalized(&s, i) : 1);
      want[i] += term;
      squared_terms += square(term);
    }
  }
  return squared_terms;
}

double ref_norm_grad_weight(const ref_norm *norm, double *want) { return sum_over_rows(norm, true, want); }
double ref_norm_grad_bias(const ref_norm *norm, double *want) { return sum_over_rows(norm, false, want); }
