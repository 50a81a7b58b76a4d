// Layer norm and RMS norm on the CPU.
#ifndef AD_CPU_NORM_H
#define AD_CPU_NORM_H

#include "cpu/isa.h"
#include "cpu/passes.h"

extern const ad_kernel ad_cpu_norm[], ad_cpu_norm_backward[];

/// Rows that lie at one stride.
typedef struct {
  ad_view x, out; ///< Backward, `out` is grad_x, and has no data if that is not wanted.
  int64_t rows, width, group_rows;
  const float *weight, *bias;
  float epsilon;
  bool centered;
  bool stream;    ///< `out` is too large to stay in the caches, and is none of the inputs.
  float *scratch; ///< For group_rows * width values; backward, twice that.
  ad_view grad_out;
  float *grad_weight, *grad_bias; ///< Added to. NULL going forward.
} ad_norm_block;

typedef struct {
  /// Row 0 of `from` as dense f32: itself, or a copy in `scratch`.
  const float *(*as_f32)(float *scratch, const ad_view *from, int64_t width);
  void (*run)(const ad_norm_block *block);
} ad_norm_loops;

DECLARE_PER_ISA(ad_norm_loops);

#endif
