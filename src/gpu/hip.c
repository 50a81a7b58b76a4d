// AMD's HIP runtime, opened at run time. The few names and numbers needed of hip_runtime_api.h are the same in ROCm 6
// and 7, and are repeated here so that this file builds without ROCm.
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/status.h"
#include "gpu/driver.h"

enum {
  ERROR_OUT_OF_MEMORY = 2,
  ERROR_NO_DEVICE = 100,
  ERROR_INVALID_DEVICE = 101,
  ERROR_NO_BINARY_FOR_GPU = 209,
  ERROR_INVALID_HANDLE = 400,
  ERROR_STREAM_IS_DESTROYED = 709,
};

enum {
  DEVICE_L2_CACHE_SIZE = 19,
  DEVICE_MAX_THREADS_PER_MULTIPROCESSOR = 57,
  DEVICE_MULTIPROCESSOR_COUNT = 63,
  DEVICE_MAX_SHARED_MEMORY_PER_BLOCK = 74,
  DEVICE_WARP_SIZE = 87,
};

enum { MEMORY_TYPE_DEVICE = 2, COPY_BY_ADDRESS = 4, LAUNCH_END = 3 };

// hipDeviceProp_tR0600, which is the only place that names the architecture.
typedef struct {
  char name[256], identity[32];
  size_t memory_bytes;
  char limits[864];
  char target[256]; // Such as "gfx90a:sramecc+:xnack-".
  char reserved[56];
} device_properties;

// hipPointerAttribute_t.
typedef struct {
  int type, device;
  void *addresses[2];
  int is_managed, flags;
} pointer_attributes;

static struct {
  int (*init)(unsigned flags);
  int (*get_version)(int *version);
  const char *(*get_error_name)(int error);
  const char *(*get_error_string)(int error);
  int (*take_last_error)(void);
  int (*count_devices)(int *count);
  int (*get_device)(int *index);
  int (*set_device)(int index);
  int (*get_properties)(device_properties *properties, int index);
  int (*get_pci_bus_id)(char *id, int bytes, int index);
  int (*get_attribute)(int *value, int attribute, int index);
  int (*get_pointer_attributes)(pointer_attributes *attributes, const void *pointer);
  int (*copy)(void *to, const void *from, size_t bytes, int direction, void *stream);
} hip;

// HIP's own stack of contexts is deprecated, and popping it does not bring back the earlier device. So here a context
// is a card's index plus 1.
static _Thread_local int callers_device;

static int push_context(void *context) {
  const int error = hip.get_device(&callers_device);
  return error ? error : hip.set_device((int)(intptr_t)context - 1);
}

static int pop_context(void **context) {
  (void)context;
  return hip.set_device(callers_device);
}

static int copy(void *to, const void *from, size_t bytes, void *stream) {
  return hip.copy(to, from, bytes, COPY_BY_ADDRESS, stream);
}

static ad_driver_functions shared = {.push_context = push_context, .pop_context = pop_context, .copy = copy};

static const ad_driver_symbol symbols[] = {
    {"hipInit", &hip.init},
    {"hipRuntimeGetVersion", &hip.get_version},
    {"hipGetErrorName", &hip.get_error_name},
    {"hipGetErrorString", &hip.get_error_string},
    {"hipGetLastError", &hip.take_last_error},
    {"hipGetDeviceCount", &hip.count_devices},
    {"hipGetDevice", &hip.get_device},
    {"hipSetDevice", &hip.set_device},
    {"hipGetDevicePropertiesR0600", &hip.get_properties},
    {"hipDeviceGetPCIBusId", &hip.get_pci_bus_id},
    {"hipDeviceGetAttribute", &hip.get_attribute},
    {"hipPointerGetAttributes", &hip.get_pointer_attributes},
    {"hipMemcpyAsync", &hip.copy},
    {"hipDeviceSynchronize", &shared.synchronize_context},
    {"hipThreadExchangeStreamCaptureMode", &shared.exchange_capture_mode},
    {"hipMalloc", &shared.allocate},
    {"hipFree", &shared.free},
    {"hipStreamCreateWithFlags", &shared.create_stream},
    {"hipStreamDestroy", &shared.destroy_stream},
    {"hipStreamSynchronize", &shared.synchronize_stream},
    {"hipStreamIsCapturing", &shared.is_capturing},
    {"hipStreamWaitEvent", &shared.wait_for_event},
    {"hipEventCreateWithFlags", &shared.create_event},
    {"hipEventDestroy", &shared.destroy_event},
    {"hipEventRecord", &shared.record_event},
    {"hipEventSynchronize", &shared.synchronize_event},
    {"hipEventElapsedTime", &shared.elapsed},
    {"hipModuleLoadData", &shared.load_module},
    {"hipModuleUnload", &shared.unload_module},
    {"hipModuleGetFunction", &shared.find_function},
    {"hipFuncGetAttribute", &shared.get_function_attribute},
    {"hipModuleOccupancyMaxActiveBlocksPerMultiprocessor", &shared.count_resident_blocks},
    {"hipModuleLaunchKernel", &shared.launch},
};

