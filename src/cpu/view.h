// Two axes of a tensor, as the element-wise, reduction and norm kernels take them.
#ifndef AD_CPU_VIEW_H
#define AD_CPU_VIEW_H

#include <stdlib.h>

#include "base/dtype.h"

/// Element (i, j) lies i * row_stride + j * column_stride elements from `data`.
typedef struct {
  void *data;
  anydim_dtype dtype;
  int64_t row_stride, column_stride;
} ad_view;

static inline void *view_at(const ad_view *view, int64_t row, int64_t column) {
  return (char *)view->data + (row * view->row_stride + column * view->column_stride) * dtype_bytes(view->dtype);
}

/// The view whose element (0, 0) is this one's (row, column).
static inline ad_view view_from(const ad_view *view, int64_t row, int64_t column) {
  return (ad_view){view_at(view, row, column), view->dtype, view->row_stride, view->column_stride};
}

/// Whether neighbours in a column lie closer together than neighbours in a row.
static inline bool view_is_transposed(const ad_view *view) {
  return view->row_stride != 0 && llabs(view->row_stride) < llabs(view->column_stride);
}

/// Whether a block of the view is one run of memory, in row-major order.
static inline bool view_is_flat(const ad_view *view, int64_t rows, int64_t columns) {
  return (columns == 1 || view->column_stride == 1) && (rows == 1 || view->row_stride == columns);
}

#endif
