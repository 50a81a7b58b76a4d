// Making, reading and checking the fields of a record.
#include "results/record.h"

#include "analysis/statistics.h"
#include "base/memory.h"
#include "workloads/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const RECORD_STATUSES[] = {"ok", "wrong", "failed", "unsupported", "out_of_memory", "skipped", NULL};

json_t *number_or_null(double value) {
  return isfinite(value) ? json_real(value) : json_null();
}

json_t *timing_create(const double *times_ms, size_t count) {
  json_t *times = json_array();
  double *sorted = allocate(count, sizeof *sorted);
  double sum = 0, squares = 0;
  for (size_t i = 0; i < count; i++) {
    json_array_append_new(times, number_or_null(times_ms[i]));
    sorted[i] = times_ms[i];
    sum += times_ms[i];
  }
  const double mean = count ? sum / (double)count : NAN;
  for (size_t i = 0; i < count; i++) squares += (times_ms[i] - mean) * (times_ms[i] - mean);

  json_t *timing = json_object();
  json_object_set_new(timing, "p50", number_or_null(median(sorted, count)));
  json_object_set_new(timing, "mean", number_or_null(mean));
  json_object_set_new(timing, "std", number_or_null(count > 1 ? sqrt(squares / (double)(count - 1)) : NAN));
  json_object_set_new(timing, "min", number_or_null(quantile_of_sorted(sorted, count, 0)));
  json_object_set_new(timing, "p90", number_or_null(quantile_of_sorted(sorted, count, 0.90)));
  json_object_set_new(timing, "p99", number_or_null(quantile_of_sorted(sorted, count, 0.99)));
  json_object_set_new(timing, "times_ms", times);
  free(sorted);
  return timing;
}

const char *field_text(const json_t *object, const char *name) {
  const char *text = json_string_value(json_object_get(object, name));
  return text ? text : "";
}

double field_number(const json_t *object, const char *name) {
  const json_t *value = json_object_get(object, name);
  return json_is_number(value) ? json_number_value(value) : NAN;
}

bool field_is(const json_t *object, const char *name, const char *word) {
  return strcmp(field_text(object, name), word) == 0;
}

bool record_is_ok(const json_t *record) {
  return field_is(record, "status", "ok");
}

bool record_is_failure(const json_t *record) {
  return field_is(record, "status", "wrong") || field_is(record, "status", "failed");
}

double record_measure(const json_t *record, const char *name) {
  if (!record_is_ok(record)) return NAN;
  return field_number(json_object_get(record, name) ? record : json_object_get(record, "timing"), name);
}

double record_ceiling(const json_t *record, const char *name) {
  const json_t *rounds = json_object_get(record, "rounds");
  double *ceilings = allocate(json_array_size(rounds), sizeof *ceilings);
  size_t count = 0;
  for (size_t i = 0; i < json_array_size(rounds); i++) {
    const double ceiling = field_number(json_array_get(rounds, i), name);
    if (ceiling > 0) ceilings[count++] = ceiling;
  }
  const double middle = median(ceilings, count);
  free(ceilings);
  return middle;
}

char *record_key(const json_t *record, const json_t *values, const char *impl) {
  json_t *parts = json_pack("[s, s, s, O?, s?]", field_text(record, "experiment"), field_text(record, "workload"),
                            field_text(record, "device"), values, impl);
  char *key = json_dumps(parts, JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(STORED_DIGITS));
  json_decref(parts);
  return key ? key : string_copy("");
}

char *record_identity(const json_t *record) {
  return record_key(record, json_object_get(record, "case"), field_text(record, "impl"));
}

const workload *record_workload(const json_t *record) {
  const workload *work = NULL;
  for (int i = 0; (work = workload_at(i)); i++)
    if (field_is(record, "workload", work->name)) break;
  return work;
}

// A case from a later version, with a workload or an axis that is unknown here, stays as it is.
static void complete_case(const json_t *record, json_t *holder, const char *name) {
  const workload *work = record_workload(record);
  const json_t *values = json_object_get(holder, name);
  if (!work || !json_is_object(values)) return;
  const axis *missing = work->axes;
  while (missing->name && json_object_get(values, missing->name)) missing++;
  json_t *complete = missing->name ? workload_complete(work, values) : NULL;
  if (complete) json_object_set_new(holder, name, complete);
}

bool format_is_later(const json_t *object) {
  return field_number(object, "format") > RESULTS_FORMAT;
}

bool format_check(const json_t *object) {
  const double format = field_number(object, "format");
  if (format_is_later(object))
    return error_set("it is of format %g, and this anydim reads format %d; use a newer one", format, RESULTS_FORMAT);
  return format >= 1 || error_set("it has no \"format\" number");
}

bool record_accept(json_t *record) {
  static const char *const names[] = {"experiment", "workload", "device", "impl", "status"};
  if (!format_check(record)) return false;
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (!json_is_string(json_object_get(record, names[i]))) return error_set("it has no \"%s\"", names[i]);
  if (!json_is_object(json_object_get(record, "case"))) return error_set("it has no \"case\"");

  if (!json_object_get(record, "phase")) json_object_set_new(record, "phase", json_string("sweep"));
  complete_case(record, record, "case");
  complete_case(record, json_object_get(record, "confirm"), "against");
  return true;
}