static ad_driver_library loaded;

// Keeps the first reason for a failure.
static void *open_in(const char *folder, int flags) {
  static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"};
  for (int i = 0; i < COUNT_OF(names); i++) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s%s", folder, folder[0] ? "/lib/" : "", names[i]);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | flags);
    if (library) return library;
    if (!flags && !loaded.failure[0]) snprintf(loaded.failure, sizeof loaded.failure, "%s", dlerror());
  }
  return NULL;
}

// PyTorch brings a runtime of its own, and its memory and streams are valid only in that one.
static void load_runtime(void) {
  const char *root = getenv("ROCM_PATH");
  void *library = open_in("", RTLD_NOLOAD);
  if (!library) library = open_in("", 0);
  if (!library) library = open_in(root && root[0] ? root : "/opt/rocm", 0);
  if (library) loaded = ad_find_driver_symbols(library, symbols, COUNT_OF(symbols));
}

// The only handle that a caller supplies is the stream.
static bool blames_stream(int error) {
  return error == ERROR_INVALID_HANDLE || error == ERROR_STREAM_IS_DESTROYED || error == ERROR_INVALID_DEVICE;
}

static anydim_status check(int error, const char *doing) {
  if (!error) return ANYDIM_OK;
  hip.take_last_error(); // Clears the error, which PyTorch would otherwise blame on its own next launch.
  const anydim_status status = error == ERROR_OUT_OF_MEMORY       ? ANYDIM_OUT_OF_MEMORY
                               : error == ERROR_NO_BINARY_FOR_GPU ? ANYDIM_UNSUPPORTED
                               : blames_stream(error)             ? ANYDIM_INVALID
                                                                  : ANYDIM_DEVICE_FAILURE;
  return fail(status, "%s: %s (%s)%s", doing, hip.get_error_string(error), hip.get_error_name(error),
              blames_stream(error) ? AD_STREAM_RULE : "");
}

static anydim_status start_runtime(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_runtime);
  if (loaded.failure[0])
    return fail(ANYDIM_NO_DEVICE, "there is no ROCm 6 or 7 on LD_LIBRARY_PATH, in ROCM_PATH or in /opt/rocm (%s)",
                loaded.failure);
  if (loaded.missing_symbol)
    return fail(ANYDIM_UNSUPPORTED, "ROCm is too old, and must be 6 or later: it lacks %s", loaded.missing_symbol);
  const int error = hip.init(0);
  if (check(error, "starting ROCm") == ANYDIM_OK) return ANYDIM_OK;
  // Without a card, hipInit gives one of these errors the first time, and the other after that.
  if (error != ERROR_INVALID_DEVICE && error != ERROR_NO_DEVICE) return ANYDIM_NO_DEVICE;
  return fail(ANYDIM_NO_DEVICE,
              "ROCm sees no GPU: there is none, HIP_VISIBLE_DEVICES hides it, or this user may not open /dev/kfd");
}

