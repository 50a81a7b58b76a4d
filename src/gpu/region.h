// Element-wise regions on a GPU: what their kernels are given.
#ifndef AD_GPU_REGION_H
#define AD_GPU_REGION_H

#include "gpu/operands.h"
#include "problems/region.h"

/// A region without its output. About 1 KB.
typedef struct {
  ad_program program;
  int product; ///< As in ad_region.
  ad_gpu_shape shape;
  ad_gpu_operand inputs[AD_MAX_INPUTS];
} ad_gpu_formula;

// A thread computes two quads, of four elements each.
enum { REGION_THREADS = 256, REGION_QUADS = 2 };

typedef struct {
  ad_gpu_formula formula;
  ad_gpu_operand out;
  int64_t row_quads;
  int side_rows;    ///< So many neighbouring threads take the same quad of neighbouring rows: 1 or a power of two.
  bool interleaved; ///< A quad's elements lie `row_quads` columns apart, and not side by side.
} ad_gpu_region_args;

#ifndef __cplusplus
#include "backend.h"

extern const ad_kernel ad_gpu_region[];

/// For the epilogue of a product. Its columns are the last axis of the output, and its rows all the others in order.
ad_gpu_formula ad_gpu_epilogue(const ad_region *epilogue);
#endif

#endif
