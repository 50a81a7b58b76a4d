// Walks a plan: checks it, measures the cases that are still to do, and then tests the suspects.
#include "measure/runner.h"

#include "base/clock.h"
#include "base/memory.h"
#include "measure/confirm.h"
#include "results/record.h"
#include "spec/fields.h"
#include "workers/interrupt.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Suspects may take as long to test as the sweep took, and at least this long.
static const double LEAST_SUSPECT_SECONDS = 60;

struct runner {
  const run_plan *plan;
  bench lab;
  lineup *lineups;  // one for each experiment
  json_t *finished; // the identities of the plan's finished records, as keys
};

static json_t *default_names(runner *self, const workload *work, const site *where) {
  json_t *names = json_pack("[s]", "anydim");
  if (work->baseline && !(where->is_gpu && strcmp(work->baseline, "blas") == 0))
    json_array_append_new(names, json_string(work->baseline));
  if (pool_has_torch(self->lab.pool)) json_array_append_new(names, json_string("torch"));
  return names;
}

// Whether it is installed. A library or a user's function is known to be there only once a worker has loaded it.
static bool is_there(runner *self, const implementation *impl, const char *device) {
  worker *process = pool_worker(self->lab.pool, impl, device);
  const site *where = bench_site(&self->lab, device);
  const bool is_certain = impl->kind == IMPLEMENTATION_BUILT_IN ? !where->why_no_kernels
                                                                : impl->kind == IMPLEMENTATION_TORCH && !where->is_gpu;
  if (process && (is_certain || worker_open(process, NULL) == OUTCOME_OK)) return true;
  return error_set("cannot use %s: %s", impl->name, error_message());
}

static bool add_to_lineup(runner *self, lineup *field, const char *text, bool is_required) {
  implementation *impl = &field->impls[field->count++];
  if (!implementation_parse(text, impl) || !implementation_fits(impl, field->origin->work)) return false;
  for (const implementation *other = field->impls; other < impl; other++)
    if (strcmp(other->label, impl->label) == 0)
      return error_set("two implementations are called '%s': give one a label, as in other=%s", impl->label,
                       impl->name);
  return !is_required || is_there(self, impl, field->origin->device);
}

// A GPU that anydim cannot open will do for PyTorch, if that sees it.
static bool can_use_device(runner *self, const lineup *field, const site *where) {
  for (size_t i = 0; where->why_no_kernels && i < field->count; i++) {
    worker *process = field->impls[i].variant ? NULL : pool_worker(self->lab.pool, &field->impls[i], where->device);
    if (process && worker_open(process, NULL) == OUTCOME_OK) return true;
  }
  return !where->why_no_kernels || error_set("%s", where->why_no_kernels);
}

static bool read_lineup(runner *self, const experiment *origin, lineup *field) {
  const site *where = bench_site(&self->lab, origin->device);
  // An estimate for a GPU may be asked for on a login node, which has none.
  const bool is_imagined = self->plan->only_estimates && where->why_no_kernels;
  const bool is_named = json_array_size(origin->impls) > 0;
  json_t *names = is_named ? json_incref(origin->impls) : default_names(self, origin->work, where);
  *field = (lineup){origin, allocate(json_array_size(names), sizeof(implementation)), 0};
  bool ok = true;
  for (size_t i = 0; ok && i < json_array_size(names); i++)
    ok = add_to_lineup(self, field, json_string_value(json_array_get(names, i)),
                       is_named && origin->impls_required && !is_imagined);
  json_decref(names);
  return ok && (is_imagined || can_use_device(self, field, where));
}

// A profiler that is not there would otherwise fail every record in turn.
static bool can_wrap(runner *self) {
  if (!self->plan->settings.wrap || self->plan->only_estimates || self->plan->experiment_count == 0) return true;
  const lineup *first = &self->lineups[0];
  worker *process = pool_worker(self->lab.pool, &first->impls[0], first->origin->device);
  if (!process || worker_open(process, NULL) != OUTCOME_FAILED) return true;
  return error_set("cannot start a worker under --wrap '%s': %s", self->plan->settings.wrap, error_message());
}

runner *runner_create(const run_plan *plan) {
  runner *self = allocate(1, sizeof *self);
  self->plan = plan;
  self->lineups = allocate(plan->experiment_count, sizeof(lineup));
  self->finished = json_object();
  for (size_t i = 0; i < json_array_size(plan->finished); i++) {
    const json_t *record = json_array_get(plan->finished, i);
    if (field_is(record, "phase", "confirm")) continue;
    char *identity = record_identity(record);
    json_object_set_new_nocheck(self->finished, identity, json_true());
    free(identity);
  }

  bool ok = bench_open(&self->lab, &plan->settings);
  // A user who names an interpreter expects PyTorch to be measured.
  ok = ok && (!plan->settings.python || pool_has_torch(self->lab.pool));
  for (size_t i = 0; ok && i < plan->experiment_count; i++)
    ok = read_lineup(self, &plan->experiments[i], &self->lineups[i]);
  if (ok && can_wrap(self)) return self;
  runner_destroy(self);
  return NULL;
}