// HIP does not report the Infinity Cache. This is the most that a card of the architecture has.
static int64_t l3_bytes_of(const char *architecture) {
  static const struct {
    const char *prefix;
    int64_t megabytes;
  } sizes[] = {{"gfx94", 256}, {"gfx95", 256}, {"gfx1100", 96}, {"gfx1101", 64}, {"gfx1102", 32}, {"gfx1151", 32}};
  for (int i = 0; i < COUNT_OF(sizes); i++)
    if (strncmp(architecture, sizes[i].prefix, strlen(sizes[i].prefix)) == 0) return sizes[i].megabytes << 20;
  return 0;
}

static anydim_status read_properties(int index, ad_gpu_properties *p) {
  int l2_bytes, version;
  const struct {
    int attribute, *value;
  } attributes[] = {
      {DEVICE_L2_CACHE_SIZE, &l2_bytes},
      {DEVICE_WARP_SIZE, &p->warp_lanes},
      {DEVICE_MULTIPROCESSOR_COUNT, &p->multiprocessors},
      {DEVICE_MAX_THREADS_PER_MULTIPROCESSOR, &p->threads_per_multiprocessor},
      {DEVICE_MAX_SHARED_MEMORY_PER_BLOCK, &p->shared_bytes},
  };
  const char *const doing = "reading the GPU's properties";
  device_properties card;
  for (int i = 0; i < COUNT_OF(attributes); i++)
    TRY(check(hip.get_attribute(attributes[i].value, attributes[i].attribute, index), doing));
  TRY(check(hip.get_properties(&card, index), doing));
  TRY(check(hip.get_pci_bus_id(p->pci_bus_id, sizeof p->pci_bus_id, index), doing));
  TRY(check(hip.get_version(&version), doing));
  // The code objects suit any setting of the features that follow the colon. Some cards are missing from the driver's
  // list of names.
  snprintf(p->architecture, sizeof p->architecture, "%.*s", (int)strcspn(card.target, ":"), card.target);
  snprintf(p->name, sizeof p->name, "%s", card.name[0] ? card.name : "AMD GPU");
  p->family = p->warp_lanes == 64 ? AD_CDNA : AD_RDNA;
  p->driver_version = version / 10000000 * 1000 + version / 100000 % 100 * 10;
  p->l2_bytes = l2_bytes;
  p->l3_bytes = l3_bytes_of(p->architecture);
  p->memory_bytes = (int64_t)card.memory_bytes;
  p->emulated = loaded.emulated;
  return ANYDIM_OK;
}

// A code object runs on one architecture alone.
static anydim_status check_card(const ad_gpu_properties *p, const ad_gpu_code *code) {
  if (!code->architectures[0] && p->emulated) return ANYDIM_OK;
  char list[160] = "";
  for (const char *const *built = code->architectures; *built; built++) {
    if (strcmp(*built, p->architecture) == 0) return ANYDIM_OK;
    snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", list[0] ? ", " : "", *built);
  }
  return fail(ANYDIM_UNSUPPORTED,
              "the %s is %s, and this build has code for %s: see the CMake option ANYDIM_HIP_ARCHITECTURES, which "
              "takes gfx90a, gfx94x, gfx95x and gfx11xx",
              p->name, p->architecture, list[0] ? list : "the emulator alone");
}

static anydim_status open_card(int index, const ad_gpu_code *code, ad_gpu_properties *properties, void **context) {
  int count;
  TRY(start_runtime());
  TRY(check(hip.count_devices(&count), "counting the GPUs"));
  if (index >= count) return fail(ANYDIM_NO_DEVICE, "ROCm sees %d GPU%s", count, count == 1 ? "" : "s");
  TRY(read_properties(index, properties));
  TRY(check_card(properties, code));
  *context = (void *)(intptr_t)(index + 1);
  return ANYDIM_OK;
}

// From ROCm 6 on, this call accepts an ordinary host pointer without an error.
static bool is_device_memory(const void *data) {
  pointer_attributes attributes;
  return check(hip.get_pointer_attributes(&attributes, data), "copy") == ANYDIM_OK &&
         attributes.type == MEMORY_TYPE_DEVICE;
}

const ad_gpu_driver ad_hip_driver = {
    .name = "hip",
    .functions = &shared,
    .end_of_launch_options = LAUNCH_END,
    .most_threads = UINT32_MAX,
    .free_waits = true,
    .open = open_card,
    .is_device_memory = is_device_memory,
    .check = check,
};
