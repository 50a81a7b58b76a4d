// Pairs padded cases with unpadded ones.
#include "analysis/padding.h"

#include "base/memory.h"
#include "results/record.h"

#include <math.h>
#include <stdlib.h>

static const double LEAST_RATIO = 1.10;

// Padding a size to itself is how a sweep of pad_to includes the plain case.
static bool is_padded(const json_t *place) {
  const double product_size = fmin(field_number(place, "n"), field_number(place, "k"));
  return field_number(place, "pad_to") > fmin(field_number(place, "head_dim"), product_size);
}

static char *key_without_padding(const json_t *place) {
  json_t *rest = json_copy((json_t *)place);
  json_object_del(rest, "pad_to");
  json_object_del(rest, "padding");
  char *key = values_key(rest);
  json_decref(rest);
  return key;
}

// From such a key to the index of the plain case. One that is copied in each call stands in only for want of another.
static json_t *index_plain_cases(const section *part) {
  json_t *indices = json_object();
  for (size_t i = 0; i < part->case_count; i++) {
    const json_t *place = part->cases[i].place;
    if (is_padded(place)) continue;
    char *key = key_without_padding(place);
    if (!json_object_get(indices, key) || !field_is(place, "padding", "per_call"))
      json_object_set_new_nocheck(indices, key, json_integer((json_int_t)i));
    free(key);
  }
  return indices;
}

static const char *judge(estimate plain_ms, estimate padded_ms) {
  if (plain_ms.value > LEAST_RATIO * padded_ms.value && plain_ms.low > padded_ms.high) return "pays";
  if (padded_ms.value > LEAST_RATIO * plain_ms.value && padded_ms.low > plain_ms.high) return "costs";
  return "unclear";
}

padding_trial *padding_trials(const section *part, size_t *count) {
  *count = 0;
  size_t most = 0;
  for (size_t i = 0; i < part->case_count; i++)
    most += is_padded(part->cases[i].place) ? part->cases[i].result_count : 0;
  if (most == 0) return NULL;

  padding_trial *trials = allocate(most, sizeof *trials);
  json_t *plain_cases = index_plain_cases(part);
  for (size_t i = 0; i < part->case_count; i++) {
    const measured_case *measured = &part->cases[i];
    if (!is_padded(measured->place)) continue;
    char *key = key_without_padding(measured->place);
    const json_t *index = json_object_get(plain_cases, key);
    free(key);
    for (size_t r = 0; index && r < measured->result_count; r++) {
      const result *padded = &measured->results[r];
      const result *plain = case_result(&part->cases[json_integer_value(index)], padded->impl);
      if (!plain) continue;
      const estimate plain_ms = plain->time_ms, padded_ms = padded->time_ms;
      if (plain_ms.value > 0 && padded_ms.value > 0)
        trials[(*count)++] =
            (padding_trial){measured, padded, plain, plain_ms.value / padded_ms.value, judge(plain_ms, padded_ms)};
    }
  }
  json_decref(plain_cases);
  return trials;
}
