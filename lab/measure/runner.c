// Carries out a plan: measures the cases that are still to do, and then tests the suspects.
#include "measure/runner.h"

#include "base/clock.h"
#include "base/memory.h"
#include "measure/confirm.h"
#include "reference/random.h"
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
  testbed lab;
  lineup *lineups;  // one for each experiment
  json_t *finished; // the latest records of phase "sweep", by identity
};

// A profiler that is not there would otherwise fail every record in turn.
static bool can_wrap(runner *self) {
  if (!self->plan->settings.wrap || self->plan->only_estimates || self->plan->experiment_count == 0) return true;
  const lineup *first = &self->lineups[0];
  worker *process = pool_worker(self->lab.pool, &first->impls[0], first->origin->device);
  if (!process || worker_open(process, NULL) != OUTCOME_FAILED) return true;
  return error_set("cannot start a worker under --wrap '%s': %s", self->plan->settings.wrap, error_message());
}

static void note_finished(runner *self, const json_t *records) {
  for (size_t i = 0; i < json_array_size(records); i++) {
    json_t *record = json_array_get(records, i);
    if (field_is(record, "phase", "confirm")) continue;
    char *identity = record_identity(record);
    json_object_set_nocheck(self->finished, identity, record);
    free(identity);
  }
}

runner *runner_create(const run_plan *plan) {
  runner *self = allocate(1, sizeof *self);
  self->plan = plan;
  self->lineups = allocate(plan->experiment_count, sizeof(lineup));
  self->finished = json_object();
  note_finished(self, plan->finished);

  bool ok = testbed_open(&self->lab, &plan->settings);
  // A user who names an interpreter expects PyTorch to be measured.
  ok = ok && (!plan->settings.python || pool_has_torch(self->lab.pool));
  for (size_t i = 0; ok && i < plan->experiment_count; i++)
    ok = lineup_read(&self->lineups[i], &self->lab, &plan->experiments[i], plan->only_estimates);
  if (ok && can_wrap(self)) return self;
  runner_destroy(self);
  return NULL;
}

void runner_destroy(runner *self) {
  if (!self) return;
  testbed_close(&self->lab);
  for (size_t i = 0; i < self->plan->experiment_count; i++) lineup_free(&self->lineups[i]);
  free(self->lineups);
  json_decref(self->finished);
  free(self);
}

testbed *runner_testbed(runner *self) { return &self->lab; }

static void describe_peer(testbed *lab, const implementation *impl, const char *device, json_t *peers) {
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
  testbed lab;
  const bool ok = testbed_open(&lab, settings);
  for (size_t i = 0; ok && implementation_peer_at(i); i++) {
    implementation impl;
    // The name "blas" is only an alias for one of the named libraries.
    if (implementation_parse(implementation_peer_at(i), &impl) && strcmp(impl.name, "blas") != 0)
      describe_peer(&lab, &impl, "cpu", peers);
    implementation_free(&impl);
  }
  testbed_close(&lab);
  return peers;
}

json_t *runner_gpus(const runner *self) {
  json_t *gpus = json_object();
  for (const device_profile *where = self->lab.devices; where; where = where->next)
    if (where->description) json_object_set(gpus, where->device, where->description);
  return gpus;
}

json_t *runner_installed_gpus(const run_settings *settings, const json_t *devices) {
  json_t *gpus = json_object();
  for (size_t i = 0; i < json_array_size(devices); i++) {
    device_profile *where = device_profile_open(json_string_value(json_array_get(devices, i)), settings);
    if (where->description) json_object_set(gpus, where->device, where->description);
    device_profile_close(where);
  }
  return gpus;
}

// A new array of the records that a case has so far, in the lineup's order. NULL if it lacks any: it is then measured
// again whole, since a speed-up needs rounds in common.
static json_t *records_so_far(const runner *self, const lineup *field, const json_t *values) {
  const experiment *origin = field->origin;
  if (json_object_size(self->finished) == 0) return NULL;
  json_t *place =
      json_pack("{ss ss ss}", "experiment", origin->name, "workload", origin->work->name, "device", origin->device);
  json_t *records = json_array();
  for (size_t i = 0; i < field->count; i++) {
    char *identity = record_key(place, values, field->impls[i].label);
    json_array_append(records, json_object_get(self->finished, identity));
    free(identity);
  }
  json_decref(place);
  if (json_array_size(records) == field->count) return records;
  json_decref(records);
  return NULL;
}

