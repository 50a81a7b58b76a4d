// GEMM on the CPU: the plan that cuts a product into blocks, and the loops that compute a block.
//
// One thread computes a block of d, over one range of k, from start to end, so threads share nothing and never wait.
// Each thread starts with a range of neighbouring blocks, and steals from the others when it has finished those.
// The cuts along m and n depend on the thread count, but change no sum. The cuts along k depend on the shape alone,
// which makes the result deterministic.
#ifndef AD_CPU_GEMM_H
#define AD_CPU_GEMM_H

#include "base/sizes.h"
#include "cpu/gemm_weights.h"
#include "problems/gemm.h"

extern const ad_kernel ad_cpu_gemm[];

typedef enum {
  AD_GEMM_TILES, ///< Compute-bound: b is packed into L2, and many rows of a are multiplied by it.
  AD_GEMM_AXPY,  ///< Few rows of a, memory-bound: b's dense rows are read once, in place.
  AD_GEMM_DOT,   ///< The same where b's columns are dense.
  AD_GEMM_INNER, ///< Too small or too thin for any of those: each element is a dot product, of operands in place.
  AD_GEMM_METHOD_COUNT,
} ad_gemm_method;

/// A product as the loops see it, which may differ from the caller's view in the two ways that `transposed` and
/// `folded_batches` tell.
typedef struct {
  const anydim_context *context;
  const struct ad_gemm_loops *loops;
  const ad_gemm_problem *problem;
  ad_gemm_method method;
  const ad_gemm_microkernel *microkernel; ///< Always the f32 vector one with AD_GEMM_AXPY and AD_GEMM_INNER.
  ad_weights_layout weights;              ///< If b is packed.
  bool transposed;                        ///< This is dᵀ = bᵀ·aᵀ.
  /// The number of the caller's batches that share one b, and so are stacked as rows of one product.
  int64_t folded_batches;
  int64_t batches, m, n, k;
  /// The matrices of the first batch. For packed weights, `b` is the first panel.
  ad_view a, b, c, d;
  /// The tensor that `c` views: the problem's c. If beta is 0, `c` is only prefetched, and is a large input of the
  /// epilogue or else d.
  const anydim_tensor *c_tensor;
  bool stores_d; ///< The store writes d itself. Otherwise it writes f32, for the interpreter or for a strided copy.
  int stage_count;
  ad_store_stage stages[AD_MAX_STAGES]; ///< The epilogue, if the store runs it.

  int64_t parts, part_depth; ///< Split-K: any thread may sum a part, and a second pass adds the parts up.
  int64_t kc;                ///< BLIS's KC: the depth that is packed or loaded at a time.
  int64_t mc;                ///< BLIS's MC: the rows of a that are packed, and of d that are finished, at a time.
  int64_t strip_rows;        ///< The rows in one call of the micro-kernel: MR, or a multiple for small products.
  /// Small matrices go up to `block_batches` to a block, all from one run of evenly spaced batches.
  int64_t batches_per_run, block_batches, blocks_per_run;
  struct {
    int64_t a, b, c, d, stages[AD_MAX_STAGES];
  } batch_stride_bytes; ///< From one batch of a run to the next.
  int64_t block_rows, block_columns, row_blocks, column_blocks;
  int64_t blocks, blocks_per_task;
  /// A thread packs all of a block's KC blocks of b, and reuses them for its next blocks of the same columns.
  bool keeps_b;
  float *partial_sums; ///< [batches][parts][m][n], which the scheduler provides if there are several parts.
} ad_gemm_plan;

/// Whether b is packed weights that the micro-kernel reads as they lie.
static inline bool reads_b_in_place(const ad_gemm_plan *plan) {
  return plan->problem->packed_b && plan->weights.reader == plan->microkernel;
}

