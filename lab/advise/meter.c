// Drives the runner's workers one case at a time, since each result decides what is worth measuring next.
#include "advise/meter.h"

#include "analysis/speedup.h"
#include "base/clock.h"
#include "base/memory.h"
#include "measure/confirm.h"
#include "measure/headroom.h"
#include "results/record.h"
#include "spec/fields.h"
#include "workers/interrupt.h"
#include "workers/peers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A first call and one to warm up come before the rounds.
enum { CALLS = METER_ROUNDS + 2, WORKLOAD_COUNT = 2 };

// The share of the budget for measuring each case once. The rest is for confirming gains, and for the report.
static const double SWEEP_SHARE = 0.55;

// The longest call, as a share of the budget: the 40 calls that confirm a gain then take a fifteenth of it at most.
static const double LONGEST_CALL_SHARE = 1.0 / 600;

static const char *const WORKLOAD_NAMES[WORKLOAD_COUNT] = {"gemm", "attention"};

// Calibration cases: compute-bound, yet short even for an implementation that manages 1 GFLOP/s.
static const char *const RATE_CASES[WORKLOAD_COUNT] = {"{\"m\": 128, \"n\": 512, \"k\": 1024, \"layout\": \"nt\"}",
                                                       "{\"heads\": 2, \"seq\": 512}"};
static const char *const MEMORY_CASE = "{\"m\": 1, \"n\": 4096, \"k\": 2048, \"layout\": \"nt\"}";

struct meter {
  meter_options options;
  experiment rows[WORKLOAD_COUNT];
  lineup fields[WORKLOAD_COUNT];
  run_plan plan;
  runner *checked;
  json_t *labels;
  json_t *measured; // by case: {"records": [...], "seconds": what they took}
  record_sink *sink;
  void *user_data;
  exit_status status;
  size_t disturbed_count;
  double started_at;
  double seconds_per_flop[WORKLOAD_COUNT], seconds_per_byte, fixed_seconds; // of one call of each implementation
  double foreseen_seconds, spent_seconds;
};

static size_t index_of(const workload *work) { return strcmp(work->name, WORKLOAD_NAMES[0]) != 0; }

static bool add_implementation(meter *self, const char *name) {
  bool fits_any = false;
  for (size_t i = 0; i < WORKLOAD_COUNT; i++) {
    lineup *field = &self->fields[i];
    field->impls = reallocate(field->impls, field->count + 1, sizeof *field->impls);
    implementation *impl = &field->impls[field->count];
    const bool is_known = implementation_parse(name, impl),
               fits = is_known && implementation_fits(impl, self->rows[i].work);
    if (fits && !fits_any) json_array_append_new(self->labels, json_string(impl->label));
    if (fits) json_array_append_new(self->rows[i].impls, json_string(name));
    if (!fits) implementation_free(impl);
    field->count += fits;
    fits_any |= fits;
  }
  return fits_any;
}

// Unless it is named, anydim comes last, so that the advice is for the library that the user deploys.
static bool add_implementations(meter *self) {
  const json_t *names = self->options.impls;
  char *python = names ? NULL : peers_find_python(self->options.settings.python);
  if (python) add_implementation(self, "torch");
  free(python);
  for (size_t i = 0; i < json_array_size(names); i++)
    if (!add_implementation(self, json_string_value(json_array_get(names, i)))) return false;
  return array_holds(names, "anydim") || add_implementation(self, "anydim");
}

meter *meter_create(const meter_options *options) {
  meter *self = allocate(1, sizeof *self);
  *self = (meter){*options, .labels = json_array(), .measured = json_object(), .started_at = clock_seconds()};
  for (size_t i = 0; i < WORKLOAD_COUNT; i++) {
    self->rows[i] = (experiment){.name = "calibration",
                                 .work = workload_find(WORKLOAD_NAMES[i]),
                                 .device = options->device,
                                 .impls = json_array(),
                                 .impls_required = true,
                                 .budget = {.seconds = 1, .warmup = 1, .iterations = METER_ROUNDS}};
    self->fields[i].origin = &self->rows[i];
  }
  self->plan = (run_plan){options->settings, self->rows, .experiment_count = WORKLOAD_COUNT};
  self->plan.settings.has_lone_samples = true;
  self->checked = add_implementations(self) ? runner_create(&self->plan) : NULL;
  if (self->checked) return self;
  meter_destroy(self);
  return NULL;
}

void meter_destroy(meter *self) {
  if (!self) return;
  runner_destroy(self->checked);
  for (size_t i = 0; i < WORKLOAD_COUNT; i++) {
    for (size_t k = 0; k < self->fields[i].count; k++) implementation_free(&self->fields[i].impls[k]);
    free(self->fields[i].impls);
    json_decref(self->rows[i].impls);
  }
  json_decref(self->labels);
  json_decref(self->measured);
  free(self);
}

runner *meter_runner(const meter *self) { return self->checked; }
exit_status meter_status(const meter *self) { return interrupted() ? STATUS_INTERRUPTED : self->status; }
const json_t *meter_labels(const meter *self) { return self->labels; }
static const char *subject(const meter *self) { return json_string_value(json_array_get(self->labels, 0)); }

