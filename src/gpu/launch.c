// Launching kernels by name. A file's code is loaded when one of its kernels is first needed.
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/status.h"
#include "gpu/device.h"

// Under CUDA, a kernel must ask before it takes more shared memory than this.
enum { DEFAULT_SHARED_BYTES = 48 << 10 };

typedef struct kernel {
  struct kernel *next;
  void *handle;
  int allowed_shared_bytes;
  char name[];
} kernel;

typedef struct ad_gpu_module {
  struct ad_gpu_module *next;
  const char *file;
  void *handle;
  kernel *kernels;
} module;

static const ad_gpu_image *find_image(const ad_gpu *gpu, const char *file) {
  for (const ad_gpu_image *image = gpu->code->images; image->file; image++) {
    const bool suits_card = !image->architecture || strcmp(image->architecture, gpu->properties.architecture) == 0;
    if (suits_card && strcmp(image->file, file) == 0) return image;
  }
  return NULL;
}

bool ad_gpu_has_code(const ad_gpu *gpu, const char *file) { return find_image(gpu, file) != NULL; }

static anydim_status find_module(ad_gpu *gpu, const char *file, module **found) {
  for (*found = gpu->modules; *found; *found = (*found)->next)
    if (strcmp((*found)->file, file) == 0) return ANYDIM_OK;

  const ad_gpu_image *image = find_image(gpu, file);
  if (!image) return fail(ANYDIM_UNSUPPORTED, "this build has no GPU code named %s", file);
  void *handle;
  TRY(gpu->driver->check(gpu->call->load_module(&handle, image->image), "loading the kernels"));
  *found = malloc(sizeof **found);
  if (!*found) {
    gpu->call->unload_module(handle);
    return fail(ANYDIM_OUT_OF_MEMORY, "no memory to load the kernels");
  }
  **found = (module){.next = gpu->modules, .file = image->file, .handle = handle};
  gpu->modules = *found;
  return ANYDIM_OK;
}

static anydim_status find_kernel(ad_gpu *gpu, module *in, const char *name, kernel **found) {
  for (*found = in->kernels; *found; *found = (*found)->next)
    if (strcmp((*found)->name, name) == 0) return ANYDIM_OK;

  void *handle;
  TRY(gpu->driver->check(gpu->call->find_function(&handle, in->handle, name), name));
  const size_t name_bytes = strlen(name) + 1;
  *found = malloc(sizeof **found + name_bytes);
  if (!*found) return fail(ANYDIM_OUT_OF_MEMORY, "no memory to load %s", name);
  **found = (kernel){.next = in->kernels, .handle = handle, .allowed_shared_bytes = DEFAULT_SHARED_BYTES};
  memcpy((*found)->name, name, name_bytes);
  in->kernels = *found;
  return ANYDIM_OK;
}

// The driver's handle for a function, ready to be launched with its shared memory.
static anydim_status prepare(ad_gpu *gpu, ad_gpu_function function, void **handle) {
  if (function.shared_bytes > gpu->properties.shared_bytes)
    return fail(ANYDIM_UNSUPPORTED, "%s needs %d bytes of shared memory, and the %s has %d", function.name,
                function.shared_bytes, gpu->properties.name, gpu->properties.shared_bytes);
  module *m;
  kernel *k;
  TRY(find_module(gpu, function.file, &m));
  TRY(find_kernel(gpu, m, function.name, &k));
  if (gpu->call->set_function_attribute && function.shared_bytes > k->allowed_shared_bytes) {
    const int attribute = AD_DRIVER_FUNCTION_MAX_SHARED_BYTES;
    TRY(gpu->driver->check(gpu->call->set_function_attribute(k->handle, attribute, function.shared_bytes), k->name));
    k->allowed_shared_bytes = function.shared_bytes;
  }
  *handle = k->handle;
  return ANYDIM_OK;
}

static anydim_status launch(ad_gpu *gpu, ad_gpu_function function, unsigned blocks, const void *arguments,
                            size_t argument_bytes) {
  void *handle;
  TRY(prepare(gpu, function, &handle));
  // The arguments go as a buffer with its size, so that a struct of the wrong size is an error and not a wild read.
  void *options[] = {(void *)AD_DRIVER_LAUNCH_BUFFER, (void *)arguments, (void *)AD_DRIVER_LAUNCH_BUFFER_BYTES,
                     &argument_bytes, (void *)gpu->driver->end_of_launch_options};
  const int error = gpu->call->launch(handle, blocks, 1, 1, (unsigned)function.threads, 1, 1,
                                      (unsigned)function.shared_bytes, gpu->stream, NULL, options);
  // For a destroyed stream, HIP's launch reports only an invalid value. Asking about the stream gives the real cause.
  const int stream_error = error ? gpu->call->is_capturing(gpu->stream, &(int){0}) : 0;
  return gpu->driver->check(stream_error ? stream_error : error, function.name);
}

anydim_status ad_gpu_launch(ad_gpu *gpu, ad_gpu_function function, int64_t blocks, const void *arguments,
                            size_t argument_bytes) {
  if (blocks == 0) return ANYDIM_OK;
  const int64_t most_blocks = min_i64(INT32_MAX, gpu->driver->most_threads / function.threads);
  if (blocks > most_blocks)
    return fail(ANYDIM_UNSUPPORTED, "%s needs %" PRId64 " blocks, and a launch has at most %" PRId64, function.name,
                blocks, most_blocks);
  TRY(ad_gpu_enter(gpu));
  TRY(ad_gpu_leave(gpu, launch(gpu, function, (unsigned)blocks, arguments, argument_bytes)));
  if (gpu->observer && gpu->observer->function)
    gpu->observer->function(gpu->observer->user_data, function.name, blocks);
  return ANYDIM_OK;
}

static anydim_status describe(ad_gpu *gpu, ad_gpu_function function, anydim_call_info *info) {
  void *handle;
  int registers, blocks;
  TRY(prepare(gpu, function, &handle));
  TRY(gpu->driver->check(gpu->call->get_function_attribute(&registers, AD_DRIVER_FUNCTION_REGISTERS, handle),
                         function.name));
  TRY(gpu->driver->check(
      gpu->call->count_resident_blocks(&blocks, handle, function.threads, (size_t)function.shared_bytes),
      function.name));
  info->registers = registers;
  info->block_threads = function.threads;
  info->shared_bytes = function.shared_bytes;
  info->occupancy = (double)(blocks * function.threads) / gpu->properties.threads_per_multiprocessor;
  return ANYDIM_OK;
}

anydim_status ad_gpu_describe_function(ad_gpu *gpu, ad_gpu_function function, anydim_call_info *info) {
  TRY(ad_gpu_enter(gpu));
  return ad_gpu_leave(gpu, describe(gpu, function, info));
}

void ad_gpu_unload_modules(ad_gpu *gpu) {
  while (gpu->modules) {
    module *m = gpu->modules;
    gpu->modules = m->next;
    gpu->call->unload_module(m->handle);
    while (m->kernels) {
      kernel *k = m->kernels;
      m->kernels = k->next;
      free(k);
    }
    free(m);
  }
}
