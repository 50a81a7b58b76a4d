// A worker for the implementations that are written in C: see protocol.h.
#include "workers/serve.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/memory.h"
#include "results/record.h"
#include "workers/ceilings.h"
#include "workers/peers.h"
#include "workers/protocol.h"
#include "workloads/blas.h"
#include "workloads/staging.h"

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

typedef struct slot {
  mapping inputs, outputs;
  problem *task;
  program *calls;
} slot;

typedef struct server {
  char *variant;
  anydim_context *context;
  anydim_event *start, *end;
  prober *probes;
  slot slots[SLOT_COUNT];
} server;

static outcome outcome_of(anydim_status status) {
  if (status == ANYDIM_OK) return OUTCOME_OK;
  if (status == ANYDIM_UNSUPPORTED) return OUTCOME_UNSUPPORTED;
  return status == ANYDIM_OUT_OF_MEMORY ? OUTCOME_OUT_OF_MEMORY : OUTCOME_FAILED;
}

static outcome library_failure(void) {
  error_set("%s", anydim_last_error());
  return OUTCOME_FAILED;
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
  anydim_context_options options = ANYDIM_CONTEXT_OPTIONS_INIT;
  options.threads = case_integer(request, "threads");
  options.isa = case_text(request, "isa");
  if (anydim_context_create(field_text(request, "device"), &options, &self->context) != ANYDIM_OK ||
      anydim_event_create(self->context, &self->start) != ANYDIM_OK ||
      anydim_event_create(self->context, &self->end) != ANYDIM_OK)
    return library_failure();
  self->variant = string_copy(field_text(request, "variant"));
  self->probes = prober_create((int)options.threads);

  const char *argument = field_text(request, "argument");
  if (strcmp(self->variant, "blas") == 0) {
    char *folder = peers_folder();
    json_t *peer = blas_open(argument, folder);
    free(folder);
    // The copies that padding takes would otherwise leave a second pool of threads spinning against the library's.
    if (!field_is(peer, "library", "onednn")) anydim_context_set_threads(self->context, 1);
    return json_object_set_new(reply, "peer", peer) == 0 ? OUTCOME_OK : OUTCOME_SKIPPED;
  }
  return !*argument || describe_other_build(argument, reply) ? OUTCOME_OK : OUTCOME_FAILED;
}

static void empty_slot(slot *place) {
  program_destroy(place->calls);
  problem_destroy(place->task);
  if (place->inputs.data) munmap(place->inputs.data, place->inputs.bytes);
  if (place->outputs.data) munmap(place->outputs.data, place->outputs.bytes);
  *place = (slot){0};
}

