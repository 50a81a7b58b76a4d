// The table of workloads, and what all of them do with a case.
#include "workloads/workload.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "base/text.h"

#include <string.h>

extern const workload attention_workload, gemm_workload, fused_workload, addmm_workload, chain_workload, norm_workload,
    elementwise_workload, reduce_workload, bandwidth_workload, transformer_workload;

static const workload *const WORKLOADS[] = {
    &attention_workload, &gemm_workload,        &fused_workload,  &addmm_workload,     &chain_workload,
    &norm_workload,      &elementwise_workload, &reduce_workload, &bandwidth_workload, &transformer_workload,
};

const char *const FLOAT_DTYPES[] = {"f32", "f16", "bf16", NULL};
const char *const PASSES[] = {"forward", "backward", NULL};
const char *const PADDINGS[] = {"ahead", "per_call", NULL};

const workload *workload_at(int index) {
  return index >= 0 && (size_t)index < COUNT_OF(WORKLOADS) ? WORKLOADS[index] : NULL;
}

const workload *workload_find(const char *name) {
  suggestion nearest = {.typed = name};
  for (size_t i = 0; i < COUNT_OF(WORKLOADS); i++)
    if (strcmp(WORKLOADS[i]->name, name) == 0) return WORKLOADS[i];
  for (size_t i = 0; i < COUNT_OF(WORKLOADS); i++) suggestion_consider(&nearest, WORKLOADS[i]->name);
  error_set("no workload is named '%s'%s", name, suggestion_hint_or_list(&nearest, "the workloads are"));
  return NULL;
}

const axis *workload_axis(const workload *work, const char *name) {
  for (const axis *which = work->axes; which->name; which++)
    if (strcmp(which->name, name) == 0) return which;
  return NULL;
}

const variant *workload_variant(const workload *work, const char *name) {
  for (const variant *row = work->variants; row->name; row++)
    if (strcmp(row->name, name) == 0) return row;
  return NULL;
}

static json_t *default_value(const axis *which, const json_t *values) {
  if (which->twin) return json_incref(json_object_get(values, which->twin));
  if (which->fallback) return axis_parse(which, which->fallback);
  return which->choices ? json_string(which->choices[0]) : json_null();
}

bool workload_refuse_axis(const workload *work, const char *name) {
  suggestion nearest = {.typed = name};
  for (const axis *which = work->axes; which->name; which++) suggestion_consider(&nearest, which->name);
  return error_set("%s has no axis '%s'%s", work->name, name, suggestion_hint_or_list(&nearest, "it has"));
}

static bool has_only_known_axes(const workload *work, const json_t *given) {
  const char *name;
  json_t *value;
  json_object_foreach ((json_t *)given, name, value)
    if (!workload_axis(work, name)) return workload_refuse_axis(work, name);
  return true;
}

json_t *workload_complete(const workload *work, const json_t *given) {
  json_t *values = json_object();
  bool ok = has_only_known_axes(work, given);
  for (const axis *which = work->axes; ok && which->name; which++) {
    const json_t *written = json_object_get(given, which->name);
    json_t *value = written ? axis_convert(which, written) : default_value(which, values);
    ok = json_object_set_new_nocheck(values, which->name, value) == 0;
  }
  if (ok && (!work->complete || work->complete(values))) return values;
  json_decref(values);
  return NULL;
}

json_t *workload_abbreviate(const workload *work, const json_t *values) {
  json_t *brief = json_object();
  for (const axis *which = work->axes; which->name; which++) {
    json_t *value = json_object_get(values, which->name), *fallback = default_value(which, values);
    if (value && !json_equal(value, fallback)) json_object_set_nocheck(brief, which->name, value);
    json_decref(fallback);
  }
  return brief;
}

int64_t case_integer(const json_t *values, const char *name) {
  return json_integer_value(json_object_get(values, name));
}

double case_number(const json_t *values, const char *name) { return json_number_value(json_object_get(values, name)); }

bool case_flag(const json_t *values, const char *name) { return json_is_true(json_object_get(values, name)); }

const char *case_text(const json_t *values, const char *name) {
  return json_string_value(json_object_get(values, name));
}

anydim_dtype case_dtype(const json_t *values) {
  if (case_is(values, "dtype", "f16")) return ANYDIM_F16;
  return case_is(values, "dtype", "bf16") ? ANYDIM_BF16 : ANYDIM_F32;
}

bool case_is(const json_t *values, const char *name, const char *word) {
  const char *text = case_text(values, name);
  return text && strcmp(text, word) == 0;
}

bool case_has(const json_t *values, const char *name) {
  const json_t *value = json_object_get(values, name);
  return value && !json_is_null(value);
}
