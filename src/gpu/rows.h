// Softmax, sum and the norms on a GPU: what their kernels are given. A crew of threads works on each row.
#ifndef AD_GPU_ROWS_H
#define AD_GPU_ROWS_H

#include "gpu/operands.h"

// A thread holds 16 elements in registers, so a row of up to 4096 is read once. What a crew holds at one time is called
// a load. A longer row takes several loads, which later passes read again, mostly from L2.
enum { ROW_THREADS = 256, ROW_VECS = 4, ROW_THREAD_ELEMENTS = 4 * ROW_VECS, ROW_SHARED_BYTES = 4 * ROW_THREADS * 4 };

typedef struct {
  ad_gpu_shape shape;
  /// Powers of two. A crew's threads are `spacing` apart in the block. That is 1 if the reduced axis is the innermost
  /// in memory. Otherwise it is the number of crews in a block, so that neighbouring threads have neighbouring rows.
  int crew_size, spacing;
  bool interleaved; ///< A vec's elements lie `crew_size` columns apart, and not side by side.
  int64_t loads;    ///< The loads in a row, or in a piece of one.
} ad_gpu_crews;

typedef struct {
  ad_gpu_crews crews;
  ad_gpu_operand x, out;
  int64_t pieces; ///< A sum cuts a long row into pieces, each with its own blocks and its own column of `out`.
} ad_gpu_reduction_args;

typedef struct {
  ad_gpu_crews crews;
  ad_gpu_operand x, out; ///< Backward, `out` is grad_x.
  ad_gpu_operand weight, bias;
  float epsilon;
  bool centered;
  ad_gpu_operand grad_out;
  /// Backward, and each optional: the partial gradients, with a row of f32 for each crew of the grid.
  ad_gpu_operand weight_parts, bias_parts;
} ad_gpu_norm_args;

#ifndef __cplusplus
#include "backend.h"
#include "base/sizes.h"
#include "problems/reduce.h"

extern const ad_kernel ad_gpu_softmax[], ad_gpu_sum[], ad_gpu_norm[], ad_gpu_norm_backward[];

/// Plans crews for the rows along `axis` of tensors of one shape, and describes each tensor.
ad_gpu_crews ad_gpu_plan_crews(const anydim_tensor *const *tensors, ad_gpu_operand *const *operands, int count,
                               int axis);

static inline int64_t crews_in_block(const ad_gpu_crews *crews) { return ROW_THREADS / crews->crew_size; }
static inline int64_t blocks_for_rows(const ad_gpu_crews *crews) {
  return divide_up(crews->shape.rows, crews_in_block(crews));
}

/// One sum, for operations that end in one. Takes its workspace from `arena`, counts its launches, and makes them if
/// `run` is set.
anydim_status ad_gpu_run_sum(const anydim_context *context, const ad_reduction *problem, ad_arena *arena,
                             int64_t *launches, bool run);
#endif

#endif