void runner_destroy(runner *self) {
  if (!self) return;
  bench_close(&self->lab);
  for (size_t i = 0; i < self->plan->experiment_count; i++) {
    for (size_t j = 0; j < self->lineups[i].count; j++) implementation_free(&self->lineups[i].impls[j]);
    free(self->lineups[i].impls);
  }
  free(self->lineups);
  json_decref(self->finished);
  free(self);
}

bench *runner_bench(runner *self) { return &self->lab; }

static void describe_peer(bench *lab, const implementation *impl, const char *device, json_t *peers) {
  const char *name = impl->variant ? impl->name : "torch";
  if (impl->kind == IMPLEMENTATION_BUILT_IN || json_object_get(peers, name)) return;
  worker *process = pool_worker(lab->pool, impl, device);
  const json_t *opened = NULL;
  if (process && worker_open(process, &opened) == OUTCOME_OK)
    json_object_set_new(peers, name, json_deep_copy(json_object_get(opened, "peer")));
}

json_t *runner_peers(runner *self) {
  json_t *peers = json_object();
  for (const lineup *field = self->lineups; field < self->lineups + self->plan->experiment_count; field++)
    for (size_t i = 0; i < field->count; i++) describe_peer(&self->lab, &field->impls[i], field->origin->device, peers);
  return peers;
}

json_t *runner_installed_peers(const run_settings *settings) {
  json_t *peers = json_object();
  bench lab;
  const bool ok = bench_open(&lab, settings);
  for (size_t i = 0; ok && implementation_peer_at(i); i++) {
    implementation impl;
    // A plain "blas" is one of those that have a name.
    if (implementation_parse(implementation_peer_at(i), &impl) && strcmp(impl.name, "blas") != 0)
      describe_peer(&lab, &impl, "cpu", peers);
    implementation_free(&impl);
  }
  bench_close(&lab);
  return peers;
}

json_t *runner_gpus(const runner *self) {
  json_t *gpus = json_object();
  for (const site *where = self->lab.sites; where; where = where->next)
    if (where->description) json_object_set(gpus, where->device, where->description);
  return gpus;
}

json_t *runner_installed_gpus(const run_settings *settings, const json_t *devices) {
  json_t *gpus = json_object();
  for (size_t i = 0; i < json_array_size(devices); i++) {
    site *where = site_open(json_string_value(json_array_get(devices, i)), settings);
    if (where->description) json_object_set(gpus, where->device, where->description);
    site_close(where);
  }
  return gpus;
}

// A case that lacks any record is measured again whole, since a speed-up needs rounds in common.
static bool is_finished(const runner *self, const lineup *field, const json_t *values) {
  const experiment *origin = field->origin;
  if (json_object_size(self->finished) == 0) return false;
  json_t *record =
      json_pack("{ss ss ss}", "experiment", origin->name, "workload", origin->work->name, "device", origin->device);
  bool has_all = true;
  for (size_t i = 0; has_all && i < field->count; i++) {
    char *identity = record_key(record, values, field->impls[i].label);
    has_all = json_object_get(self->finished, identity) != NULL;
    free(identity);
  }
  json_decref(record);
  return has_all;
}

typedef struct cursor {
  size_t experiment, next_case;
  const lineup *field;
  json_t *values;
} cursor;

// Moves to the next case that is still to be measured. Start from a zeroed cursor.
static bool next_case(const runner *self, cursor *at) {
  for (; at->experiment < self->plan->experiment_count; at->experiment++, at->next_case = 0) {
    at->field = &self->lineups[at->experiment];
    while ((at->values = json_array_get(at->field->origin->cases, at->next_case++)))
      if (!is_finished(self, at->field, at->values)) return true;
  }
  return false;
}

bool runner_estimate(runner *self, record_sink *sink, void *user_data) {
  bool ok = true;
  for (cursor at = {0}; ok && next_case(self, &at);) {
    json_t *records = contest_estimate(&self->lab, at.field, at.values);
    ok = sink(user_data, records);
    json_decref(records);
  }
  return ok;
}

static double planned_seconds(runner *self, const cursor *at) {
  const experiment *origin = at->field->origin;
  problem *task = problem_create(origin->work, at->values);
  const bool fits = task->read_bytes + task->written_bytes < 1e12;
  const double seconds =
      fits ? contest_record_seconds(&self->lab, bench_site(&self->lab, origin->device), task, origin->budget) : 0;
  problem_destroy(task);
  return seconds * (double)at->field->count;
}

