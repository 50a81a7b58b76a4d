// Decides which sizes to advise. A size is advised only if paired timings confirm a cliff in one of the operators that
// it changes, and those operators gain as a whole. Of sizes that are about as fast, the smallest wins.
#include "advise/advice.h"

#include "advise/search.h"
#include "base/memory.h"
#include "results/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double SUSPECT_RATIO = 1.10, LEAST_SPEEDUP = 1.02;

// A model's operators with a time for each. A nearby size leaves their order as it is, so indices match across models.
typedef struct timed_model {
  const operation_list *operations;
  double *ms;
} timed_model;

static scaled_operator probe_of(const search *self, const operation_list *list, size_t index) {
  return pass_scaled_operator(self->at, &list->items[index]);
}

static bool differs(const operation_list *a, const operation_list *b, size_t index) {
  return !json_equal(a->items[index].values, b->items[index].values);
}

// `from`'s time over `to`'s, by the unpaired measurements. An operator that the advised implementation cannot run is
// taken to scale with its FLOPs.
static double first_ratio(const search *self, const operation_list *from, const operation_list *to, size_t index) {
  const double before = meter_ms(self->gauge, probe_of(self, from, index), self->subject);
  if (isnan(before)) return operation_flops(&from->items[index]) / operation_flops(&to->items[index]);
  return before / meter_ms(self->gauge, probe_of(self, to, index), self->subject);
}

typedef enum trial_result { NO_GAIN, GAIN, OUT_OF_TIME } trial_result;

// Times each changed operator at both sizes in pairs, and updates `next.ms`. With `suspects` it takes those that looked
// like cliffs, and otherwise the rest. GAIN means that a cliff was confirmed.
static trial_result retime(const search *self, timed_model best, timed_model next, bool suspects) {
  trial_result result = NO_GAIN;
  for (size_t i = 0; i < next.operations->count; i++) {
    const scaled_operator from = probe_of(self, best.operations, i), to = probe_of(self, next.operations, i);
    if (!differs(best.operations, next.operations, i) || isnan(meter_ms(self->gauge, from, self->subject)) ||
        (first_ratio(self, best.operations, next.operations, i) > SUSPECT_RATIO) != suspects)
      continue;
    if (!search_has_time(self, meter_retime_seconds(self->gauge, from))) return OUT_OF_TIME;
    bool confirmed;
    next.ms[i] = best.ms[i] / meter_retime(self->gauge, from, to, &confirmed);
    if (confirmed) result = GAIN;
  }
  return result;
}

// The speed-up of just the operators that differ. NaN if one of them failed at the new size.
static double speedup_of_changes(timed_model from, timed_model to) {
  double before = 0, after = 0;
  for (size_t i = 0; i < to.operations->count; i++) {
    if (!differs(from.operations, to.operations, i)) continue;
    before += from.ms[i];
    after += to.ms[i];
  }
  return before / after;
}

// Decides whether `next` is faster than `best`: first from unpaired times, and if those are promising, from pairs.
// Fills `next.ms`.
static trial_result try_size(const search *self, timed_model best, timed_model next) {
  if (!search_measure(self, next.operations)) return OUT_OF_TIME;
  for (size_t i = 0; i < next.operations->count; i++)
    next.ms[i] =
        best.ms[i] /
        (differs(best.operations, next.operations, i) ? first_ratio(self, best.operations, next.operations, i) : 1);
  if (!(speedup_of_changes(best, next) > LEAST_SPEEDUP)) return NO_GAIN;
  const trial_result result = retime(self, best, next, true);
  if (result != GAIN) return result;
  if (retime(self, best, next, false) == OUT_OF_TIME) return OUT_OF_TIME;
  return speedup_of_changes(best, next) > LEAST_SPEEDUP ? GAIN : NO_GAIN;
}

static json_t *describe_change(const search *self, const alternative *chosen, timed_model best) {
  const operation_list *present = &self->at->operations;
  json_t *operators = json_object();
  double total_ms = self->total_ms, extra_bytes = 0;
  for (size_t i = 0; i < present->count; i++) {
    if (!differs(present, best.operations, i)) continue;
    json_object_set_new(operators, present->items[i].name, number_or_null(self->ms[i] / best.ms[i]));
    total_ms += best.ms[i] - self->ms[i];
    extra_bytes += best.operations->items[i].weight_bytes - present->items[i].weight_bytes;
  }
  return json_pack("{ss sI sI ss so so so so}", "key", chosen->key, "from", (json_int_t)chosen->from, "to",
                   (json_int_t)chosen->to, "kind", chosen->kind == CHANGE_PADDING ? "padding" : "design", "speedup",
                   number_or_null(speedup_of_changes((timed_model){present, self->ms}, best)), "model_speedup",
                   number_or_null(self->total_ms / total_ms), "extra_bytes", number_or_null(extra_bytes), "operators",
                   operators);
}

