// The softmax, a step of keys at a time, and the one place where it is finished.
#ifndef AD_GPU_KERNELS_ATTENTION_SOFTMAX_H
#define AD_GPU_KERNELS_ATTENTION_SOFTMAX_H

#include "gpu/kernels/attention_scores.h"

typedef struct {
  float max; ///< The largest score so far, whose weight is 1.
  float sum; ///< Of the weights.
} softmax_row;

DEVICE softmax_row empty_row(void) {
  const softmax_row row = {-INFINITY, 0};
  return row;
}

/// A row with no key yet has max = -inf, and -inf - -inf is NaN. Shifting by 0 keeps its weights at 0.
DEVICE float shift_for(float max) { return max == -INFINITY ? 0 : max; }

/// The subtraction comes first. Fused with the multiply, it would leave the largest weight far from 1 when scores are
/// huge, and an additive mask's lowest value would overflow.
DEVICE float weight_of(float score, float shift, float unit) { return fast_exp2((score - shift) * (unit * LOG2_E)); }

/// Turns a step's scores into weights, and brings the sums so far to the same footing. `rows` has the lane's rows, each
/// with only the lane's share of its sum: the lanes need not add those up until the end.
DEVICE void advance_softmax(ad_attention_shape shape, softmax_row rows[], accumulator scores[], accumulator sums[],
                            float unit) {
  UNROLL for (int r = 0; r < fragments_down(shape) * LANE_ROWS; r++) {
    const int m = r / LANE_ROWS, i = r % LANE_ROWS;
    accumulator *own_scores = &scores[m * scores_across(shape)], *own_sums = &sums[m * sums_across(shape)];
    float max = rows[r].max;
    UNROLL for (int n = 0; n < scores_across(shape); n++) {
      FOR_LANE_COLUMNS (j) max = fmaxf(max, own_scores[n].at[i][j]);
    }
    max = row_max(max);

    const float shift = shift_for(max), decay = weight_of(rows[r].max, shift, unit);
    float sum = 0;
    UNROLL for (int n = 0; n < scores_across(shape); n++) {
      FOR_LANE_COLUMNS (j) sum += own_scores[n].at[i][j] = weight_of(own_scores[n].at[i][j], shift, unit);
    }
    UNROLL for (int n = 0; n < sums_across(shape); n++) {
      FOR_LANE_COLUMNS (j) own_sums[n].at[i][j] *= decay;
    }
    rows[r].max = max;
    rows[r].sum = fmaf(rows[r].sum, decay, sum);
  }
}

/// Where every forward kernel ends. Returns what the row's values are multiplied by, through `finish_value`, and one of
/// the threads that share the row writes its lse. `row` counts as in group_matrix.
DEVICE float finish_row(const ad_gpu_attention *p, int batch, int kv_head, int row, softmax_row whole,
                        bool writes_lse) {
  if (writes_lse && p->lse.dtype != ANYDIM_NO_DTYPE) {
    const global_matrix lse = group_matrix(p, &p->lse, batch, kv_head, 1);
    global_store_float(matrix_row(&lse, row), fmaf(whole.max, score_unit(p), logf(whole.sum)));
  }
  return whole.sum == 0 ? 0 : p->dropout_scale / whole.sum;
}

/// A row with no key is 0, whatever the values that it passed over hold.
DEVICE float finish_value(float value, float factor) { return factor == 0 ? 0 : value * factor; }

/// What one part of the keys leaves to be merged: a row's values, not yet divided by its sum.
DEVICE global_matrix partial_matrix(const ad_forward_task *task, int batch, int kv_head, int part) {
  const ad_gpu_attention *p = &task->problem;
  const int64_t rows = p->queries * p->group, index = ((int64_t)batch * p->kv_heads + kv_head) * task->parts + part;
  return matrix_at(task->partials + index * rows * partial_row_floats(p), ANYDIM_F32, rows, round_up(p->value_dim, 4),
                   partial_row_floats(p), 1);
}

/// Where that row's softmax_row is.
DEVICE char *partial_state(const global_matrix *partials, int row) {
  return matrix_row(partials, row) + partials->columns * partials->column_bytes;
}

/// The task that this block belongs to, and the block's index within it.
DEVICE const ad_forward_task *find_task(const ad_forward_launch *launch, unsigned *index) {
  int task = 0;
  while (task + 1 < launch->count && launch->tasks[task + 1].first_block <= (unsigned)block_index()) task++;
  *index = (unsigned)block_index() - launch->tasks[task].first_block;
  return &launch->tasks[task];
}

#endif
