// Moving a row of any dtype and stride to and from dense f32.
#ifndef AD_CPU_KERNELS_ROWS_H
#define AD_CPU_KERNELS_ROWS_H

#include "cpu/simd/simd.h"

#define load_row PER_ISA(ad_load_row)
#define store_row PER_ISA(ad_store_row)

/// to[i] = from[i * stride], for i in 0..count-1. A bool gives 0 or 1. The rows may not overlap.
void load_row(float *to, anydim_dtype dtype, const void *from, int64_t stride, int64_t count);

/// to[i * stride] = from[i], rounded to nearest.
void store_row(anydim_dtype dtype, void *to, int64_t stride, const float *from, int64_t count);

#endif