// How many of `count` visits a case has had.
static int64_t visits_made(const runner *self, const lineup *field, const json_t *values, int64_t count) {
  json_t *records = records_so_far(self, field, values), *record;
  const json_t *first = json_array_get(records, 0);
  bool is_whole = records != NULL, can_go_on = field_number(first, "planned_visits") == (double)count;
  size_t i;
  json_array_foreach (records, i, record) {
    is_whole &= !record_is_partial(record);
    can_go_on &= record_is_partial(record) && field_number(record, "visits") == field_number(first, "visits");
  }
  const int64_t made = is_whole ? count : can_go_on ? (int64_t)fmax(field_number(first, "visits"), 0) : 0;
  json_decref(records);
  return made;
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
      if (visits_made(self, at->field, at->values, 1) == 0) return true;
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

static double visit_seconds(runner *self, const lineup *field, json_t *values) {
  const experiment *origin = field->origin;
  problem *task = problem_create(origin->work, values);
  const bool fits = task->read_bytes + task->written_bytes < 1e12;
  const double seconds =
      fits ? contest_record_seconds(&self->lab, testbed_device(&self->lab, origin->device), task, origin->budget) : 0;
  problem_destroy(task);
  return seconds * (double)field->count / (double)contest_visit_count(&self->lab, origin);
}

static void announce(runner *self, double seconds, const char *title, const workload *work, const json_t *values) {
  char *label = case_title(title, work, values);
  progress_next(&self->lab.bar, seconds, label);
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

typedef struct outlet {
  record_sink *sink, *show;
  void *user_data;
} outlet;

static exit_status visit_case(runner *self, const lineup *field, json_t *values, visit now, outlet to) {
  announce(self, visit_seconds(self, field, values), field->origin->name, field->origin->work, values);
  json_t *earlier = now.index > 0 ? records_so_far(self, field, values) : NULL;
  now.earlier = earlier;
  json_t *records = contest_visit(&self->lab, field, values, now);
  if (!interrupted()) note_finished(self, records);
  json_decref(earlier);
  return deliver(self, records, to.sink, to.user_data);
}

static exit_status show_case(const runner *self, const lineup *field, const json_t *values, outlet to) {
  json_t *records = to.show ? records_so_far(self, field, values) : NULL;
  const bool ok = !records || to.show(to.user_data, records);
  json_decref(records);
  return ok ? STATUS_DONE : STATUS_FAILED;
}

static void shuffle(size_t *order, size_t count, ref_random *random) {
  for (size_t i = count; i-- > 1;) {
    const size_t other = (size_t)ref_random_between(random, 0, (int64_t)i), moved = order[other];
    order[other] = order[i];
    order[i] = moved;
  }
}

// Goes over the cases once for each visit: first in their order, which the journal keeps for the tables, and then
// shuffled, so that a slow period of the machine does not hit the same neighbouring sizes twice.
static exit_status measure_experiment(runner *self, const lineup *field, outlet to) {
  const json_t *cases = field->origin->cases;
  const size_t count = json_array_size(cases);
  size_t *order = allocate(count, sizeof *order);
  bool *is_visited = allocate(count, sizeof *is_visited);
  for (size_t i = 0; i < count; i++) order[i] = i;
  ref_random random = {.seed = (uint64_t)self->lab.settings.seed};
  exit_status status = STATUS_DONE;
  visit now = {.count = contest_visit_count(&self->lab, field->origin)};
  for (; now.index < now.count; now.index++, shuffle(order, count, &random)) {
    for (size_t i = 0; status == STATUS_DONE && i < count; i++) {
      json_t *values = json_array_get(cases, order[i]);
      if (visits_made(self, field, values, now.count) != now.index) continue;
      status = visit_case(self, field, values, now, to);
      is_visited[order[i]] |= status == STATUS_DONE;
      if (status == STATUS_DONE && now.count == 1) status = show_case(self, field, values, to);
    }
  }
  for (size_t i = 0; now.count > 1 && status != STATUS_FAILED && i < count; i++)
    if (is_visited[i] && show_case(self, field, json_array_get(cases, i), to) != STATUS_DONE) status = STATUS_FAILED;
  free(is_visited);
  free(order);
  return status;
}

static exit_status measure_cases(runner *self, outlet to) {
  size_t items = 0;
  double seconds = 0;
  for (cursor at = {0}; next_case(self, &at);) {
    const int64_t count = contest_visit_count(&self->lab, at.field->origin);
    const int64_t left = count - visits_made(self, at.field, at.values, count);
    items += (size_t)left;
    seconds += (double)left * visit_seconds(self, at.field, at.values);
  }
  progress_start(&self->lab.bar, items, seconds);
  exit_status status = STATUS_DONE;
  for (size_t i = 0; status == STATUS_DONE && i < self->plan->experiment_count; i++)
    status = measure_experiment(self, &self->lineups[i], to);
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

// A suspect that would not be done within `allowed_seconds` is left, and the report counts it.
static exit_status test_suspects(runner *self, const json_t *records, double allowed_seconds, outlet to) {
  const double deadline = clock_seconds() + allowed_seconds;
  size_t count = 0;
  suspect *suspects = suspects_find(records, &count);
  double seconds = 0;
  for (size_t i = 0; i < count; i++) seconds += confirm_seconds(&suspects[i]);
  progress_start(&self->lab.bar, count, fmin(seconds, allowed_seconds));

  exit_status status = STATUS_DONE;
  for (size_t i = 0, untested = 0; status == STATUS_DONE && i < count; i++) {
    const suspect *which = &suspects[i];
    const experiment *origin = NULL;
    const implementation *impl = find_source(self, which->record, &origin);
    if (!impl || clock_seconds() + confirm_seconds(which) > deadline) continue;
    char *title = string_format("testing a suspect: %s", impl->label);
    announce(self, confirm_seconds(which), title, origin->work, json_object_get(which->record, "case"));
    free(title);
    json_t *record = confirm_suspect(&self->lab, origin, impl, which);
    progress_hide(&self->lab.bar);
    if (!record && !interrupted()) {
      if (untested++ == 0)
        warning("a suspect of %s in %s stays untested: %s", impl->label, origin->name, error_message());
      continue;
    }
    json_t *tested = json_pack("[o?]", record);
    status = deliver(self, json_incref(tested), to.sink, to.user_data);
    const bool was_wrong = field_is(record, "phase", "sweep");
    if (status == STATUS_DONE && was_wrong && to.show && !to.show(to.user_data, tested)) status = STATUS_FAILED;
    json_decref(tested);
  }
  free(suspects);
  return status;
}

exit_status runner_run_cases(runner *self, record_sink *sink, void *user_data) {
  interrupts_catch();
  const exit_status status = measure_cases(self, (outlet){sink, NULL, user_data});
  interrupts_restore();
  return status;
}

// A new array of the latest record of each case, and of the tests of suspects that a resumed run has.
static json_t *all_records(const runner *self) {
  json_t *all = json_array(), *record;
  const char *identity;
  json_object_foreach (self->finished, identity, record) json_array_append(all, record);
  size_t i;
  json_array_foreach (self->plan->finished, i, record)
    if (field_is(record, "phase", "confirm")) json_array_append(all, record);
  return all;
}

exit_status runner_run(runner *self, record_sink *sink, record_sink *show, void *user_data) {
  interrupts_catch();
  const double start = clock_seconds();
  const bool resumes_for_suspects = !next_case(self, &(cursor){0});
  const outlet to = {sink, show, user_data};
  exit_status status = measure_cases(self, to);
  const double allowed = resumes_for_suspects ? INFINITY : fmax(clock_seconds() - start, LEAST_SUSPECT_SECONDS);
  json_t *all = all_records(self);
  if (status == STATUS_DONE) status = test_suspects(self, all, allowed, to);
  interrupts_restore();
  json_decref(all);
  return status;
}
