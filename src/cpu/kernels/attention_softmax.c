// The end of the softmax: merging a row's parts, dividing by the sum, and storing.
#include "cpu/kernels/attention_softmax.h"

#include "anydim/attention.h"
#include "cpu/kernels/rows.h"

static ad_partial_row *partial_row(const ad_attention_task *task, int64_t part, int64_t row) {
  const ad_attention_problem *p = task->unit.problem;
  return (ad_partial_row *)(task->partials + (part * p->queries * p->group + row) * partial_row_floats(p));
}

static void write_outputs(const ad_attention_unit *unit, const score_rule *rule, int64_t row, float max, float sum,
                          float *values) {
  const ad_attention_problem *p = unit->problem;
  const ad_attention_row place = unit_row(unit, row);
  if (sum == 0) {
    memset(values, 0, (size_t)p->value_dim * sizeof *values);
  } else {
    const float factor = p->dropout_scale / sum;
    for (int64_t i = 0; i < p->value_dim; i += VEC_LANES) vec_store(values + i, vec_load(values + i) * factor);
  }
  store_row(p->out.dtype, query_address(&p->out, unit, place), p->out.strides[3], values, p->value_dim);
  if (tensor_is_given(&p->lse))
    *(float *)query_address(&p->lse, unit, place) = (float)((double)max * rule->score_unit + logf(sum));
}

void finish_row(const ad_attention_task *task, const score_rule *rule, int64_t row, float max, float sum,
                float *values) {
  if (!task->partials) {
    write_outputs(&task->unit, rule, row, max, sum, values);
    return;
  }
  ad_partial_row *partial = partial_row(task, 0, row);
  partial->max = max;
  partial->sum = sum;
  memcpy(partial->values, values, (size_t)task->unit.problem->value_dim * sizeof *values);
}

// In the order of the keys. A part with no key is passed over, so that empty parts change no bit.
void merge_rows(const ad_attention_task *task, int64_t parts) {
  const ad_attention_problem *p = task->unit.problem;
  const score_rule rule = score_rule_of(p);
  for (int64_t row = task->rows.first; row < task->rows.end; row++) {
    float max = -INFINITY, sum = 0, values[ANYDIM_MAX_HEAD_DIM];
    memset(values, 0, (size_t)round_up(p->value_dim, VEC_LANES) * sizeof *values);
    for (int64_t part = 0; part < parts; part++) max = fmaxf(max, partial_row(task, part, row)->max);
    for (int64_t part = 0; part < parts; part++) {
      const ad_partial_row *partial = partial_row(task, part, row);
      if (partial->sum == 0) continue;
      const float weight = exponential(partial->max - shift_for(vec_splat(max)), rule.score_unit)[0];
      sum += weight * partial->sum;
      for (int64_t i = 0; i < p->value_dim; i++) values[i] += weight * partial->values[i];
    }
    write_outputs(&task->unit, &rule, row, max, sum, values);
  }
}
