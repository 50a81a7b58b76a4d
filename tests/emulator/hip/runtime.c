// What only AMD's runtime has: a current device, code objects, and its own ways to describe a card and a pointer.
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver/driver.h"

enum { SHARED_BYTES = 64 << 10 };

const struct vendor vendor = {
#ifdef AD_FOR_CDNA
    .cards = {{"mi300x", "gfx942:sramecc+:xnack-", 304, SHARED_BYTES},
              {"mi210", "gfx90a:sramecc+:xnack-", 104, SHARED_BYTES}},
#else
    // HIP counts their compute units in pairs.
    .cards = {{"rx7900xtx", "gfx1100", 48, SHARED_BYTES},
              {"rx7800xt", "gfx1101", 30, SHARED_BYTES},
              {"rx7600", "gfx1102", 16, SHARED_BYTES}},
#endif
    .driver_version = HIP_VERSION,
    .default_shared_bytes = SHARED_BYTES,
    .most_threads = UINT32_MAX,
    .kernel_symbol = {"", ".kd"},
};

static _Thread_local int current_device;

const char *hipGetErrorString(hipError_t error) { return reason_for(error); }

const char *hipGetErrorName(hipError_t error) {
  switch (error) {
  case hipErrorOutOfMemory: return "hipErrorOutOfMemory";
  case hipErrorECCNotCorrectable: return "hipErrorECCNotCorrectable";
  case hipErrorInvalidHandle: return "hipErrorInvalidHandle";
  case hipErrorInvalidValue: return "hipErrorInvalidValue";
  default: return "hipErrorUnknown";
  }
}

hipError_t hipGetLastError(void) { return take_last_error(); }

hipError_t check_requirement(requirement needs) {
  const bool has_device = needs == RELEASES || anydim_emulator.settings.device_count > 0;
  return has_device ? hipSuccess : refuse(hipErrorNoDevice, "no device");
}

hipCtx_t current_context(void) { return &primary_contexts[current_device]; }

// As ROCm does, this ends the process.
void report_fault(hipCtx_t context, const emu_fault *fault) {
  (void)context;
  if (!fault->kind) return;
  fprintf(stderr, "Fault on the emulated GPU: %s\n", fault->message);
  abort();
}

hipError_t context_error(hipCtx_t context) {
  (void)context;
  return hipSuccess;
}

hipError_t hipInit(unsigned flags) {
  ENTER(NEEDS_INIT);
  return flags ? refuse(hipErrorInvalidValue, "hipInit takes no flags") : hipSuccess;
}

hipError_t hipGetDevice(int *device) {
  *device = current_device;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  TRY(check_device(device));
  current_device = device;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
  ENTER(NEEDS_INIT);
  memset(properties, 0xff, sizeof *properties);
  snprintf(properties->name, sizeof properties->name, "Emulated GPU");
  snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%s", anydim_emulator.settings.architecture);
  properties->totalGlobalMem = anydim_emulator.settings.memory_bytes;
  return check_device(device);
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
  ENTER(NEEDS_INIT);
  switch (attribute) {
  case hipDeviceAttributeMultiprocessorCount: *value = anydim_emulator.settings.multiprocessors; break;
  case hipDeviceAttributeMaxSharedMemoryPerBlock: *value = anydim_emulator.settings.shared_bytes; break;
  case hipDeviceAttributeMaxThreadsPerMultiProcessor: *value = THREADS_PER_MULTIPROCESSOR; break;
  case hipDeviceAttributeWarpSize: *value = EMU_WARP_LANES; break;
  case hipDeviceAttributeL2CacheSize: *value = L2_BYTES; break;
  default: return refuse(hipErrorInvalidValue, "the stand-in has no device attribute %d", attribute);
  }
  return check_device(device);
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  if (kind != hipMemcpyDefault) return refuse(hipErrorInvalidValue, "the stand-in goes only by the addresses");
  return submit_copy(stream, (uintptr_t)to, (uintptr_t)from, bytes);
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t *attributes, const void *pointer) {
  ENTER(NEEDS_INIT);
  const bool is_device_memory = emu_host_address((uintptr_t)pointer, 1);
  *attributes = (hipPointerAttribute_t){.type = is_device_memory ? hipMemoryTypeDevice : hipMemoryTypeUnregistered};
  return hipSuccess;
}

// A code object's notes name its target, and its section headers come last.
hipError_t read_image(const void *image, struct ihipModule_t *module) {
  if (strncmp(image, ELFMAG, SELFMAG) != 0) {
    module->file = image;
    return hipSuccess;
  }
  const Elf64_Ehdr *header = image;
  const char *architecture = anydim_emulator.settings.architecture;
  char target[64];
  snprintf(target, sizeof target, "amdgcn-amd-amdhsa--%.*s", (int)strcspn(architecture, ":"), architecture);
  module->machine_code = image;
  module->machine_code_bytes = header->e_shoff;
  if (header->e_type == ET_DYN && memmem(image, header->e_shoff, target, strlen(target))) return hipSuccess;
  return refuse(hipErrorNoBinaryForGpu, "this is no code object for %s", target);
}
