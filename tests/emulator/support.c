// The fixture and helpers of the tests on the emulator.
#include "support.h"

#include <stdlib.h>

#include "reference/random.h"

static emu_settings default_settings;
static void *allocations[256];
static size_t allocation_count;

int set_up_gpu(void **state) {
  default_settings = anydim_emulator.settings;
  anydim_context *context;
  CUcontext primary;
  assert_ok(anydim_context_create("cuda", NULL, &context));
  assert_cuda(cuDevicePrimaryCtxRetain(&primary, 0));
  assert_cuda(cuCtxPushCurrent(primary));
  *state = context;
  return 0;
}

int tear_down_gpu(void **state) {
  anydim_emulator.settings = default_settings;
  while (allocation_count) anydim_free(*state, allocations[--allocation_count]);
  anydim_context_destroy(*state);
  assert_cuda(cuCtxPopCurrent(NULL));
  assert_cuda(cuDevicePrimaryCtxRelease(0));
  anydim_emulator.reset_traffic();
  assert_int_equal(anydim_emulator.live_objects(), 0);
  return 0;
}

void *to_device(anydim_context *context, const void *host, size_t bytes) {
  void *device;
  assert_true(allocation_count < COUNT_OF(allocations));
  assert_ok(anydim_allocate(context, bytes, &device));
  allocations[allocation_count++] = device;
  if (host) assert_ok(anydim_copy(context, device, host, bytes));
  return device;
}

anydim_tensor random_on_device(anydim_context *context, anydim_dtype dtype, int rank, const int64_t *shape) {
  size_t bytes = anydim_dtype_bytes(dtype);
  for (int axis = 0; axis < rank; axis++) bytes *= (size_t)shape[axis];
  const anydim_tensor host = anydim_tensor_dense(calloc(bytes, 1), dtype, rank, shape);
  assert_non_null(host.data);
  ref_fill_normal(&host, allocation_count, 0, 1);
  void *device = to_device(context, host.data, bytes);
  free(host.data);
  return anydim_tensor_dense(device, dtype, rank, shape);
}

CUresult run_kernel(test_launch launch, void *arguments, size_t argument_bytes) {
  CUmodule module;
  CUfunction function;
  assert_cuda(cuModuleLoadData(&module, launch.file));
  assert_cuda(cuModuleGetFunction(&function, module, launch.name));
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &argument_bytes,
                   CU_LAUNCH_PARAM_END};
  CUresult result =
      cuLaunchKernel(function, launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes, NULL, NULL, extra);
  if (result == CUDA_SUCCESS) result = cuStreamSynchronize(NULL);
  assert_cuda(cuModuleUnload(module));
  return result;
}
