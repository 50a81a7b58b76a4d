// A worker for the implementations that are written in C: see protocol.h.
#include "workers/serve.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/memory.h"
#include "results/record.h"
#include "workers/ceilings.h"
#include "workers/peers.h"
#include "workers/protocol.h"
#include "workers/ranges.h"
#include "workloads/blas.h"
#include "workloads/staging.h"
#include "workloads/user_kernel.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

typedef struct mapping {
  char *data;
  size_t bytes;
} mapping;

typedef struct prepared_case {
  mapping inputs, outputs;
  char *title;
  problem *task;
  program *calls;
} prepared_case;

typedef struct server {
  char *variant;
  bool has_user_kernel;
  device on;
  prober *probes;
  prepared_case cases[MOST_PREPARED_CASES];
} server;

static outcome outcome_of(anydim_status status) {
  if (status == ANYDIM_OK) return OUTCOME_OK;
  if (status == ANYDIM_UNSUPPORTED) return OUTCOME_UNSUPPORTED;
  return status == ANYDIM_OUT_OF_MEMORY ? OUTCOME_OUT_OF_MEMORY : OUTCOME_FAILED;
}

// Describes the libanydim that the loader chose, after making sure that it is the one from `folder`.
static bool describe_other_build(const char *folder, json_t *reply) {
  Dl_info loaded;
  if (!dladdr(anydim_version(), &loaded) || strncmp(loaded.dli_fname, folder, strlen(folder)) != 0)
    return error_set("the loader did not take libanydim from %s", folder);
  json_object_set_new(reply, "peer", json_pack("{ss ss}", "version", anydim_version(), "path", loaded.dli_fname));
  return true;
}

static outcome serve_open(server *self, const json_t *request, json_t *reply) {
  const anydim_status status = device_open(&self->on, field_text(request, "device"), case_integer(request, "threads"),
                                           case_text(request, "isa"));
  if (status != ANYDIM_OK) return status == ANYDIM_NO_DEVICE ? OUTCOME_UNSUPPORTED : outcome_of(status);
  self->variant = string_copy(field_text(request, "variant"));
  self->probes = prober_create(&self->on);
  if (case_flag(request, "is_prober")) prober_start_threads(self->probes);

  const char *argument = field_text(request, "argument"), *function = field_text(request, "function");
  self->has_user_kernel = *function;
  if (self->has_user_kernel) {
    json_object_set_new(reply, "peer", json_pack("{ss}", "path", argument));
    return user_kernel_open(argument, function) ? OUTCOME_OK : OUTCOME_FAILED;
  }
  if (strcmp(self->variant, "blas") == 0) {
    char *folder = peers_folder();
    json_t *peer = blas_open(argument, folder);
    free(folder);
    // The copies that padding takes would otherwise leave a second pool of threads spinning against the library's.
    if (!field_is(peer, "library", "onednn")) anydim_context_set_threads(self->on.context, 1);
    return json_object_set_new(reply, "peer", peer) == 0 ? OUTCOME_OK : OUTCOME_SKIPPED;
  }
  return !*argument || describe_other_build(argument, reply) ? OUTCOME_OK : OUTCOME_FAILED;
}

static void release_case(prepared_case *prepared) {
  program_destroy(prepared->calls);
  problem_destroy(prepared->task);
  free(prepared->title);
  if (prepared->inputs.data) munmap(prepared->inputs.data, prepared->inputs.bytes);
  if (prepared->outputs.data) munmap(prepared->outputs.data, prepared->outputs.bytes);
  *prepared = (prepared_case){0};
}

static outcome serve_release(server *self, const json_t *request, json_t *reply) {
  (void)request, (void)reply;
  for (int i = 0; i < MOST_PREPARED_CASES; i++) release_case(&self->cases[i]);
  return OUTCOME_OK;
}

static bool map_region(const json_t *region, int protection, mapping *mapped) {
  const size_t bytes = (size_t)case_integer(region, "bytes");
  void *data =
      mmap(NULL, bytes, protection, MAP_SHARED | MAP_POPULATE, MEMORY_DESCRIPTOR, case_integer(region, "offset"));
  if (data == MAP_FAILED) return error_set_errno("cannot map %zu bytes of tensors", bytes);
  *mapped = (mapping){data, bytes};
  return true;
}

static prepared_case *requested_case(server *self, const json_t *request) {
  return &self->cases[(uint64_t)case_integer(request, "handle") % MOST_PREPARED_CASES];
}

typedef struct batch {
  const program *calls;
  int64_t count;
} batch;

