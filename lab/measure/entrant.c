// Leads one implementation through a case.
#include "measure/entrant.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "measure/energy.h"
#include "measure/eviction.h"
#include "measure/headroom.h"
#include "reference/accuracy.h"
#include "results/record.h"
#include "workloads/staging.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A turn starts with untimed calls, which wake the threads and refill the caches after the previous worker. A call
// longer than the second constant needs no such lead-in.
static const double LEAD_IN_SECONDS = 0.001, LONGEST_CALL_WITH_LEAD_IN = 0.02;

static bool is_torch_math(const implementation *impl) { return strcmp(impl->name, "torch:math") == 0; }

// NULL for an implementation that runs in Python.
static const variant *variant_of(const entrant *self) {
  return self->impl->variant ? workload_variant(self->on->task->work, self->impl->variant) : NULL;
}

static double error_bound(const entrant *self) {
  const problem *task = self->on->task;
  const implementation *impl = self->impl;
  const anydim_dtype dtype = task->precision;
  // A user's kernel may round its intermediates to 16 bits, so it gets the same error bound as PyTorch.
  const bool rounds = impl->variant && impl->kind != IMPLEMENTATION_C
                          ? variant_of(self)->rounds_between_kernels
                          : task->work->torch_is_unfused || is_torch_math(impl);
  const bool is_loose = task->has_loose_bound || (rounds && dtype != ANYDIM_F32);
  return self->lab->settings.tolerance * (is_loose ? ref_loose_bound(dtype) : ref_bound(dtype));
}

void entrant_open(entrant *self, testbed *lab, case_data *on, const implementation *impl) {
  *self = (entrant){.lab = lab, .on = on, .impl = impl, .error = NAN, .is_interleaved = true};
  case_data_admit(on, variant_of(self));
  self->error_bound = error_bound(self);
  self->times_ms = json_array();
  self->host_ms = json_array();
  self->rounds = json_array();
}

void entrant_continue(entrant *self, const json_t *record) {
  static const char *const PREPARED[] = {"kernel", "isa", "kernel_count", "memory_bytes", "setup_ms"};
  self->prepared = json_object();
  for (size_t i = 0; i < COUNT_OF(PREPARED); i++)
    json_object_set(self->prepared, PREPARED[i], json_object_get(record, PREPARED[i]));
  self->error = field_number(record, "error");
  if (!record_is_ok(record)) {
    error_set("%s", field_text(record, "reason"));
    entrant_stop(self, outcome_named(field_text(record, "status")));
    return;
  }
  json_t *times_ms = json_object_get(json_object_get(record, "timing"), "times_ms");
  json_array_extend(self->times_ms, times_ms);
  if (!self->on->where->is_gpu) json_array_extend(self->host_ms, times_ms);
  json_array_extend(self->rounds, json_object_get(record, "rounds"));
  self->is_interleaved = !json_is_false(json_object_get(record, "interleaved"));
}

void entrant_release(entrant *self) {
  if (!self->process) return;
  worker_release(self->process);
  const char *printed = self->status == OUTCOME_OK ? worker_first_output(self->process) : NULL;
  if (printed) {
    progress_hide(&self->lab->bar);
    warning("%s printed: %.*s", self->impl->label, (int)strcspn(printed, "\n"), printed);
  }
  self->process = NULL;
}

void entrant_close(entrant *self) {
  entrant_release(self);
  free(self->reason);
  json_decref(self->prepared);
  json_decref(self->times_ms);
  json_decref(self->host_ms);
  json_decref(self->rounds);
}

void entrant_stop(entrant *self, outcome status) {
  if (self->status != OUTCOME_OK) return;
  self->status = status;
  text_buffer reason = {0};
  text_add_utf8(&reason, error_message(), strlen(error_message()));
  self->reason = text_take(&reason);
  if (self->process) worker_pause(self->process);
}

memory_need entrant_memory(const entrant *self) {
  const problem *task = self->on->task;
  const implementation *impl = self->impl;
  if (task->is_too_large) return (memory_need){fmax(task->written_bytes, TOO_MANY_BYTES), 0};
  // A Python implementation's memory is estimated from the C variant that is most like it, and doubled, since it also
  // allocates its results.
  const bool is_unfused = task->work->torch_is_unfused || is_torch_math(impl);
  const char *like = impl->variant ? impl->variant : is_unfused ? task->work->baseline : "anydim";
  program *calls = program_create(self->lab->context, true);
  staging_build(calls, task, workload_variant(task->work, impl->kind == IMPLEMENTATION_BLAS ? "anydim" : like));
  const program_cost cost = program_count(calls);
  program_destroy(calls);
  const device_profile *where = self->on->where;
  const double bytes = (impl->variant ? 1 : 2) * (cost.memory_bytes + task->written_bytes) + cost.stored_bytes +
                       (double)where->flush_bytes;
  if (!where->is_gpu) return (memory_need){bytes, 0};
  // Each process has its own copy of the inputs there, and its own share of the driver and of any libraries.
  const double process_bytes = where->is_emulated ? 0 : 1e9;
  return (memory_need){task->written_bytes, bytes + task->read_bytes + process_bytes};
}

