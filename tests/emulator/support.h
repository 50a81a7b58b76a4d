// What the tests on the emulator share: a GPU context, memory on it, and kernels of their own.
#ifndef TESTS_EMULATOR_SUPPORT_H
#define TESTS_EMULATOR_SUPPORT_H

#include "driver/vendor.h"
#include "emulator.h"
#include "support/testing.h"

#define assert_cuda(call) assert_int_equal((call), CUDA_SUCCESS)

/// A fixture that makes `*state` a context on the emulator, and makes the GPU current for the test's own driver calls.
/// Afterwards it restores the emulator's settings, and fails the test if anything of the driver's has leaked.
int set_up_gpu(void **state);
int tear_down_gpu(void **state);

#define gpu_test(test) cmocka_unit_test_setup_teardown(test, set_up_gpu, tear_down_gpu)

/// Creates a context and destroys it.
anydim_status try_to_open(const char *device);

/// Skips the test unless the build has machine code for the default architectures.
void need_default_cards(void);

/// The calling thread's current context or device, as a number that is 0 on a new thread.
intptr_t current_gpu(void);

/// Device memory that lasts until the test ends, with the bytes of `host`, or with NaN if that is NULL.
void *to_device(anydim_context *context, const void *host, size_t bytes);

/// A dense tensor there, of standard normal values.
anydim_tensor random_on_device(anydim_context *context, anydim_dtype dtype, int rank, const int64_t *shape);

/// Attention of 2 heads, with random inputs and an lse.
anydim_attention_args attention_on_device(anydim_context *context, anydim_dtype dtype, int64_t queries, int64_t keys,
                                          int64_t dim);

/// The hash of a dense tensor's bytes, once the context's work is done.
uint64_t digest_on_device(anydim_context *context, const anydim_tensor *tensor);

typedef struct {
  const char *file, *name; ///< "planted" for kernels/planted.cu.
  unsigned blocks, threads, shared_bytes;
} test_launch;

/// Runs a kernel through the driver, and waits for it.
CUresult run_kernel(test_launch launch, void *arguments, size_t argument_bytes);

#endif