static anydim_status run_batch(const void *data) {
  const batch *self = data;
  anydim_status status = ANYDIM_OK;
  for (int64_t i = 0; i < self->count && status == ANYDIM_OK; i++) status = program_run(self->calls, PHASE_TIMED);
  return status;
}

static outcome serve_prepare(server *self, const json_t *request, json_t *reply) {
  prepared_case *prepared = requested_case(self, request);
  release_case(prepared);
  // The inputs are read-only, so that a kernel which writes to them cannot spoil them for the others.
  if (!map_region(json_object_get(request, "inputs"), PROT_READ, &prepared->inputs) ||
      !map_region(json_object_get(request, "outputs"), PROT_READ | PROT_WRITE, &prepared->outputs))
    return OUTCOME_OUT_OF_MEMORY;
  const workload *work = workload_find(field_text(request, "workload"));
  if (!work) return OUTCOME_FAILED;
  prepared->task = problem_create(work, json_object_get(request, "case"));
  problem_place(prepared->task, prepared->inputs.data, prepared->outputs.data);
  prepared->calls = program_create(self->on.context, false);
  staging_build(prepared->calls, prepared->task,
                self->has_user_kernel ? &USER_KERNEL : workload_variant(work, self->variant));

  prepared->title = string_copy(field_text(request, "title"));

  host_times first = {0};
  anydim_status status = program_status(prepared->calls);
  if (status == ANYDIM_OK) status = program_run(prepared->calls, PHASE_SETUP);
  if (status == ANYDIM_OK) status = program_run(prepared->calls, PHASE_CLEAR);
  if (status == ANYDIM_OK)
    status = device_time_on_host(&self->on, (timed_work){run_batch, &(batch){prepared->calls, 1}, 0}, &first);
  if (status != ANYDIM_OK) return outcome_of(status);

  const program_cost cost = program_count(prepared->calls);
  json_object_set_new(reply, "call_seconds", json_real(first.done_seconds));
  if (cost.registers > 0) {
    json_object_set_new(reply, "registers", json_integer(cost.registers));
    json_object_set_new(reply, "occupancy", number_or_null(cost.occupancy));
  }
  json_object_set_new(reply, "kernel", json_string(cost.kernels));
  if (self->has_user_kernel) { // whose launches and memory are its own affair
    json_object_set_new(reply, "setup_ms", number_or_null(1e3 * user_kernel_setup_seconds()));
    return OUTCOME_OK;
  }
  json_object_set_new(reply, "kernel_count", json_integer(cost.launches));
  // A BLAS does not tell what it allocates.
  if (strcmp(self->variant, "blas") != 0)
    json_object_set_new(reply, "memory_bytes", json_integer((json_int_t)cost.memory_bytes));
  return OUTCOME_OK;
}

static anydim_status warm_up(server *self, const program *calls, const json_t *request, json_t *reply, int64_t *done) {
  const int64_t least_calls = case_integer(request, "warm_calls");
  const double deadline = clock_seconds() + case_number(request, "warm_seconds");
  const batch one = {calls, 1};
  double least_seconds = INFINITY;
  for (*done = 0; *done < least_calls || clock_seconds() < deadline; ++*done) {
    host_times times;
    const anydim_status status = device_time_on_host(&self->on, (timed_work){run_batch, &one, 0}, &times);
    if (status != ANYDIM_OK) return status;
    least_seconds = fmin(least_seconds, times.done_seconds);
  }
  json_object_set_new(reply, "call_seconds", number_or_null(least_seconds));
  return ANYDIM_OK;
}

static anydim_status take_samples(server *self, const program *calls, const json_t *request, json_t *reply) {
  const batch each = {calls, case_integer(request, "calls_per_sample")};
  const timed_work work = {run_batch, &each, (size_t)case_integer(request, "flush_bytes")};
  json_t *device_ms = json_array(), *host_ms = json_array();
  json_object_set_new(reply, "times_ms", device_ms);
  json_object_set_new(reply, "host_ms", host_ms);
  host_times host = {0};
  anydim_status status = ANYDIM_OK;
  for (int64_t i = 0; i < case_integer(request, "samples") && status == ANYDIM_OK; i++) {
    if (!self->on.gpu || i % SAMPLES_FOR_A_HOST_TIME == 0) {
      status = device_time_on_host(&self->on, work, &host);
      json_array_append_new(host_ms, json_real(1e3 * host.done_seconds / (double)each.count));
    }
    double seconds = host.done_seconds;
    if (self->on.gpu && status == ANYDIM_OK) status = device_time(&self->on, work, host.queued_seconds, &seconds);
    json_array_append_new(device_ms, json_real(1e3 * seconds / (double)each.count));
  }
  return status;
}