static void begin_step(runner *self, double seconds, const char *title, const workload *work, const json_t *values) {
  char *label = case_title(title, work, values);
  progress_step(&self->lab.bar, seconds, label);
  free(label);
}

// Takes over `records`. Those that an interrupt cut short are dropped, and so are left for --resume.
static exit_status deliver(runner *self, json_t *records, record_sink *sink, void *user_data) {
  progress_hide(&self->lab.bar);
  const exit_status status = interrupted()              ? STATUS_INTERRUPTED
                             : sink(user_data, records) ? STATUS_DONE
                                                        : STATUS_FAILED;
  json_decref(records);
  return status;
}

// Adds the new records to `all`, unless that is NULL.
static exit_status measure_cases(runner *self, json_t *all, record_sink *sink, void *user_data) {
  size_t count = 0;
  double seconds = 0;
  for (cursor at = {0}; next_case(self, &at); count++) seconds += planned_seconds(self, &at);
  progress_start(&self->lab.bar, count, seconds);

  exit_status status = STATUS_DONE;
  for (cursor at = {0}; status == STATUS_DONE && next_case(self, &at);) {
    begin_step(self, planned_seconds(self, &at), at.field->origin->name, at.field->origin->work, at.values);
    json_t *records = contest_run(&self->lab, at.field, at.values);
    if (all) json_array_extend(all, records);
    status = deliver(self, records, sink, user_data);
  }
  return status;
}

// The implementation of a record, and its experiment. NULL if the plan has no such record: it is another shard's.
static const implementation *find_source(const runner *self, const json_t *record, const experiment **origin) {
  for (const lineup *field = self->lineups; field < self->lineups + self->plan->experiment_count; field++) {
    *origin = field->origin;
    if (!field_is(record, "experiment", field->origin->name) || !field_is(record, "device", field->origin->device) ||
        !field_is(record, "workload", field->origin->work->name) ||
        !array_holds_equal(field->origin->cases, json_object_get(record, "case")))
      continue;
    for (size_t i = 0; i < field->count; i++)
      if (field_is(record, "impl", field->impls[i].label)) return &field->impls[i];
  }
  return NULL;
}

// One that would not be done within `allowed_seconds` is left, and the report counts it.
static exit_status test_suspects(runner *self, const json_t *records, double allowed_seconds, record_sink *sink,
                                 void *user_data) {
  const double deadline = clock_seconds() + allowed_seconds;
  size_t count = 0;
  suspect *suspects = suspects_find(records, &count);
  double seconds = 0;
  for (size_t i = 0; i < count; i++) seconds += confirm_seconds(&suspects[i]);
  progress_start(&self->lab.bar, count, fmin(seconds, allowed_seconds));

  exit_status status = STATUS_DONE;
  for (size_t i = 0; status == STATUS_DONE && i < count; i++) {
    const suspect *which = &suspects[i];
    const experiment *origin = NULL;
    const implementation *impl = find_source(self, which->record, &origin);
    if (!impl || clock_seconds() + confirm_seconds(which) > deadline) continue;
    char *title = string_format("testing a suspect: %s", impl->label);
    begin_step(self, confirm_seconds(which), title, origin->work, json_object_get(which->record, "case"));
    free(title);
    json_t *record = confirm_suspect(&self->lab, origin, impl, which);
    progress_hide(&self->lab.bar);
    if (record || interrupted())
      status = deliver(self, json_pack("[o?]", record), sink, user_data);
    else
      warning("a suspect of %s in %s stays untested: %s", impl->label, origin->name, error_message());
  }
  free(suspects);
  return status;
}

exit_status runner_run_cases(runner *self, record_sink *sink, void *user_data) {
  interrupts_catch();
  const exit_status status = measure_cases(self, NULL, sink, user_data);
  interrupts_restore();
  return status;
}

exit_status runner_run(runner *self, record_sink *sink, void *user_data) {
  json_t *all = json_array();
  if (self->plan->finished) json_array_extend(all, (json_t *)self->plan->finished);
  interrupts_catch();
  const double start = clock_seconds();
  exit_status status = measure_cases(self, all, sink, user_data);
  const bool resumes_for_suspects = json_array_size(all) == json_array_size(self->plan->finished);
  const double allowed = resumes_for_suspects ? INFINITY : fmax(clock_seconds() - start, LEAST_SUSPECT_SECONDS);
  if (status == STATUS_DONE) status = test_suspects(self, all, allowed, sink, user_data);
  interrupts_restore();
  json_decref(all);
  return status;
}