static outcome serve_release(server *self, const json_t *request, json_t *reply) {
  (void)request, (void)reply;
  for (int i = 0; i < SLOT_COUNT; i++) empty_slot(&self->slots[i]);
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

static slot *slot_of(server *self, const json_t *request) {
  return &self->slots[(uint64_t)case_integer(request, "slot") % SLOT_COUNT];
}

static outcome serve_prepare(server *self, const json_t *request, json_t *reply) {
  slot *place = slot_of(self, request);
  empty_slot(place);
  // The inputs are read-only, so that a kernel which writes to them cannot spoil them for the others.
  if (!map_region(json_object_get(request, "inputs"), PROT_READ, &place->inputs) ||
      !map_region(json_object_get(request, "outputs"), PROT_READ | PROT_WRITE, &place->outputs))
    return OUTCOME_OUT_OF_MEMORY;
  const workload *work = workload_find(field_text(request, "workload"));
  if (!work) return OUTCOME_FAILED;
  place->task = problem_create(work, json_object_get(request, "case"));
  problem_place(place->task, place->inputs.data, place->outputs.data);
  place->calls = program_create(self->context, false);
  staging_build(place->calls, place->task, workload_variant(work, self->variant));

  anydim_status status = program_status(place->calls);
  if (status == ANYDIM_OK) status = program_run(place->calls, PHASE_SETUP);
  const double start = clock_seconds();
  if (status == ANYDIM_OK) status = program_run(place->calls, PHASE_TIMED);
  if (status != ANYDIM_OK) return outcome_of(status);
  if (anydim_synchronize(self->context) != ANYDIM_OK) return library_failure();

  const program_cost cost = program_count(place->calls);
  json_object_set_new(reply, "call_seconds", json_real(clock_seconds() - start));
  json_object_set_new(reply, "kernel", json_string(cost.kernels));
  json_object_set_new(reply, "kernel_count", json_integer(cost.launches));
  // A BLAS does not tell what it allocates.
  if (strcmp(self->variant, "blas") != 0)
    json_object_set_new(reply, "memory_bytes", json_integer((json_int_t)cost.memory_bytes));
  return OUTCOME_OK;
}

// Times `count` calls by the device's clock and by the host's, and gives a call's share of each.
static outcome time_calls(server *self, const program *calls, int64_t count, double *device_ms, double *host_ms) {
  const int64_t host_start = clock_ns();
  if (anydim_event_record(self->start) != ANYDIM_OK) return library_failure();
  for (int64_t i = 0; i < count; i++) {
    const anydim_status status = program_run(calls, PHASE_TIMED);
    if (status != ANYDIM_OK) return outcome_of(status);
  }
  int64_t elapsed_ns;
  if (anydim_event_record(self->end) != ANYDIM_OK ||
      anydim_event_elapsed(self->start, self->end, &elapsed_ns) != ANYDIM_OK)
    return library_failure();
  *host_ms = (double)(clock_ns() - host_start) / 1e6 / (double)count;
  *device_ms = (double)elapsed_ns / 1e6 / (double)count;
  return OUTCOME_OK;
}

static outcome warm_up(server *self, const program *calls, const json_t *request, json_t *reply, int64_t *done) {
  const int64_t least_calls = case_integer(request, "warm_calls");
  const double deadline = clock_seconds() + case_number(request, "warm_seconds");
  double least_ms = INFINITY, device_ms, host_ms;
  for (*done = 0; *done < least_calls || clock_seconds() < deadline; ++*done) {
    const outcome status = time_calls(self, calls, 1, &device_ms, &host_ms);
    if (status != OUTCOME_OK) return status;
    least_ms = fmin(least_ms, host_ms);
  }
  json_object_set_new(reply, "call_seconds", number_or_null(least_ms / 1e3));
  return OUTCOME_OK;
}

static outcome serve_time(server *self, const json_t *request, json_t *reply) {
  const program *calls = slot_of(self, request)->calls;
  const int64_t samples = case_integer(request, "samples"), batch = case_integer(request, "calls_per_sample");
  const size_t flush_bytes = (size_t)case_integer(request, "flush_bytes");
  json_t *device_times = json_array(), *host_times = json_array();
  json_object_set_new(reply, "times_ms", device_times);
  json_object_set_new(reply, "host_ms", host_times);

  int64_t warm_calls;
  outcome status = warm_up(self, calls, request, reply, &warm_calls);
  for (int64_t i = 0; i < samples && status == OUTCOME_OK; i++) {
    if (flush_bytes && !prober_flush(self->probes, flush_bytes)) {
      error_set("no memory to flush the caches with");
      return OUTCOME_OUT_OF_MEMORY;
    }
    double device_ms = 0, host_ms = 0;
    status = time_calls(self, calls, batch, &device_ms, &host_ms);
    json_array_append_new(device_times, json_real(device_ms));
    json_array_append_new(host_times, json_real(host_ms));
  }
  json_object_set_new(reply, "calls", json_integer(warm_calls + samples * batch));
  return status;
}

static outcome serve_fetch(server *self, const json_t *request, json_t *reply) {
  (void)reply;
  const anydim_status status = program_run(slot_of(self, request)->calls, PHASE_FINISH);
  if (status != ANYDIM_OK) return outcome_of(status);
  return anydim_synchronize(self->context) == ANYDIM_OK ? OUTCOME_OK : library_failure();
}

static outcome serve_ceiling(server *self, const json_t *request, json_t *reply) {
  json_object_set_new(reply, "ceiling_tflops", number_or_null(prober_tflops(self->probes)));
  const double gbs = prober_gbs(self->probes, case_number(request, "read_bytes"), case_number(request, "written_bytes"),
                                (size_t)case_integer(request, "flush_bytes"));
  json_object_set_new(reply, "ceiling_gbs", number_or_null(gbs));
  return OUTCOME_OK;
}

static const struct {
  const char *op;
  outcome (*serve)(server *self, const json_t *request, json_t *reply);
} OPERATIONS[] = {
    {"open", serve_open},   {"prepare", serve_prepare}, {"time", serve_time},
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
  anydim_event_destroy(self.start);
  anydim_event_destroy(self.end);
  anydim_context_destroy(self.context);
  free(self.variant);
  free(line);
  fclose(requests);
  return STATUS_DONE;
}
