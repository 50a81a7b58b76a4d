// What only NVIDIA's driver has: contexts, fatbins, and its own ways to describe a card and a pointer.
#include "driver/driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct vendor vendor = {
    .cards = {{"a100", "sm_80", 108, 163 << 10}, {"h100", "sm_90", 132, 227 << 10}, {"rtx3090", "sm_86", 82, 99 << 10}},
    .driver_version = CUDA_VERSION,
    .default_shared_bytes = 48 << 10,
    .most_threads = UINT64_MAX,
    .kernel_symbol = {".text.", ""},
};

enum { MAX_CONTEXT_DEPTH = 16 };

static bool initialised;

static _Thread_local struct {
  CUcontext contexts[MAX_CONTEXT_DEPTH];
  int depth;
} this_thread;

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = reason_for(error);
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

// As on a card, a fault spoils its context until that is released.
void report_fault(CUcontext context, const emu_fault *fault) { context->fault = *fault; }

CUresult context_error(CUcontext context) {
  static const CUresult errors[] = {
      [EMU_ILLEGAL_ADDRESS] = CUDA_ERROR_ILLEGAL_ADDRESS,
      [EMU_MISALIGNED_ADDRESS] = CUDA_ERROR_MISALIGNED_ADDRESS,
      [EMU_ILLEGAL_INSTRUCTION] = CUDA_ERROR_ILLEGAL_INSTRUCTION,
  };
  return context->fault.kind ? refuse(errors[context->fault.kind], "%s", context->fault.message) : CUDA_SUCCESS;
}

CUresult check_requirement(requirement needs) {
  if (!initialised) return refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
  if (needs == NEEDS_INIT) return CUDA_SUCCESS;
  if (!current_context() || !current_context()->references)
    return refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  return needs == RELEASES ? CUDA_SUCCESS : context_error(current_context());
}

static CUresult initialise(void) {
  ENTER(NEEDS_NOTHING);
  initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  if (flags) return refuse(CUDA_ERROR_INVALID_VALUE, "cuInit takes no flags");
  if (!anydim_emulator.settings.device_count) return refuse(CUDA_ERROR_NO_DEVICE, "no device");
  TRY(initialise());
  ENTER(NEEDS_INIT);
  return CUDA_SUCCESS;
}

static int capability(void) { return (int)strtol(anydim_emulator.settings.architecture + strlen("sm_"), NULL, 10); }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int bytes, CUdevice device) {
  ENTER(NEEDS_INIT);
  snprintf(name, (size_t)bytes, "Emulated GPU");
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
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capability() / 10; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = capability() % 10; break;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = settings->multiprocessors; break;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = settings->shared_bytes; break;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = THREADS_PER_MULTIPROCESSOR; break;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = EMU_WARP_LANES; break;
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = L2_BYTES; break;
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
  ENTER(NEEDS_NOTHING);
  const bool was_retained = context->references > 0;
  if (was_retained && --context->references == 0) context->fault.kind = EMU_NO_FAULT;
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

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return submit_copy(stream, to, from, bytes);
}

// NOLINTNEXTLINE(readability-non-const-parameter): cuda.h declares it so.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
  ENTER(NEEDS_INIT);
  if (count != 1 || attributes[0] != CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
    return refuse(CUDA_ERROR_INVALID_VALUE, "the stand-in knows only a pointer's memory type");
  *(unsigned *)values[0] = emu_host_address(address, 1) ? CU_MEMORYTYPE_DEVICE : 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_handle(FUNCTION, function));
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
    return refuse(CUDA_ERROR_INVALID_VALUE, "the stand-in has no function attribute %d", attribute);
  if (value > anydim_emulator.settings.shared_bytes)
    return refuse(CUDA_ERROR_INVALID_VALUE, "the card has not %d bytes of shared memory for a block", value);
  function->allowed_shared_bytes = value;
  return CUDA_SUCCESS;
}

typedef struct {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t bytes;
} fatbin_header;

typedef struct {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t bytes;
  uint32_t unused[3], capability;
} fatbin_entry;

enum { FATBIN_PTX = 1 };
static const char FATBIN_MAGIC[] = "\x50\xed\x55\xba", ELF_MAGIC[] = "\177ELF";

static CUresult read_fatbin(const fatbin_header *header, struct CUmod_st *module) {
  if ((uintptr_t)header % 8) return refuse(CUDA_ERROR_INVALID_VALUE, "a fatbin must be aligned to 8 bytes");
  const unsigned own = (unsigned)capability();
  const char *first = (const char *)header + header->header_bytes;
  bool runs = false;
  for (const char *at = first; at < first + header->bytes;) {
    const fatbin_entry *entry = (const fatbin_entry *)at;
    const char *payload = at + entry->header_bytes;
    runs |= entry->capability <= own && (entry->kind == FATBIN_PTX || entry->capability / 10 == own / 10);
    if (memcmp(payload, ELF_MAGIC, 4) == 0) {
      module->machine_code = payload;
      module->machine_code_bytes = entry->bytes;
    }
    at = payload + entry->bytes;
  }
  return runs ? CUDA_SUCCESS : refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image for sm_%u", own);
}

CUresult read_image(const void *image, struct CUmod_st *module) {
  if (strncmp(image, FATBIN_MAGIC, 4) == 0) return read_fatbin(image, module);
  module->file = image;
  return CUDA_SUCCESS;
}
