// The online softmax: its update for each tile of keys, its final normalization, and split-KV's partial rows.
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

/// A row with no key yet has max = -inf, and -inf - -inf is NaN. The lowest finite shift keeps its weights at 0.
DEVICE float shift_for(float max) { return fmaxf(max, -0x1.fffffep127f); }

/// The subtraction comes first. Fused with the multiply, it would leave the largest weight far from 1 when scores are
/// huge, and an additive mask's lowest value would overflow.
DEVICE float weight_of(float score, float shift, float logit_scale) {
  return fast_exp2((score - shift) * (logit_scale * LOG2_E));
}

/// Finds each row's bias for weight = exp2(score * scale_log2 + bias), which is one FMA. Where a shift is too large to
/// fold into the bias, it is subtracted from the row's scores here, and the bias is 0.
DEVICE void find_biases(ad_attention_shape shape, float biases[], const float shifts[], accumulator scores[],
                        float scale_log2) {
  float largest = 0, taken[MOST_DOWN * LANE_ROWS];
  UNROLL for (int r = 0; r < fragments_down(shape) * LANE_ROWS; r++) {
    biases[r] = -shifts[r] * scale_log2;
    largest = r == 0 ? biases[r] : fmaxf(fabsf(largest), fabsf(biases[r]));
  }
  if (can_fuse_shift(shape.dtype, largest)) return;
  UNROLL for (int r = 0; r < fragments_down(shape) * LANE_ROWS; r++) {
    taken[r] = can_fuse_shift(shape.dtype, biases[r]) ? 0 : shifts[r];
    biases[r] = can_fuse_shift(shape.dtype, biases[r]) ? biases[r] : 0;
  }
  FOR_SCORES (shape, f, i, j) scores[f].at[i][j] -= taken[f / scores_across(shape) * LANE_ROWS + i];
}

/// The online softmax's update: turns a tile's scores into weights, and sets each row's correction, exp(old max - new
/// max) in logits. It rescales `sums` by those, or leaves that to the caller if `sums` is NULL. Each of `rows` has only
/// the lane's share of its sum, since the lanes need not add those up until the end.
DEVICE void weigh_scores(ad_attention_shape shape, softmax_row rows[], accumulator scores[], accumulator sums[],
                         float logit_scale, float corrections[]) {
  float shifts[MOST_DOWN * LANE_ROWS], biases[MOST_DOWN * LANE_ROWS];
  UNROLL for (int r = 0; r < fragments_down(shape) * LANE_ROWS; r++) {
    const accumulator *own_scores = &scores[r / LANE_ROWS * scores_across(shape)];
    float max = rows[r].max;
    UNROLL for (int n = 0; n < scores_across(shape); n++) {
      FOR_LANE_COLUMNS (j) max = fmaxf(max, own_scores[n].at[r % LANE_ROWS][j]);
    }
    max = row_max(max);
    shifts[r] = shift_for(max);
    corrections[r] = weight_of(rows[r].max, shifts[r], logit_scale);
    rows[r].max = max;
  }

  const float scale_log2 = logit_scale * LOG2_E;
  find_biases(shape, biases, shifts, scores, scale_log2);
  UNROLL for (int r = 0; r < fragments_down(shape) * LANE_ROWS; r++) {
    const int m = r / LANE_ROWS, i = r % LANE_ROWS;
    accumulator *own_scores = &scores[m * scores_across(shape)];
    float sum = -0.0f; // Unlike 0, -0 is an exact identity, so the first addition is optimized away.
    UNROLL for (int n = 0; n < scores_across(shape); n++) {
      FOR_LANE_COLUMNS (j)
        sum += own_scores[n].at[i][j] = fast_exp2(fmaf(own_scores[n].at[i][j], scale_log2, biases[r]));
    }
    UNROLL for (int n = 0; n < (sums ? sums_across(shape) : 0); n++) {
      FOR_LANE_COLUMNS (j) sums[m * sums_across(shape) + n].at[i][j] *= corrections[r];
    }
    rows[r].sum = fmaf(rows[r].sum, corrections[r], sum);
  }
}

DEVICE void advance_softmax(ad_attention_shape shape, softmax_row rows[], accumulator scores[], accumulator sums[],
                            float logit_scale) {
  float corrections[MOST_DOWN * LANE_ROWS];
  weigh_scores(shape, rows, scores, sums, logit_scale, corrections);
}

/// Finishes a row's softmax, with its sink and dropout's scale, and returns the factor for finish_value. One of the
/// threads that share the row sets `writes_lse`. `row` counts as in group_matrix.
DEVICE float finish_row(const ad_gpu_attention *p, const sequence_rows *sequence, int kv_head, int row,
                        softmax_row whole, bool writes_lse) {
  unsigned query = (unsigned)row;
  const int head = kv_head * p->group + take_axis(&query, p->group);
  const float sink = sequence->is_gap ? -INFINITY : sink_of(p, head);
  float largest = whole.max, logit_scale = p->logit_scale, sum = whole.sum, correction = 1;
  if (sink != -INFINITY) {
    const float lead = fmaf(largest, logit_scale, -sink), lesser_weight = fast_exp2(-fabsf(lead) * LOG2_E);
    const bool sink_leads = lead < 0;
    correction = sink_leads ? lesser_weight : 1;
    sum = fmaf(sum, correction, sink_leads ? 1 : lesser_weight);
    largest = sink_leads ? sink : largest;
    logit_scale = sink_leads ? 1 : logit_scale;
  }
  if (writes_lse && p->lse.dtype != ANYDIM_NO_DTYPE)
    global_store_float(lse_address(p, sequence, head, (int)query), fmaf(largest, logit_scale, logf(sum)));
  return whole.sum == 0 ? 0 : p->dropout_scale * correction / sum;
}

/// A row that sees no key gives 0, even if the masked values hold NaN or infinity.
DEVICE float finish_value(float value, float factor) { return factor == 0 ? 0 : value * factor; }

DEVICE int parts_of_sequence(const ad_forward_task *task, const ad_band *band) {
  const int keys = (int)range_size(band_keys(band, 0, band->queries - 1));
  return parts_of_keys((int)band->queries * task->problem.group, keys, task->most_partial_rows);
}

/// The partial rows that one split-KV part writes: its output, not yet divided by the sum of the weights.
DEVICE global_matrix partial_matrix(const ad_forward_task *task, const sequence_rows *sequence, int kv_head, int parts,
                                    int part) {
  const ad_gpu_attention *p = &task->problem;
  const int64_t room = task->partial_rows ? wide(sequence->batch) * task->partial_rows
                                          : wide(sequence->first_key) / AD_KEYS_PER_PARTIAL_ROW;
  const int rows = sequence->queries * p->group;
  const int64_t first_row = room * p->kv_heads + wide((kv_head * parts + part) * rows);
  return matrix_at(task->partials + first_row * partial_row_floats(p), ANYDIM_F32, rows, round_up(p->value_dim, 4),
                   partial_row_floats(p), 1);
}

/// A partial row's max and sum, which follow its values.
DEVICE char *partial_state(const global_matrix *partials, int row) {
  return matrix_row(partials, row) + partials->columns * partials->column_bytes;
}

/// The task that block `*index` belongs to. The index then counts within it.
DEVICE const ad_forward_task *find_task(const ad_forward_launch *launch, unsigned *index) {
  int task = 0;
  while (task + 1 < launch->count && launch->tasks[task + 1].first_block <= *index) task++;
  *index -= launch->tasks[task].first_block;
  return &launch->tasks[task];
}

#endif