double meter_seconds_left(const meter *self) {
  return self->options.budget_seconds - (clock_seconds() - self->started_at);
}

// Measures a calibration case. Returns its records, which stay out of the journal, and sets its cost and time.
static json_t *run_sample(meter *self, size_t index, const char *text, case_cost *cost, double *seconds) {
  json_t *given = json_loads(text, 0, NULL);
  json_object_set_new(given, "dtype", json_string(self->options.dtype));
  json_t *values = workload_complete(self->rows[index].work, given);
  *cost = cost_of(self->rows[index].work, values);
  const double start = clock_seconds();
  json_t *records = contest_run(runner_testbed(self->checked), &self->fields[index], values);
  *seconds = clock_seconds() - start;
  json_decref(values);
  json_decref(given);
  return records;
}

// Measures a workload's seconds per FLOP. A user's Python function implements GEMM or attention but not both, so it is
// dropped from the one that it cannot run. One that gives a wrong answer stays, so that this is reported.
static void calibrate_rate(meter *self, size_t index) {
  lineup *field = &self->fields[index];
  case_cost cost;
  double seconds;
  json_t *records = run_sample(self, index, RATE_CASES[index], &cost, &seconds);
  for (size_t i = json_array_size(records); i-- > 0 && !interrupted();) {
    const json_t *record = json_array_get(records, i);
    self->seconds_per_flop[index] += fmax(0, record_measure(record, "p50")) / 1e3 / cost.flops;
    if (record_is_ok(record) || field_is(record, "status", "wrong") || field->impls[i].kind != IMPLEMENTATION_PYTHON)
      continue;
    model_note(self->options.whole, "%s does not run %s (%s).", field->impls[i].label, WORKLOAD_NAMES[index],
               field_text(record, "reason"));
    error_set("%s runs neither products nor attention: %s", field->impls[i].label, field_text(record, "reason"));
    implementation_free(&field->impls[i]);
    memmove(&field->impls[i], &field->impls[i + 1], (--field->count - i) * sizeof *field->impls);
  }
  json_decref(records);
}

static bool has_subject(const meter *self, size_t index) {
  return strcmp(self->fields[index].impls[0].label, subject(self)) == 0;
}

bool meter_calibrate(meter *self) {
  for (size_t i = 0; i < WORKLOAD_COUNT; i++) calibrate_rate(self, i);
  if (!has_subject(self, 0) && !has_subject(self, 1)) return false;

  // Making the inputs, checking the outputs and probing the ceilings all grow with the bytes.
  case_cost cost;
  double seconds;
  json_decref(run_sample(self, 0, "{\"m\": 1, \"n\": 64, \"k\": 64}", &cost, &self->fixed_seconds));
  json_decref(run_sample(self, 0, MEMORY_CASE, &cost, &seconds));
  self->seconds_per_byte = fmax(seconds - self->fixed_seconds, seconds / 4) / cost.bytes;
  return true;
}

void meter_start(meter *self, size_t case_count, record_sink *sink, void *user_data) {
  self->sink = sink;
  self->user_data = user_data;
  progress_start(&runner_testbed(self->checked)->bar, case_count, (double)case_count);
}

downscaling meter_fit(const meter *self, const operation *op, unsigned varied, size_t cases_left) {
  const double budget = self->options.budget_seconds, per_flop = self->seconds_per_flop[index_of(op->work)];
  const double pace = (self->spent_seconds + 1) / (self->foreseen_seconds + 1);
  const double share = (meter_seconds_left(self) - (1 - SWEEP_SHARE) * budget) / (double)cases_left / pace;
  const allowance limits = {
      .seconds_per_flop = CALLS * per_flop,
      .seconds_per_byte = self->seconds_per_byte,
      .seconds = fmax(share - self->fixed_seconds, self->fixed_seconds / 4),
      .flops = LONGEST_CALL_SHARE * budget / per_flop,
      // An eighth, since memory must hold two sizes, a copy in each worker, and the probe's arrays.
      .bytes = memory_headroom(&runner_testbed(self->checked)->memory) / 8,
  };
  return downscaling_choose(op, varied, limits);
}

static char *key_of(const json_t *values) { return json_dumps(values, JSON_COMPACT); }

static json_t *find_entry(const meter *self, scaled_operator which) {
  json_t *values = downscaling_apply(&which.scaled, which.op);
  char *key = key_of(values);
  json_t *entry = json_object_get(self->measured, key);
  free(key);
  json_decref(values);
  return entry;
}

static json_t *find_record(const meter *self, scaled_operator which, const char *label) {
  const json_t *records = json_object_get(find_entry(self, which), "records");
  for (size_t i = 0; i < json_array_size(records); i++)
    if (field_is(json_array_get(records, i), "impl", label)) return json_array_get(records, i);
  return NULL;
}

