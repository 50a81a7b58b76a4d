// The rule that tells a regression from noise.
#include "analysis/regression.h"

#include "analysis/roofline.h"
#include "base/memory.h"
#include "results/environment.h"
#include "results/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const CHANGE_NAMES[CHANGE_COUNT] = {
    [CHANGE_SLOWER] = "slower", [CHANGE_LOST] = "lost", [CHANGE_SUSPECT] = "suspect", [CHANGE_DISTURBED] = "disturbed",
    [CHANGE_FASTER] = "faster", [CHANGE_SAME] = "same", [CHANGE_NEW] = "new",
};

// NaN for a record that has no time, even if it is ok.
static double least_ms(const json_t *record) {
  const double time_ms = record_measure(record, "min");
  return time_ms > 0 ? time_ms : NAN;
}

// Fewer threads or a narrower instruction set lower the ceiling too. That is the user's choice, so such a fall does not
// excuse a slowdown.
static bool have_one_ceiling(const json_t *a, const json_t *b) {
  return field_is(a, "isa", field_text(b, "isa")) && field_number(a, "threads") == field_number(b, "threads");
}

// The times are minima, so the ceilings are maxima: both are the machine at its best.
static void take_in(comparison *pair, const json_t *record) {
  pair->best_ms = fmin(pair->best_ms, least_ms(record));
  const char *bound = roofline_locate(pair->before).bound;
  if (!bound || !have_one_ceiling(pair->before, record)) return;
  const char *ceiling = strcmp(bound, "memory") == 0 ? "ceiling_gbs" : "ceiling_tflops";
  pair->ceiling_share =
      fmax(pair->ceiling_share, record_best_ceiling(record, ceiling) / record_best_ceiling(pair->before, ceiling));
}

void comparison_add(comparison *pair, const json_t *record) {
  if (record_is_disturbed(record)) return;
  if (record_is_ok(record))
    take_in(pair, record);
  else
    pair->after = record;
  pair->remeasured++;
}

static json_t *by_identity(const json_t *both_phases) {
  json_t *records = json_object(), *record;
  size_t i;
  json_array_foreach (both_phases, i, record) {
    if (!field_is(record, "phase", "sweep")) continue;
    char *identity = record_identity(record);
    json_object_set_nocheck(records, identity, record);
    free(identity);
  }
  return records;
}

comparison *comparisons_create(const stored_run *old_run, const stored_run *new_run, size_t *count) {
  json_t *before = by_identity(old_run->journal), *after = by_identity(new_run->journal), *all = json_copy(before),
         *unused;
  json_object_update_missing(all, after);
  comparison *pairs = allocate(json_object_size(all), sizeof *pairs);
  *count = 0;
  const char *identity;
  json_object_foreach (all, identity, unused) {
    comparison pair = {json_object_get(before, identity), json_object_get(after, identity), NAN, NAN, 0};
    if (!record_is_ok(pair.before) && !record_is_ok(pair.after)) continue;
    take_in(&pair, pair.after);
    pairs[(*count)++] = pair;
  }
  json_decref(all);
  json_decref(before);
  json_decref(after);
  return pairs;
}

double comparison_ratio(const comparison *pair) {
  const double ratio = pair->best_ms / least_ms(pair->before);
  // A fall in the machine's ceiling may explain a slowdown away, but must not turn it into a speed-up.
  return pair->remeasured > 0 && ratio > 1 ? fmax(1, ratio * fmin(1, pair->ceiling_share)) : ratio;
}

change comparison_judge(const comparison *pair, double threshold) {
  if (!record_is_ok(pair->before)) return CHANGE_NEW;
  if (!record_is_ok(pair->after)) return CHANGE_LOST;
  const double ratio = comparison_ratio(pair);
  // Disturbance only makes a time longer, so a disturbed new minimum that matches the old one still shows no change.
  const bool has_only_disturbed = record_is_disturbed(pair->after) && pair->remeasured == 0;
  if (record_is_disturbed(pair->before) || (has_only_disturbed && fmax(ratio, 1 / ratio) > 1 + threshold))
    return CHANGE_DISTURBED;
  if (ratio > 1 + threshold)
    return pair->remeasured >= REMEASUREMENTS || ratio >= CERTAIN_RATIO ? CHANGE_SLOWER : CHANGE_SUSPECT;
  return 1 / ratio > 1 + threshold && pair->remeasured == 0 ? CHANGE_FASTER : CHANGE_SAME;
}

bool comparison_is_open(const comparison *pair, double threshold) {
  return record_is_ok(pair->after) && !record_is_disturbed(pair->before) && pair->remeasured < REMEASUREMENTS &&
         comparison_ratio(pair) > 1 + threshold;
}

bool is_same_setup(const json_t *environment, const json_t *here) {
  static const char *const names[] = {"host", "cpu.model", "cpu.logical_cores", "anydim.build"};
  if (!environment) return error_set("it has no env.json");
  json_t *then = environment_flatten(environment), *now = environment_flatten(here);
  bool same = true;
  for (size_t i = 0; same && i < COUNT_OF(names); i++)
    same = field_is(then, names[i], field_text(now, names[i])) ||
           error_set("its %s is '%s', and here it is '%s'", names[i], field_text(then, names[i]),
                     field_text(now, names[i]));
  json_decref(then);
  json_decref(now);
  return same;
}
