// Moving a block of any dtype and strides to and from dense f32.
#ifndef AD_CPU_KERNELS_BLOCKS_H
#define AD_CPU_KERNELS_BLOCKS_H

#include "cpu/kernels/rows.h"
#include "cpu/view.h"

#define load_block PER_ISA(ad_load_block)
#define store_block PER_ISA(ad_store_block)

/// to[i * pitch + j] = from(i, j). A bool gives 0 or 1.
void load_block(float *to, int64_t pitch, const ad_view *from, int64_t rows, int64_t columns);

/// to(i, j) = from[i * pitch + j], rounded to nearest.
void store_block(const ad_view *to, const float *from, int64_t pitch, int64_t rows, int64_t columns);

/// A row as dense f32: the row itself if it is so already, and otherwise a copy in `scratch`.
INLINE const float *row_as_f32(float *scratch, const ad_view *view, int64_t row, int64_t columns) {
  if (view->dtype == ANYDIM_F32 && view->column_stride == 1) return view_at(view, row, 0);
  load_row(scratch, view->dtype, view_at(view, row, 0), view->column_stride, columns);
  return scratch;
}

#endif
