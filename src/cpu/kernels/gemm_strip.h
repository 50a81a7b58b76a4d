// A strip of a tiled product: up to TILE_ROWS rows of out = alpha * a·b + beta * in.
#ifndef AD_CPU_KERNELS_GEMM_STRIP_H
#define AD_CPU_KERNELS_GEMM_STRIP_H

#include "cpu/kernels/gemm.h"

#define multiply_strip PER_ISA(ad_gemm_multiply_strip)

/// Memory to ask for before it is needed: runs that lie `stride_bytes` apart, of elements `step_bytes` apart.
typedef struct {
  const void *data;
  int64_t stride_bytes, step_bytes;
} wanted_runs;

typedef struct {
  f32_rows a;
  f32_rows panels;        ///< b, as load_panels leaves it.
  f32_rows dot_columns;   ///< The last dot_column_count columns of b, each as a row.
  f32_rows in, out;       ///< May be the same. `in` is not looked at when beta is 0.
  int64_t columns, depth; ///< The depth is in floats.
  bool paired;            ///< Each float of a and b is a pair.
  float alpha, beta;
  /// The rows that the sums are bound for, or come from. Each tile asks for its part as it starts.
  wanted_runs target;
  wanted_runs addend; ///< Likewise the rows that the sums will meet on their way there, unless `data` is NULL.
  /// A later strip's a. The tiles share out its runs, and ask for a little of each after every LINE_FLOATS of depth.
  /// Asked for all at once, the lines would fill the core's queue of misses, and stall it.
  wanted_runs next_a;
  int64_t next_runs, next_runs_per_tile;
} strip;

/// Columns that would fill half a vector or less are dot products, if those are long enough to repay the sum across
/// the lanes that ends them.
static inline int64_t dot_column_count(int64_t columns, int64_t depth) {
  return columns % VEC_LANES <= VEC_LANES / 2 && depth / VEC_LANES >= 8 ? columns % VEC_LANES : 0;
}

void multiply_strip(const strip *s, int64_t rows);

#endif