// Takes over `request`. NULL if the entrant has stopped, now or before.
static const json_t *ask(entrant *self, const char *op, json_t *request) {
  if (self->status != OUTCOME_OK) {
    json_decref(request);
    return NULL;
  }
  json_object_set_new(request, "op", json_string(op));
  json_object_set_new(request, "handle", json_integer(self->handle));
  const json_t *reply = NULL;
  const outcome status = strcmp(op, "time") == 0
                             ? worker_ask_timed(self->process, request, &reply, &self->latest.lost_share)
                             : worker_ask(self->process, request, &reply);
  if (status != OUTCOME_OK) entrant_stop(self, status);
  return status == OUTCOME_OK ? reply : NULL;
}

static json_t *describe_layout(const anydim_tensor *tensor) {
  if (!tensor->dtype) return json_null();
  json_t *shape = json_array(), *strides = json_array();
  for (int i = 0; i < tensor->rank; i++) {
    json_array_append_new(shape, json_integer(tensor->shape[i]));
    json_array_append_new(strides, json_integer(tensor->strides[i]));
  }
  return json_pack("{ss so so}", "dtype", anydim_dtype_name(tensor->dtype), "shape", shape, "strides", strides);
}

// A region is never empty, since that cannot be mapped.
static json_t *describe_region(size_t offset, size_t bytes) {
  return json_pack("{sI sI}", "offset", (json_int_t)offset, "bytes", (json_int_t)(bytes ? bytes : 1));
}

static json_t *describe_problem(const entrant *self) {
  const problem *task = self->on->task;
  json_t *operands = json_array();
  for (int i = 0; i < task->operand_count; i++) {
    const operand *item = &task->operands[i];
    json_t *entry = json_pack("{ss si sb sb sI}", "name", item->name, "part", item->part, "is_output", item->is_output,
                              "stays_on_host", item->stays_on_host, "offset", (json_int_t)item->offset);
    json_object_set_new(entry, "changes", json_boolean(item == problem_changing_input(task)));
    json_object_set_new(entry, "layout", describe_layout(&item->tensor));
    json_object_set_new(entry, "padded", describe_layout(&item->padded));
    json_array_append_new(operands, entry);
  }
  char *name = string_format("%s %s", self->impl->label, task->work->name),
       *title = case_title(name, task->work, task->values);
  json_t *request = json_pack("{ss ss sO so}", "title", title, "workload", task->work->name, "case", task->values,
                              "operands", operands);
  free(title);
  free(name);
  json_object_set_new(request, "inputs", describe_region(self->on->input_offset, task->input_span));
  json_object_set_new(request, "outputs", describe_region(self->output_offset, task->output_span));
  // A GPU refuses an allocation that is too large, where the host would kill a process.
  const shared_memory *memory = &self->lab->memory;
  const double headroom = self->on->where->is_gpu ? NAN : memory_headroom(memory) - (double)memory->bytes;
  json_object_set_new(request, "headroom_bytes", number_or_null(headroom));
  return request;
}

static char *outputs_of(const entrant *self) { return self->lab->memory.data + self->output_offset; }

static void check(entrant *self) {
  const expectation *expected = case_data_expectation(self->on, variant_of(self));
  if (!expected || !ask(self, "fetch", json_object())) return;
  double error;
  const bool is_right = expectation_check(expected, outputs_of(self), self->error_bound, &error);
  self->error = fmax(self->error, error);
  if (!is_right) entrant_stop(self, OUTCOME_WRONG);
}

static void warm_up(entrant *self, time_budget budget) {
  // The checked call counts as the first warm-up call. If it took longer than the whole budget, there are no more.
  const bool is_fixed = budget.warmup >= 0;
  const int64_t calls = is_fixed ? budget.warmup - 1 : self->call_seconds < budget.seconds;
  if (calls < 1) return;
  const double seconds = is_fixed ? 0 : fmin(budget.seconds / 20, 0.25);
  const json_t *reply =
      ask(self, "time", json_pack("{sI sf}", "warm_calls", (json_int_t)calls, "warm_seconds", seconds));
  if (reply) self->call_seconds = field_number(reply, "call_seconds");
}

