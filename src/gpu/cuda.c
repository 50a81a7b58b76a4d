// NVIDIA's driver, opened at run time. The few names and numbers needed of cuda.h are part of the driver's stable
// interface, and are repeated here so that this file builds without the toolkit.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/status.h"
#include "gpu/driver.h"

enum {
  ERROR_OUT_OF_MEMORY = 2,
  ERROR_STUB_LIBRARY = 34,
  ERROR_DEVICE_UNAVAILABLE = 46,
  ERROR_NO_DEVICE = 100,
  ERROR_NO_BINARY_FOR_GPU = 209,
  ERROR_UNSUPPORTED_PTX_VERSION = 222,
  ERROR_INVALID_HANDLE = 400,
};

enum {
  DEVICE_WARP_SIZE = 10,
  DEVICE_MULTIPROCESSOR_COUNT = 16,
  DEVICE_L2_CACHE_SIZE = 38,
  DEVICE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
  DEVICE_COMPUTE_CAPABILITY_MAJOR = 75,
  DEVICE_COMPUTE_CAPABILITY_MINOR = 76,
  DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
};

enum { POINTER_MEMORY_TYPE = 2, MEMORY_TYPE_DEVICE = 2, LAUNCH_END = 0 };

static ad_driver_functions shared;

static struct {
  int (*init)(unsigned flags);
  int (*get_version)(int *version);
  int (*get_error_name)(int error, const char **name);
  int (*get_error_string)(int error, const char **text);
  int (*count_devices)(int *count);
  int (*get_device)(int *device, int index);
  int (*get_name)(char *name, int bytes, int device);
  int (*get_pci_bus_id)(char *id, int bytes, int device);
  int (*get_attribute)(int *value, int attribute, int device);
  int (*get_total_memory)(size_t *bytes, int device);
  int (*retain_context)(void **context, int device);
  int (*release_context)(int device);
  int (*get_pointer_attributes)(unsigned count, int *attributes, void **values, const void *pointer);
} cuda;

// The versions that every driver since CUDA 11 has. Where there is a _v2 here, the plain name is an older interface.
static const ad_driver_symbol symbols[] = {
    {"cuInit", &cuda.init},
    {"cuDriverGetVersion", &cuda.get_version},
    {"cuGetErrorName", &cuda.get_error_name},
    {"cuGetErrorString", &cuda.get_error_string},
    {"cuDeviceGetCount", &cuda.count_devices},
    {"cuDeviceGet", &cuda.get_device},
    {"cuDeviceGetName", &cuda.get_name},
    {"cuDeviceGetPCIBusId", &cuda.get_pci_bus_id},
    {"cuDeviceGetAttribute", &cuda.get_attribute},
    {"cuDeviceTotalMem_v2", &cuda.get_total_memory},
    {"cuDevicePrimaryCtxRetain", &cuda.retain_context},
    {"cuDevicePrimaryCtxRelease_v2", &cuda.release_context},
    {"cuPointerGetAttributes", &cuda.get_pointer_attributes},
    {"cuLaunchKernel", &shared.launch},
    {"cuCtxPushCurrent_v2", &shared.push_context},
    {"cuCtxPopCurrent_v2", &shared.pop_context},
    {"cuCtxSynchronize", &shared.synchronize_context},
    {"cuThreadExchangeStreamCaptureMode", &shared.exchange_capture_mode},
    {"cuMemAlloc_v2", &shared.allocate},
    {"cuMemFree_v2", &shared.free},
    {"cuMemcpyAsync", &shared.copy},
    {"cuStreamCreate", &shared.create_stream},
    {"cuStreamDestroy_v2", &shared.destroy_stream},
    {"cuStreamSynchronize", &shared.synchronize_stream},
    {"cuStreamIsCapturing", &shared.is_capturing},
    {"cuStreamWaitEvent", &shared.wait_for_event},
    {"cuEventCreate", &shared.create_event},
    {"cuEventDestroy_v2", &shared.destroy_event},
    {"cuEventRecord", &shared.record_event},
    {"cuEventSynchronize", &shared.synchronize_event},
    {"cuEventElapsedTime", &shared.elapsed},
    {"cuModuleLoadData", &shared.load_module},
    {"cuModuleUnload", &shared.unload_module},
    {"cuModuleGetFunction", &shared.find_function},
    {"cuFuncGetAttribute", &shared.get_function_attribute},
    {"cuFuncSetAttribute", &shared.set_function_attribute},
    {"cuOccupancyMaxActiveBlocksPerMultiprocessor", &shared.count_resident_blocks},
};

