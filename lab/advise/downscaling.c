// Shrinks an operator, first in the ways that change its rate least: fewer tokens or heads, then narrower weights, and
// last a shorter sequence.
#include "advise/downscaling.h"

#include "base/memory.h"
#include "workloads/problem.h"

#include <math.h>
#include <string.h>

// Below about this many rows a product is bound by reading its weights, and no longer stands for one with more.
enum { ENOUGH_TOKENS = 128, LEAST_TOKENS = 32, LEAST_SEQ = 128, CUT_MULTIPLE = 1024 };

static const char *const PRODUCT_AXES[] = {"m", "n", "k"};

typedef enum shrinking {
  FEWER_TOKENS,
  FEWER_HEADS,
  CUT_FIXED,
  CUT_VARIED,
  FEWEST_TOKENS,
  SHORTER_SEQ,
  SHRINKING_COUNT
} shrinking;

case_cost cost_of(const workload *work, json_t *values) {
  problem *task = problem_create(work, values);
  const case_cost cost = {task->flops, task->read_bytes + task->written_bytes};
  problem_destroy(task);
  return cost;
}

unsigned varied_axes(const operation *a, const operation *b) {
  unsigned bits = 0;
  for (size_t i = 0; i < COUNT_OF(PRODUCT_AXES); i++)
    bits |= (unsigned)(case_integer(a->values, PRODUCT_AXES[i]) != case_integer(b->values, PRODUCT_AXES[i])) << i;
  return bits;
}

static int64_t halved(int64_t size, int times) { return ((size - 1) >> times) + 1; }

static void halve(json_t *values, const char *name, int times) {
  json_object_set_new(values, name, json_integer(halved(case_integer(values, name), times)));
}

json_t *downscaling_apply(const downscaling *self, const operation *op) {
  json_t *values = json_copy(op->values);
  if (op->token_axis) {
    halve(values, op->token_axis, self->token_halvings);
    for (size_t i = 0; i < COUNT_OF(PRODUCT_AXES); i++) {
      // A value of --vary may be far smaller than the size that the cut was chosen for.
      const int64_t size = case_integer(values, PRODUCT_AXES[i]), most = (size / CUT_MULTIPLE - 1) * CUT_MULTIPLE;
      const int64_t cut = self->cuts[i] < most ? self->cuts[i] : most;
      if (cut > 0) json_object_set_new(values, PRODUCT_AXES[i], json_integer(size - cut));
    }
    return values;
  }
  // Drop whole GQA groups first. Only when one is left does it lose query heads.
  const int64_t heads = case_integer(values, "heads"), group = heads / case_integer(values, "kv_heads");
  halve(values, "kv_heads", self->head_halvings);
  const int64_t kv_heads = case_integer(values, "kv_heads"), fewer = halved(heads, self->head_halvings);
  json_object_set_new(values, "heads", json_integer(fewer < group ? fewer : kv_heads * group));
  halve(values, "batch", self->token_halvings);
  halve(values, "seq", self->seq_halvings);
  halve(values, "kv_seq", self->seq_halvings);
  return values;
}

// The factor by which the downscaled operator exceeds its limits.
static double excess(const downscaling *self, const operation *op, allowance limits) {
  json_t *values = downscaling_apply(self, op);
  const case_cost cost = cost_of(op->work, values);
  json_decref(values);
  const double seconds = cost.flops * limits.seconds_per_flop + cost.bytes * limits.seconds_per_byte;
  return fmax(seconds / limits.seconds, fmax(cost.flops / limits.flops, cost.bytes / limits.bytes));
}

static void cut_widest(downscaling *self, const operation *op, const json_t *values, unsigned allowed) {
  int64_t widest = 0;
  size_t chosen = 0;
  for (size_t i = 0; i < COUNT_OF(PRODUCT_AXES); i++) {
    const int64_t size = case_integer(values, PRODUCT_AXES[i]);
    if (!(allowed >> i & 1) || strcmp(PRODUCT_AXES[i], op->token_axis) == 0 || size <= widest) continue;
    widest = size;
    chosen = i;
  }
  self->cuts[chosen] += widest / 2 / CUT_MULTIPLE * CUT_MULTIPLE;
}

static downscaling shrunk(downscaling self, shrinking which, const operation *op, unsigned varied) {
  json_t *values = downscaling_apply(&self, op);
  const bool is_product = op->token_axis != NULL;
  const int64_t tokens = case_integer(values, is_product ? op->token_axis : "batch");
  if (which == FEWER_TOKENS) self.token_halvings += tokens >= (is_product ? 2 * ENOUGH_TOKENS : 2);
  if (which == FEWEST_TOKENS) self.token_halvings += tokens >= 2 * LEAST_TOKENS;
  if (which == FEWER_HEADS) self.head_halvings += case_integer(values, "heads") > 1;
  if (which == SHORTER_SEQ) self.seq_halvings += case_integer(values, "kv_seq") >= 2 * LEAST_SEQ;
  if (is_product && (which == CUT_FIXED || which == CUT_VARIED))
    cut_widest(&self, op, values, which == CUT_FIXED ? ~varied : varied);
  json_decref(values);
  return self;
}

downscaling downscaling_choose(const operation *op, unsigned varied, allowance limits) {
  downscaling chosen = {0};
  double over = excess(&chosen, op, limits);
  for (shrinking which = FEWER_TOKENS; over > 1 && which < SHRINKING_COUNT;) {
    const downscaling next = shrunk(chosen, which, op, varied);
    const double next_over = excess(&next, op, limits);
    if (next_over > 0.9 * over) { // it saves under 10%, which is not worth measuring another shape
      which++;
      continue;
    }
    chosen = next;
    over = next_over;
    which = FEWER_TOKENS;
  }
  return chosen;
}
