// Element-wise regions on the CPU.
#ifndef AD_CPU_REGION_H
#define AD_CPU_REGION_H

#include "backend.h"
#include "problems/region.h"

extern const ad_kernel ad_cpu_region[];

/// A finished block of a product, and its place in the output. `batch` counts the axes before the last two, as one.
typedef struct {
  const float *values; ///< Element (i, j) is values[i * row_stride + j * column_stride].
  int64_t row_stride, column_stride;
  int64_t batch, first_row, first_column;
  int64_t rows, columns;
} ad_product_tile;

/// Runs `epilogue` over the tile, on the calling thread, and stores the result in its place in `epilogue->out`. A call
/// costs about as much as 500 elements do, so give it thousands, in rows of 64 or more.
void ad_cpu_run_epilogue(const anydim_context *context, const ad_region *epilogue, const ad_product_tile *tile);

#endif