// Goes through the sizes of one key, from `first` on, and adds to the phase's "changes", "tried" or "untried".
static void advise_key(const search *self, const alternative *first, json_t *result) {
  const size_t count = self->at->operations.count;
  timed_model best = {&self->at->operations, allocate(count, sizeof(double))};
  timed_model next = {NULL, allocate(count, sizeof(double))};
  memcpy(best.ms, self->ms, count * sizeof(double));
  const alternative *chosen = NULL, *end = self->at->alternatives + self->at->alternative_count;
  trial_result latest = NO_GAIN;
  for (const alternative *size = first; size < end && strcmp(size->key, first->key) == 0; size++) {
    next.operations = &size->operations;
    if (latest != OUT_OF_TIME) latest = try_size(self, best, next);
    json_t *sizes = json_object_get(result, latest == OUT_OF_TIME ? "untried" : "tried");
    if (!json_object_get(sizes, size->key)) json_object_set_new(sizes, size->key, json_array());
    json_array_append_new(json_object_get(sizes, size->key), json_integer(size->to));
    if (latest != GAIN) continue;
    chosen = size;
    best.operations = next.operations;
    memcpy(best.ms, next.ms, count * sizeof(double));
  }
  if (chosen) json_array_append_new(json_object_get(result, "changes"), describe_change(self, chosen, best));
  free(best.ms);
  free(next.ms);
}

static json_t *describe_operators(search *self) {
  json_t *operators = json_array();
  for (size_t i = 0; i < self->at->operations.count; i++) {
    const scaled_operator measured = probe_of(self, &self->at->operations, i);
    const char *label;
    self->ms[i] = pass_ms(self->at, self->gauge, measured.op, &label);
    self->total_ms += fmax(0, self->ms[i]);
    json_t *entry = operation_describe(measured.op, measured.when);
    json_object_update_new(entry,
                           json_pack("{so so ss?}", "measured_case", downscaling_apply(&measured.scaled, measured.op),
                                     "ms", number_or_null(self->ms[i]), "impl", self->ms[i] > 0 ? label : NULL));
    json_array_append_new(operators, entry);
  }
  return operators;
}

// Adds the pass's time with each other implementation, for the operators that it has. The interval of the speed-up goes
// from all operators at the low ends of their own intervals to all at the high ends.
static void compare_impls(const search *self, json_t *result) {
  json_t *totals = json_object(), *intervals = json_object();
  const json_t *labels = meter_labels(self->gauge);
  for (size_t k = 1; k < json_array_size(labels); k++) {
    const char *label = json_string_value(json_array_get(labels, k));
    estimate total_ms = {0, 0, 0};
    size_t measured = 0;
    for (size_t i = 0; i < self->at->operations.count; i++) {
      estimate speedup = meter_speedup(self->gauge, probe_of(self, &self->at->operations, i), label);
      measured += speedup.value > 0;
      if (!(speedup.value > 0)) speedup = (estimate){1, 1, 1};
      total_ms.value += fmax(0, self->ms[i]) / speedup.value;
      total_ms.low += fmax(0, self->ms[i]) / speedup.high;
      total_ms.high += fmax(0, self->ms[i]) / speedup.low;
    }
    if (measured == 0) continue;
    json_object_set_new(totals, label, number_or_null(total_ms.value));
    json_object_set_new(intervals, label,
                        json_pack("[oo]", number_or_null(self->total_ms / total_ms.high),
                                  number_or_null(self->total_ms / total_ms.low)));
  }
  json_object_update_new(result, json_pack("{so so}", "ms_with", totals, "speedup_intervals", intervals));
}

// The first alternative of the key that touches the most time and is not yet advised on; NULL after the last.
static const alternative *next_key(const search *searches, size_t count, const json_t *results, size_t *pass_index) {
  const alternative *found = NULL;
  double most = -1;
  for (size_t p = 0; p < count; p++) {
    const pass *at = searches[p].at;
    const json_t *result = json_array_get(results, p);
    for (const alternative *size = at->alternatives; size < at->alternatives + at->alternative_count; size++) {
      if (json_object_get(json_object_get(result, "tried"), size->key) ||
          json_object_get(json_object_get(result, "untried"), size->key))
        continue;
      double share = 0;
      for (size_t i = 0; i < at->operations.count; i++)
        if (differs(&at->operations, &size->operations, i)) share += fmax(0, searches[p].ms[i] / searches[p].total_ms);
      // Padding comes first, since it is free to adopt.
      const double worth = share + (size->kind == CHANGE_PADDING);
      if (worth <= most || (size > at->alternatives && strcmp(size[-1].key, size->key) == 0)) continue;
      most = worth;
      found = size;
      *pass_index = p;
    }
  }
  return found;
}

json_t *advice_find(const survey *plan, meter *gauge) {
  search searches[PHASE_COUNT] = {0};
  json_t *results = json_array();
  for (size_t p = 0; p < plan->pass_count; p++) {
    const pass *at = &plan->passes[p];
    searches[p] = (search){at, gauge, json_string_value(json_array_get(meter_labels(gauge), 0)),
                           allocate(at->operations.count, sizeof(double)), 0};
    json_t *operators = describe_operators(&searches[p]);
    json_t *result = json_pack("{ss sf so s[] s{} s{}}", "phase", PHASE_NAMES[at->setting.when], "ms",
                               searches[p].total_ms, "operators", operators, "changes", "tried", "untried");
    compare_impls(&searches[p], result);
    if (plan->varies) json_object_set_new(result, "vary", search_rank_values(&searches[p]));
    json_array_append_new(results, result);
  }
  size_t p = 0;
  for (const alternative *first; !plan->varies && (first = next_key(searches, plan->pass_count, results, &p));)
    advise_key(&searches[p], first, json_array_get(results, p));
  for (p = 0; p < plan->pass_count; p++) free(searches[p].ms);
  return results;
}
