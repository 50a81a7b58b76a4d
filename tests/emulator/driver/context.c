// The stand-in's devices, contexts, handles and errors.
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver/driver.h"

enum { MAX_DEVICES = 2, MAX_CONTEXT_DEPTH = 16 };

struct CUctx_st {
  int references;
  emu_fault fault;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool initialised;
static struct CUctx_st primary_contexts[MAX_DEVICES];
object *objects;

static _Thread_local struct {
  CUcontext contexts[MAX_CONTEXT_DEPTH];
  int depth;
  CUresult error;
  char reason[512];
} this_thread;

static int count_live_objects(void) {
  int count = 0;
  for (const object *o = objects; o; o = o->next) count++;
  for (int i = 0; i < EMU_MAX_ALLOCATIONS; i++) count += emu_allocations[i].bytes > 0;
  for (int i = 0; i < MAX_DEVICES; i++) count += primary_contexts[i].references;
  return count;
}

// An A100's multiprocessors, but so few that small problems fill them and take several waves.
emu_controls anydim_emulator = {
    .settings = {.device_count = 1,
                 .capability = 80,
                 .driver_version = CUDA_VERSION,
                 .multiprocessors = 4,
                 .shared_bytes = 163 << 10,
                 .memory_bytes = (size_t)2 << 30},
    .detects_races = EMU_DETECTS_RACES,
    .traffic = emu_sum_traffic,
    .print_traffic = emu_print_traffic,
    .reset_traffic = emu_reset_traffic,
    .live_objects = count_live_objects,
};

static void choose_card(const char *name) {
  static const struct {
    const char *name;
    int capability, multiprocessors, shared_bytes;
  } cards[] = {{"a100", 80, 108, 163 << 10}, {"h100", 90, 132, 227 << 10}, {"rtx3090", 86, 82, 99 << 10}};
  emu_settings *settings = &anydim_emulator.settings;
  for (size_t i = 0; i < sizeof cards / sizeof *cards; i++) {
    if (strcmp(name, cards[i].name) != 0) continue;
    settings->capability = cards[i].capability;
    settings->multiprocessors = cards[i].multiprocessors;
    settings->shared_bytes = cards[i].shared_bytes;
    return;
  }
  fprintf(stderr, "ANYDIM_EMULATOR_CARD is \"%s\", and must be a100, h100 or rtx3090\n", name);
  settings->device_count = 0;
}

__attribute__((constructor)) static void read_environment(void) {
  const char *card = getenv("ANYDIM_EMULATOR_CARD"), *count = getenv("ANYDIM_EMULATOR_COUNT");
  if (card && card[0]) choose_card(card);
  if (!count || count[0] != '1') return;
  anydim_emulator.settings.counting = true;
  atexit(emu_print_traffic);
}

CUresult refuse(CUresult error, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(this_thread.reason, sizeof this_thread.reason, format, values);
  va_end(values);
  return this_thread.error = error;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == this_thread.error ? this_thread.reason : "an earlier error";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAMED(code)                                                                                                    \
  { code, #code }
  static const struct {
    CUresult code;
    const char *name;
  } names[] = {
      NAMED(CUDA_ERROR_INVALID_VALUE),
      NAMED(CUDA_ERROR_OUT_OF_MEMORY),
      NAMED(CUDA_ERROR_NOT_INITIALIZED),
      NAMED(CUDA_ERROR_DEVICE_UNAVAILABLE),
      NAMED(CUDA_ERROR_NO_DEVICE),
      NAMED(CUDA_ERROR_INVALID_DEVICE),
      NAMED(CUDA_ERROR_INVALID_CONTEXT),
      NAMED(CUDA_ERROR_NO_BINARY_FOR_GPU),
      NAMED(CUDA_ERROR_ECC_UNCORRECTABLE),
      NAMED(CUDA_ERROR_INVALID_HANDLE),
      NAMED(CUDA_ERROR_NOT_FOUND),
      NAMED(CUDA_ERROR_NOT_READY),
      NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
      NAMED(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES),
      NAMED(CUDA_ERROR_ILLEGAL_INSTRUCTION),
      NAMED(CUDA_ERROR_MISALIGNED_ADDRESS),
      NAMED(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH),
      NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
      NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
      NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION),
      NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
  };
  *name = NULL;
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (names[i].code == error) *name = names[i].name;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUcontext current_context(void) { return this_thread.depth ? this_thread.contexts[this_thread.depth - 1] : NULL; }

void spoil_context(CUcontext context, const emu_fault *fault) { context->fault = *fault; }

CUresult context_error(CUcontext context) {
  static const CUresult errors[] = {
      [EMU_ILLEGAL_ADDRESS] = CUDA_ERROR_ILLEGAL_ADDRESS,
      [EMU_MISALIGNED_ADDRESS] = CUDA_ERROR_MISALIGNED_ADDRESS,
      [EMU_ILLEGAL_INSTRUCTION] = CUDA_ERROR_ILLEGAL_INSTRUCTION,
  };
  return context->fault.kind ? refuse(errors[context->fault.kind], "%s", context->fault.message) : CUDA_SUCCESS;
}

CUresult enter(requirement needs) {
  pthread_mutex_lock(&lock);
  emu_settings *settings = &anydim_emulator.settings;
  if (needs != RELEASES && settings->calls_until_failure && --settings->calls_until_failure == 0)
    return refuse((CUresult)settings->failure, "a failure that the test asked for");
  if (!initialised) return refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
  if (needs == NEEDS_INIT) return CUDA_SUCCESS;
  if (!current_context() || !current_context()->references)
    return refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  return needs == RELEASES ? CUDA_SUCCESS : context_error(current_context());
}

void leave(const CUresult *entered) {
  (void)entered;
  pthread_mutex_unlock(&lock);
}

void *create_object(enum object_kind kind, size_t bytes) {
  object *created = calloc(1, bytes);
  if (!created) abort();
  *created = (object){objects, kind, current_context()};
  return objects = created;
}

void destroy_object(void *handle) {
  object **link = &objects;
  while (*link != handle) link = &(*link)->next;
  *link = (*link)->next;
  free(handle);
}

bool is_alive(enum object_kind kind, const void *handle) {
  const object *o = objects;
  while (o && o != handle) o = o->next;
  return o && o->kind == kind;
}

CUresult check_handle(enum object_kind kind, const void *handle) {
  if (is_alive(kind, handle) && ((const object *)handle)->context == current_context()) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle");
}

CUresult cuInit(unsigned flags) {
  if (flags) return refuse(CUDA_ERROR_INVALID_VALUE, "cuInit takes no flags");
  if (!anydim_emulator.settings.device_count) return refuse(CUDA_ERROR_NO_DEVICE, "no device");
  pthread_mutex_lock(&lock);
  initialised = true;
  pthread_mutex_unlock(&lock);
  ENTER(NEEDS_INIT);
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = anydim_emulator.settings.driver_version;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  ENTER(NEEDS_INIT);
  *count = anydim_emulator.settings.device_count;
  return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device) {
  if (device >= 0 && device < anydim_emulator.settings.device_count) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int bytes, CUdevice device) {
  ENTER(NEEDS_INIT);
  snprintf(name, (size_t)bytes, "Emulated GPU");
  return check_device(device);
}

CUresult cuDeviceGetPCIBusId(char *id, int bytes, CUdevice device) {
  snprintf(id, (size_t)bytes, "ffff:ff:%02x.0", device);
  return check_device(device);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  ENTER(NEEDS_INIT);
  *bytes = anydim_emulator.settings.memory_bytes;
  return check_device(device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  ENTER(NEEDS_INIT);
  const emu_settings *settings = &anydim_emulator.settings;
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = settings->capability / 10; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = settings->capability % 10; break;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = settings->multiprocessors; break;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = settings->shared_bytes; break;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = 2048; break;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = EMU_WARP_LANES; break;
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 256 << 10; break;
  default: return refuse(CUDA_ERROR_INVALID_VALUE, "the stand-in has no device attribute %d", attribute);
  }
  return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER(NEEDS_INIT);
  TRY(check_device(device));
  *context = &primary_contexts[device];
  (*context)->references++;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  TRY(check_device(device));
  CUcontext context = &primary_contexts[device];
  pthread_mutex_lock(&lock);
  const bool was_retained = context->references > 0;
  if (was_retained && --context->references == 0) context->fault.kind = EMU_NO_FAULT;
  pthread_mutex_unlock(&lock);
  return was_retained ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_CONTEXT, "the context was not retained");
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (!context || this_thread.depth == MAX_CONTEXT_DEPTH) return refuse(CUDA_ERROR_INVALID_VALUE, "cannot push");
  this_thread.contexts[this_thread.depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  if (!this_thread.depth) return refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  if (context) *context = current_context();
  this_thread.depth--;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = current_context();
  return CUDA_SUCCESS;
}