// Batches enough calls for the clock to resolve a sample. This is redone before each turn, since the first estimate may
// be from a slow call that loaded a library.
static void grow_batch(entrant *self) {
  // The second call of a batch would find the caches warm.
  const bool is_cold = self->on->where->flush_bytes > 0;
  self->call_seconds = fmax(self->call_seconds, 1e-9);
  const int64_t calls = is_cold ? 1 : (int64_t)ceil(self->sample_seconds / self->call_seconds);
  if (calls > self->calls_per_sample) self->calls_per_sample = calls;
}

void entrant_prepare(entrant *self, time_budget budget, double sample_seconds) {
  if (self->status != OUTCOME_OK) return;
  outputs_poison(self->on->task, outputs_of(self));
  const json_t *reply = ask(self, "prepare", describe_problem(self));
  if (!reply) return;
  json_decref(self->prepared);
  self->prepared = json_deep_copy(reply);
  self->call_seconds = field_number(reply, "call_seconds");
  const double start = clock_seconds();
  check(self);
  self->checking_seconds = clock_seconds() - start;
  warm_up(self, budget);
  worker_pause(self->process);
  self->sample_seconds = sample_seconds;
  grow_batch(self);
}

void entrant_take_turn(entrant *self, int64_t samples, bool checked) {
  if (self->status != OUTCOME_OK) return;
  if (!self->on->where->is_gpu) grow_batch(self); // a GPU's device time omits launches, and would inflate the batch
  checked = checked && self->lab->settings.checks;
  if (checked) outputs_poison(self->on->task, outputs_of(self));
  const size_t flush_bytes = self->on->where->flush_bytes;
  const bool leads_in = self->call_seconds < LONGEST_CALL_WITH_LEAD_IN && !flush_bytes;
  json_t *request = json_pack("{sI sI sI si sf}", "samples", (json_int_t)samples, "calls_per_sample",
                              (json_int_t)self->calls_per_sample, "flush_bytes", (json_int_t)flush_bytes, "warm_calls",
                              leads_in, "warm_seconds", leads_in ? LEAD_IN_SECONDS : 0.0);

  json_object_set_new(request, "clears", json_boolean(checked));

  if (self->on->where->evicts) {
    evict(self->lab->memory.data + self->on->input_offset, self->on->task->input_span);
    evict(outputs_of(self), self->on->task->output_span);
  }

  const energy_reading before = energy_read(POWERCAP_FOLDER);
  const double start = clock_seconds();
  const json_t *reply = ask(self, "time", request);
  const double seconds = clock_seconds() - start;
  const energy_reading after = energy_read(POWERCAP_FOLDER);
  if (!reply) return;

  self->latest =
      (struct turn){json_array_size(self->times_ms), json_array_size(self->host_ms), seconds, self->latest.lost_share};
  json_t *times = json_object_get(reply, "times_ms");
  json_array_extend(self->times_ms, times);
  json_array_extend(self->host_ms, json_object_get(reply, "host_ms"));
  // With cold caches the estimate includes the flush, so that a turn stays within its share of the budget.
  self->call_seconds =
      flush_bytes ? seconds / (double)samples : json_number_value(json_array_get(times, (size_t)samples - 1)) / 1e3;
  monitor_read_clocks(self->on->where->monitor, &self->clocks);
  self->joules += flush_bytes || self->on->where->is_gpu ? NAN : energy_joules_between(&before, &after);
  self->metered_calls += field_number(reply, "calls");
  self->timed_seconds += seconds;
  if (checked) check(self);
}

static void shorten(json_t *array, size_t size) {
  while (json_array_size(array) > size) json_array_remove(array, json_array_size(array) - 1);
}

void entrant_drop_turn(entrant *self) {
  if (self->status != OUTCOME_OK) return;
  shorten(self->times_ms, self->latest.first_time);
  shorten(self->host_ms, self->latest.first_host_time);
  self->timed_seconds -= self->latest.seconds;
}

void entrant_meter_energy(entrant *self) {
  static const double SECONDS = 0.4; // NVML updates its counter every 20 to 100 ms
  const device_profile *where = self->on->where;
  if (self->status != OUTCOME_OK || !where->monitor) return;
  const double call_seconds = json_number_value(json_array_get(self->host_ms, 0)) / 1e3;
  const json_int_t calls = where->is_emulated ? 2 : (json_int_t)ceil(SECONDS / fmax(call_seconds, 1e-6));
  const double before = monitor_joules(where->monitor);
  if (isnan(before) || !ask(self, "repeat", json_pack("{sI}", "calls", calls))) return;
  worker_pause(self->process);
  self->joules = monitor_joules(where->monitor) - before;
  self->metered_calls = (double)calls;
}