static outcome serve_time(server *self, const json_t *request, json_t *reply) {
  const prepared_case *prepared = requested_case(self, request);
  int64_t warm_calls = 0;
  anydim_status status = case_flag(request, "clears") ? program_run(prepared->calls, PHASE_CLEAR) : ANYDIM_OK;
  if (status == ANYDIM_OK) status = warm_up(self, prepared->calls, request, reply, &warm_calls);
  const int64_t samples = case_integer(request, "samples");
  if (samples == 0 || status != ANYDIM_OK) return outcome_of(status);
  range_begin(prepared->title);
  status = take_samples(self, prepared->calls, request, reply);
  range_end();
  json_object_set_new(reply, "calls", json_integer(warm_calls + samples * case_integer(request, "calls_per_sample")));
  return outcome_of(status);
}

static outcome serve_repeat(server *self, const json_t *request, json_t *reply) {
  (void)reply;
  const anydim_status status =
      run_batch(&(batch){requested_case(self, request)->calls, case_integer(request, "calls")});
  return outcome_of(status == ANYDIM_OK ? device_wait(&self->on) : status);
}

static outcome serve_fetch(server *self, const json_t *request, json_t *reply) {
  (void)reply;
  const anydim_status status = program_run(requested_case(self, request)->calls, PHASE_FINISH);
  return outcome_of(status == ANYDIM_OK ? device_wait(&self->on) : status);
}

static outcome serve_ceiling(server *self, const json_t *request, json_t *reply) {
  const anydim_dtype dtype = case_dtype(request);
  if (self->on.gpu && case_flag(request, "settles")) prober_settle(self->probes, dtype);
  json_object_set_new(reply, "ceiling_tflops", number_or_null(prober_tflops(self->probes, dtype)));
  json_object_set_new(reply, "ceiling_unit", json_string(prober_unit(self->probes, dtype)));
  const double gbs = prober_gbs(self->probes, case_number(request, "read_bytes"), case_number(request, "written_bytes"),
                                (size_t)case_integer(request, "flush_bytes"));
  json_object_set_new(reply, "ceiling_gbs", number_or_null(gbs));
  if (isnan(gbs + field_number(reply, "ceiling_tflops")))
    json_object_set_new(reply, "why_not", json_string(error_message()));
  return OUTCOME_OK;
}

static const struct {
  const char *op;
  outcome (*serve)(server *self, const json_t *request, json_t *reply);
} OPERATIONS[] = {
    {"open", serve_open},   {"prepare", serve_prepare}, {"time", serve_time},       {"repeat", serve_repeat},
    {"fetch", serve_fetch}, {"release", serve_release}, {"ceiling", serve_ceiling},
};

static bool answer(server *self, const char *line) {
  json_t *request = json_loads(line, 0, NULL), *reply = json_object();
  outcome status = OUTCOME_FAILED;
  error_set("the worker does not know the request");
  for (size_t i = 0; i < COUNT_OF(OPERATIONS); i++)
    if (field_is(request, "op", OPERATIONS[i].op)) status = OPERATIONS[i].serve(self, request, reply);
  json_object_set_new(reply, "status", json_string(outcome_name(status)));
  if (status != OUTCOME_OK) json_object_set_new(reply, "reason", json_string(error_message()));

  char *body = json_dumps(reply, JSON_COMPACT), *text = string_format("%s\n", body);
  const bool sent = write_all(CHANNEL_DESCRIPTOR, text, strlen(text));
  free(text);
  free(body);
  json_decref(reply);
  json_decref(request);
  return sent;
}

int serve_requests(void) {
  struct stat channel;
  FILE *requests =
      fstat(CHANNEL_DESCRIPTOR, &channel) == 0 && S_ISSOCK(channel.st_mode) ? fdopen(CHANNEL_DESCRIPTOR, "r") : NULL;
  if (!requests) {
    error_set("'anydim worker' is for the command itself to start");
    return error_report(STATUS_USAGE);
  }
  server self = {0};
  char *line = NULL;
  size_t capacity = 0;
  for (bool connected = true; connected;) connected = getline(&line, &capacity, requests) > 0 && answer(&self, line);

  serve_release(&self, NULL, NULL);
  prober_destroy(self.probes);
  device_close(&self.on);
  free(self.variant);
  free(line);
  fclose(requests);
  return STATUS_DONE;
}