static void announce(meter *self, scaled_operator which, const char *doing) {
  progress *bar = &runner_testbed(self->checked)->bar;
  char *label = string_format("%s %s %s", doing, PHASE_NAMES[which.when], which.op->name);
  if (bar->items_begun == bar->items) bar->items++; // how many gains need confirming is not known beforehand
  progress_next(bar, 1, label);
  free(label);
  self->rows[index_of(which.op->work)].name = PHASE_NAMES[which.when];
}

// False if the records were cut short or could not be kept.
static bool deliver(meter *self, json_t *records) {
  progress_hide(&runner_testbed(self->checked)->bar);
  if (!interrupted() && !self->sink(self->user_data, records)) self->status = STATUS_FAILED;
  return meter_status(self) == STATUS_DONE;
}

static bool any_disturbed(const json_t *records) {
  for (size_t i = 0; i < json_array_size(records); i++)
    if (record_is_disturbed(json_array_get(records, i))) return true;
  return false;
}

size_t meter_disturbed_count(const meter *self) { return self->disturbed_count; }

void meter_measure(meter *self, scaled_operator which, bool every_impl) {
  const size_t index = index_of(which.op->work);
  lineup field = self->fields[index];
  if (!every_impl) field.count = has_subject(self, index);
  const size_t known = json_array_size(json_object_get(find_entry(self, which), "records"));
  if (known >= field.count || meter_status(self) != STATUS_DONE) return;

  json_t *values = downscaling_apply(&which.scaled, which.op);
  announce(self, which, "measuring");
  const double start = clock_seconds();
  json_t *records = contest_run(runner_testbed(self->checked), &field, values);
  const double seconds = clock_seconds() - start;
  self->disturbed_count += any_disturbed(records);
  const case_cost cost = cost_of(which.op->work, values);
  self->spent_seconds += seconds;
  self->foreseen_seconds +=
      self->fixed_seconds + CALLS * cost.flops * self->seconds_per_flop[index] + cost.bytes * self->seconds_per_byte;
  char *key = key_of(values);
  if (deliver(self, records))
    json_object_set_new(self->measured, key, json_pack("{sO sf}", "records", records, "seconds", seconds));
  free(key);
  json_decref(records);
  json_decref(values);
}

// The factor from the time of one downscaled call to that of all the operator's full-size calls in a pass.
static double scale_of(scaled_operator which) {
  json_t *values = downscaling_apply(&which.scaled, which.op);
  const double work_ratio = cost_of(which.op->work, which.op->values).flops / cost_of(which.op->work, values).flops;
  json_decref(values);
  return work_ratio * (double)which.op->count;
}

double meter_ms(const meter *self, scaled_operator which, const char *label) {
  const json_t *record = find_record(self, which, label);
  return record_is_disturbed(record) ? NAN : record_measure(record, "p50") * scale_of(which);
}

estimate meter_speedup(const meter *self, scaled_operator which, const char *label) {
  return speedup_estimate(find_record(self, which, label), find_record(self, which, subject(self)));
}

double meter_cost_seconds(const meter *self, scaled_operator which) {
  return fmax(0, field_number(find_entry(self, which), "seconds"));
}

double meter_retime_seconds(const meter *self, scaled_operator which) {
  const double call_seconds = fmax(0, record_measure(find_record(self, which, subject(self)), "p50")) / 1e3;
  return 2 * (meter_cost_seconds(self, which) + PAIRS_AT_A_TIME * call_seconds);
}

static const char *first_difference(const workload *work, const json_t *a, const json_t *b) {
  for (const axis *which = work->axes; which->name; which++)
    if (!json_equal(json_object_get(a, which->name), json_object_get(b, which->name))) return which->name;
  return NULL;
}

double meter_retime(meter *self, scaled_operator from, scaled_operator to, bool *confirmed) {
  suspect pair = {SUSPECT_CLIFF, NULL, find_record(self, from, subject(self)), find_record(self, to, subject(self)),
                  .work_ratio = 1};
  *confirmed = false;
  if (!record_is_ok(pair.record) || !record_is_ok(pair.against) || meter_status(self) != STATUS_DONE) return NAN;
  pair.axis =
      first_difference(from.op->work, json_object_get(pair.record, "case"), json_object_get(pair.against, "case"));
  if (!pair.axis) return scale_of(from) / scale_of(to);

  // Operators of one shape, such as a gate and its up projection, share the test.
  json_t *tested = find_entry(self, from);
  char *key = key_of(json_object_get(pair.against, "case"));
  if (!json_object_get(tested, key)) {
    const size_t index = index_of(from.op->work);
    announce(self, from, "confirming");
    json_t *record =
        confirm_suspect(runner_testbed(self->checked), &self->rows[index], &self->fields[index].impls[0], &pair);
    self->disturbed_count += !record && strcmp(error_message(), CONFIRM_DISTURBED) == 0;
    json_t *records = json_pack("[o?]", record);
    if (record && deliver(self, records)) json_object_set(tested, key, json_object_get(record, "confirm"));
    json_decref(records);
  }
  const json_t *confirm = json_object_get(tested, key);
  free(key);
  *confirmed = field_is(confirm, "verdict", "confirmed");
  return field_number(confirm, "loss") * scale_of(from) / scale_of(to);
}