static ad_driver_library loaded;

static void load_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library) {
    loaded = ad_find_driver_symbols(library, symbols, COUNT_OF(symbols));
  } else {
    snprintf(loaded.failure, sizeof loaded.failure, "%s", dlerror());
  }
}

static anydim_status status_of(int error) {
  switch (error) {
  case ERROR_OUT_OF_MEMORY: return ANYDIM_OUT_OF_MEMORY;
  case ERROR_DEVICE_UNAVAILABLE: return ANYDIM_NO_DEVICE;
  case ERROR_NO_BINARY_FOR_GPU:
  case ERROR_UNSUPPORTED_PTX_VERSION: return ANYDIM_UNSUPPORTED;
  case ERROR_INVALID_HANDLE: return ANYDIM_INVALID; // The only handle that a caller supplies is the stream.
  default: return ANYDIM_DEVICE_FAILURE;
  }
}

static anydim_status check(int error, const char *doing) {
  if (!error) return ANYDIM_OK;
  const char *name = NULL, *text = NULL;
  cuda.get_error_name(error, &name);
  cuda.get_error_string(error, &text);
  if (!name || !text) return fail(status_of(error), "%s: CUDA error %d", doing, error);
  return fail(status_of(error), "%s: %s (%s)%s", doing, text, name,
              error == ERROR_INVALID_HANDLE ? AD_STREAM_RULE : "");
}

static anydim_status start_driver(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_driver);
  if (loaded.failure[0]) return fail(ANYDIM_NO_DEVICE, "there is no NVIDIA driver (%s)", loaded.failure);
  if (loaded.missing_symbol)
    return fail(ANYDIM_UNSUPPORTED, "the NVIDIA driver is too old: it lacks %s", loaded.missing_symbol);
  const int error = cuda.init(0);
  if (error == ERROR_STUB_LIBRARY)
    return fail(ANYDIM_NO_DEVICE, "libcuda.so.1 is the CUDA toolkit's stub, not a driver: see LD_LIBRARY_PATH");
  if (error == ERROR_NO_DEVICE)
    return fail(ANYDIM_NO_DEVICE, "the NVIDIA driver sees no GPU: there is none, or CUDA_VISIBLE_DEVICES hides it");
  return check(error, "starting the NVIDIA driver") == ANYDIM_OK ? ANYDIM_OK : ANYDIM_NO_DEVICE;
}

static anydim_status read_properties(int device, ad_gpu_properties *p) {
  int major, minor, l2_bytes;
  const struct {
    int attribute, *value;
  } attributes[] = {
      {DEVICE_COMPUTE_CAPABILITY_MAJOR, &major},
      {DEVICE_COMPUTE_CAPABILITY_MINOR, &minor},
      {DEVICE_L2_CACHE_SIZE, &l2_bytes},
      {DEVICE_WARP_SIZE, &p->warp_lanes},
      {DEVICE_MULTIPROCESSOR_COUNT, &p->multiprocessors},
      {DEVICE_MAX_THREADS_PER_MULTIPROCESSOR, &p->threads_per_multiprocessor},
      {DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &p->shared_bytes},
  };
  const char *const doing = "reading the GPU's properties";
  size_t memory_bytes;
  for (int i = 0; i < COUNT_OF(attributes); i++)
    TRY(check(cuda.get_attribute(attributes[i].value, attributes[i].attribute, device), doing));
  TRY(check(cuda.get_name(p->name, sizeof p->name, device), doing));
  TRY(check(cuda.get_total_memory(&memory_bytes, device), doing));
  TRY(check(cuda.get_version(&p->driver_version), doing));
  // Only monitoring needs this, and a virtual GPU may withhold it.
  if (cuda.get_pci_bus_id(p->pci_bus_id, sizeof p->pci_bus_id, device)) p->pci_bus_id[0] = '\0';
  snprintf(p->architecture, sizeof p->architecture, "sm_%d%d", major, minor);
  p->family = AD_NVIDIA;
  p->l2_bytes = l2_bytes;
  p->memory_bytes = (int64_t)memory_bytes;
  p->emulated = loaded.emulated;
  return ANYDIM_OK;
}