/// Whether the micro-kernel multiplies a's rows as they lie, if they are aligned. Vectors do, where the rows need no
/// converting and are whole groups of k.
static inline bool reads_a_in_place(const ad_gemm_plan *plan) {
  const ad_gemm_microkernel *microkernel = plan->microkernel;
  return !microkernel->unit && plan->a.column_stride == 1 && dtype_bytes(plan->a.dtype) == microkernel->element_bytes &&
         ((plan->k | plan->a.row_stride) & (microkernel->k_group - 1)) == 0;
}

static inline const ad_gemm_microkernel *vectors_of(const ad_gemm_plan *plan) {
  return FOR_ISA(ad_gemm_microkernel, plan->context);
}

/// The tensors that the plan's a and b view.
static inline const anydim_tensor *a_tensor_of(const ad_gemm_plan *plan) {
  return plan->transposed ? &plan->problem->b : &plan->problem->a;
}

static inline const anydim_tensor *b_tensor_of(const ad_gemm_plan *plan) {
  return plan->transposed ? &plan->problem->a : &plan->problem->b;
}

/// `share` is the fraction of its group's work that the problem is.
void ad_plan_gemm(ad_gemm_plan *plan, const anydim_context *context, const ad_gemm_problem *problem, double share);

/// Fills in a plan only as far as its method and its micro-kernel.
void ad_choose_gemm_kernel(ad_gemm_plan *plan, const anydim_context *context, const ad_gemm_problem *problem);

/// Views a tensor of d's shape as the plan views d. Returns false if its batches cannot be folded as d's were.
bool ad_view_as_planned(const ad_gemm_plan *plan, const anydim_tensor *tensor, ad_view *view);

/// Gives the plan its stages, and returns true, if the store can run the whole of the problem's epilogue.
bool ad_lower_epilogue(ad_gemm_plan *plan);

/// The time that a problem takes, in multiply-adds, roughly.
double ad_gemm_work(const ad_gemm_problem *problem);

typedef struct {
  const ad_gemm_plan *plan;
  int64_t batch, batches, part;
  int64_t first_row, first_column;
  int64_t rows, columns, depth;
  ad_view a, b, c, d; ///< Each starts at the block, as do the operands of the stages.
  ad_store_stage stages[AD_MAX_STAGES];
  bool b_is_packed; ///< The thread's previous block had the same b, and has left it in the scratch.
} ad_gemm_block;

/// Advances a block of several batches to the next of them. Returns false after the last.
static inline bool move_to_next_batch(ad_gemm_block *block) {
  if (block->batches == 1) return false;
  const ad_gemm_plan *plan = block->plan;
  block->batches--;
  block->batch++;
  block->a.data = (char *)block->a.data + plan->batch_stride_bytes.a;
  block->b.data = (char *)block->b.data + plan->batch_stride_bytes.b;
  block->c.data = (char *)block->c.data + plan->batch_stride_bytes.c;
  block->d.data = (char *)block->d.data + plan->batch_stride_bytes.d;
  for (int i = 0; i < plan->stage_count; i++)
    if (block->stages[i].source == AD_FROM_OPERAND)
      block->stages[i].operand.data = (char *)block->stages[i].operand.data + plan->batch_stride_bytes.stages[i];
  return true;
}

typedef struct ad_gemm_loops {
  int lanes;
  struct {
    int64_t (*scratch_bytes)(const ad_gemm_plan *plan);
    void (*multiply)(ad_gemm_block *block, void *scratch); ///< Computes all of the block's batches.
  } methods[AD_GEMM_METHOD_COUNT];
  /// Split-K's second pass: adds the later parts' sums to the block's, and stores d.
  void (*add_parts)(const ad_gemm_block *block);
  /// Makes a panel of packed weights, in b's dtype, from the first `columns` of b.
  void (*pack_panel)(void *panel, const ad_view *b, int64_t k, int64_t columns);
} ad_gemm_loops;

DECLARE_PER_ISA(ad_gemm_loops);

#endif
