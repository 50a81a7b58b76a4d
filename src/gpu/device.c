// Opening a GPU, and making it current without disturbing the other users of the driver in this process.
#include "gpu/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/status.h"

anydim_status ad_gpu_enter(ad_gpu *gpu) {
  TRY(gpu->driver->check(gpu->call->push_context(gpu->context), "selecting the GPU"));
  // During a graph capture, the driver by default forbids every thread to load code, allocate or wait, and invalidates
  // the capture if one tries. Relaxed mode allows it, which is safe because none of that is ever part of the graph.
  gpu->callers_capture_mode = AD_DRIVER_CAPTURE_RELAXED;
  gpu->call->exchange_capture_mode(&gpu->callers_capture_mode);
  return ANYDIM_OK;
}

anydim_status ad_gpu_leave(ad_gpu *gpu, anydim_status status) {
  void *context;
  gpu->call->exchange_capture_mode(&gpu->callers_capture_mode);
  gpu->call->pop_context(&context);
  return status;
}

static anydim_status create_stream(ad_gpu *gpu) {
  // With no flags the stream keeps in order with the default stream, where a plain cudaMemcpy runs.
  TRY(gpu->driver->check(gpu->call->create_stream(&gpu->own_stream, 0), "creating a stream"));
  gpu->stream = gpu->own_stream;
  return gpu->driver->check(gpu->call->create_event(&gpu->workspace_idle, AD_DRIVER_EVENT_WITHOUT_TIMING),
                            "creating an event");
}

static anydim_status start(ad_gpu *gpu) {
  if (gpu->code->why_missing[0])
    return fail(ANYDIM_NO_DEVICE,
                "this build has no %s back end, since its compiler was missing (%s): install that, and "
                "build anydim again, with pip by --force-reinstall --no-cache-dir",
                gpu->driver->name, gpu->code->why_missing);
  if (!gpu->code->toolkit_version)
    return fail(
        ANYDIM_NO_DEVICE,
        "this build has no %s back end: `make GPU=%s` builds one, and docs/install.md has the option for pip and CMake",
        gpu->driver->name, gpu->driver->name);
  TRY(gpu->driver->open(gpu->index, gpu->code, &gpu->properties, &gpu->context));
  TRY(ad_gpu_enter(gpu));
  return ad_gpu_leave(gpu, create_stream(gpu));
}

anydim_status ad_gpu_open(const ad_gpu_driver *driver, int index, const ad_gpu_code *code, ad_gpu **gpu) {
  *gpu = malloc(sizeof **gpu);
  if (!*gpu) return fail(ANYDIM_OUT_OF_MEMORY, "no memory to describe a GPU");
  **gpu = (ad_gpu){.driver = driver, .call = driver->functions, .code = code, .index = index};
  snprintf((*gpu)->device, sizeof(*gpu)->device, "%s:%d", driver->name, index);
  const anydim_status status = start(*gpu);
  if (status != ANYDIM_OK) {
    ad_gpu_close(*gpu);
    *gpu = NULL;
  }
  return status;
}

void ad_gpu_close(ad_gpu *gpu) {
  if (gpu && gpu->context) {
    if (ad_gpu_enter(gpu) == ANYDIM_OK) {
      // Kernels must be done before their code goes. A lent stream may have been destroyed, with work still on it.
      if (gpu->has_borrowed && gpu->modules) gpu->call->synchronize_context();
      if (gpu->own_stream) gpu->call->synchronize_stream(gpu->own_stream);
      ad_gpu_unload_modules(gpu);
      if (gpu->workspace_idle) gpu->call->destroy_event(gpu->workspace_idle);
      if (gpu->own_stream) gpu->call->destroy_stream(gpu->own_stream);
      ad_gpu_leave(gpu, ANYDIM_OK);
    }
    if (gpu->driver->close) gpu->driver->close(gpu->index);
  }
  free(gpu);
}

void ad_gpu_set_stream(ad_gpu *gpu, void *stream) {
  // The default stream is passed as NULL. Both drivers also have a named handle for it, but some ROCm releases crash on
  // that.
  gpu->stream = stream == ANYDIM_DEFAULT_STREAM ? NULL : stream ? stream : gpu->own_stream;
  gpu->has_borrowed |= gpu->stream != gpu->own_stream;
}

const ad_gpu_properties *ad_gpu_describe(const ad_gpu *gpu) { return &gpu->properties; }