static long capability(const char *architecture) { return strtol(architecture + strlen("sm_"), NULL, 10); }

// Machine code runs on cards of its own major version and an equal or later minor one, under any driver of the
// toolkit's major version or later. Other cards compile the PTX, which takes a driver as new as the toolkit.
static anydim_status check_card(const ad_gpu_properties *p, const ad_gpu_code *code) {
  const char *oldest = code->architectures[0];
  const long card = capability(p->architecture);
  if (!oldest && p->emulated) return ANYDIM_OK;
  if (!oldest) return fail(ANYDIM_UNSUPPORTED, "this build is for the emulator: ANYDIM_CUDA_ARCHITECTURES was empty");
  if (card < capability(oldest))
    return fail(ANYDIM_UNSUPPORTED, "the %s is %s, and this build needs %s or later", p->name, p->architecture, oldest);

  bool has_machine_code = false;
  for (const char *const *built = code->architectures; *built; built++)
    has_machine_code |= capability(*built) / 10 == card / 10 && capability(*built) <= card;
  const int needed = has_machine_code ? code->toolkit_version / 1000 * 1000 : code->toolkit_version;
  if (p->driver_version >= needed) return ANYDIM_OK;
  return fail(ANYDIM_UNSUPPORTED,
              "the NVIDIA driver is for CUDA %d.%d, and on %s this build needs %d.%d or later: update the driver, or "
              "build with an older toolkit",
              p->driver_version / 1000, p->driver_version % 1000 / 10, p->architecture, needed / 1000,
              needed % 1000 / 10);
}

static anydim_status open_card(int index, const ad_gpu_code *code, ad_gpu_properties *properties, void **context) {
  int count, device;
  void *retained;
  TRY(start_driver());
  TRY(check(cuda.count_devices(&count), "counting the GPUs"));
  if (index >= count) return fail(ANYDIM_NO_DEVICE, "the NVIDIA driver sees %d GPU%s", count, count == 1 ? "" : "s");
  TRY(check(cuda.get_device(&device, index), "finding the GPU"));
  TRY(read_properties(device, properties));
  TRY(check_card(properties, code));
  // The primary context is the one that the CUDA runtime and PyTorch use, so their memory and streams are valid here.
  TRY(check(cuda.retain_context(&retained, device), "opening the GPU"));
  *context = retained;
  return ANYDIM_OK;
}

static void close_card(int index) {
  int device;
  if (!cuda.get_device(&device, index)) cuda.release_context(device);
}

// Unlike cuPointerGetAttribute, this call accepts an ordinary host pointer without an error.
static bool is_device_memory(const void *data) {
  unsigned type = 0;
  return !cuda.get_pointer_attributes(1, (int[]){POINTER_MEMORY_TYPE}, (void *[]){&type}, data) &&
         type == MEMORY_TYPE_DEVICE;
}

const ad_gpu_driver ad_cuda_driver = {
    .name = "cuda",
    .functions = &shared,
    .end_of_launch_options = LAUNCH_END,
    .most_threads = INT64_MAX,
    .open = open_card,
    .close = close_card,
    .is_device_memory = is_device_memory,
    .check = check,
};
