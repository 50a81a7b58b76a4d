// Softmax and sum on the CPU.
#ifndef AD_CPU_REDUCE_H
#define AD_CPU_REDUCE_H

#include "cpu/isa.h"
#include "cpu/passes.h"
#include "problems/reduce.h"

extern const ad_kernel ad_cpu_softmax[], ad_cpu_sum[];

/// One sum, for operations that end in one. Takes its workspace from `arena`, runs if asked to, and returns the
/// launches.
int ad_cpu_run_sum(const anydim_context *context, const ad_reduction *problem, ad_arena *arena, bool run);

/// Of a row or of a piece of one: the sum of exp(x - largest), or 0 if all are -inf.
typedef struct {
  float largest, sum;
} ad_exp_sum;

/// A group of rows, or a piece of each.
typedef struct {
  ad_view x, out;
  int64_t rows, columns;
  float *scratch; ///< For rows * columns values.
} ad_softmax_block;

/// The most sums that `sum_across` takes at once, and the most terms that either loop adds into one.
enum { AD_MAX_SUMS = 2048, AD_MAX_TERMS_ALONG = 4096, AD_MAX_TERMS_ACROSS = 256 };

typedef struct {
  void (*softmax)(const ad_softmax_block *block);
  /// The two halves of a softmax in pieces. Row i's sum is sums[i].
  void (*measure_piece)(const ad_softmax_block *block, ad_exp_sum *sums);
  void (*finish_piece)(const ad_softmax_block *block, const ad_exp_sum *sums);
  /// out(i, 0) = the sum of row i of x. The first has its lanes along the rows, and the second across them.
  void (*sum_along)(const ad_view *x, int64_t rows, int64_t columns, const ad_view *out);
  void (*sum_across)(const ad_view *x, int64_t rows, int64_t columns, const ad_view *out);
} ad_reduce_loops;

DECLARE_PER_ISA(ad_reduce_loops);

#endif
