// What the scheduling of attention's backward pass asks of its inner loops.
#ifndef AD_CPU_ATTENTION_BACKWARD_H
#define AD_CPU_ATTENTION_BACKWARD_H

#include <stdatomic.h>

#include "cpu/isa.h"
#include "problems/attention.h"

extern const ad_kernel ad_cpu_attention_backward[];

enum {
  AD_SPAN_KEYS = 256, ///< A task holds this many keys, and their gradients, while the queries go by.
  AD_STEP_ROWS = 96,  ///< They go by this many at a time.
};

/// What all the tasks of a call share.
typedef struct {
  const ad_attention_backward_problem *problem;
  anydim_tensor deltas; ///< f32 [B, Hq, Lq]: grad_out · out.
  anydim_tensor sums_q; ///< Where grad_q is summed: f32 and dense along its rows. It is grad_q itself if that is so.
} ad_backward_pass;

/// A span of a unit's keys. Every span adds to the same rows of grad_q, and they take turns so that the sum has one
/// order. Each goes through the rows from last to first, and counts the steps that it and all before it have finished.
typedef struct {
  const ad_backward_pass *pass;
  ad_attention_unit unit;
  ad_range keys;
  const _Atomic int64_t *steps_before; ///< NULL in the first span.
  _Atomic int64_t *steps;
} ad_span_task;

/// A block of grad_mask, in that tensor's own indices.
typedef struct {
  const ad_backward_pass *pass;
  int64_t batch, head;
  ad_range queries, keys;
} ad_mask_task;

typedef struct {
  int64_t (*scratch_bytes)(const ad_attention_problem *problem);
  /// Fills `deltas` and zeroes `sums_q`.
  void (*start_rows)(const ad_backward_pass *pass, const ad_attention_unit *unit, ad_range rows);
  /// Writes the span's grad_k and grad_v, and adds to `sums_q`.
  void (*run_span)(const ad_span_task *task, void *scratch);
  /// Rounds `sums_q` into grad_q.
  void (*finish_rows)(const ad_backward_pass *pass, const ad_attention_unit *unit, ad_range rows);
  void (*run_mask_block)(const ad_mask_task *task, void *scratch);
} ad_backward_loops;

DECLARE_PER_ISA(ad_backward_loops);

#endif
