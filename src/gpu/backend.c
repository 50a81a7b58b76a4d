// The GPU back end, for either vendor: device memory, streams, events, and a table of kernels for each operation.
#include <math.h>
#include <string.h>

#include "base/isa_request.h"
#include "base/status.h"
#include "gpu/device.h"
#include "gpu/gemm.h"
#include "gpu/index.h"
#include "gpu/region.h"
#include "gpu/rope.h"
#include "gpu/rows.h"

extern const ad_gpu_code ad_cuda_code, ad_hip_code;
extern const ad_kernel ad_gpu_attention_kernels[], ad_gpu_attention_backward_kernels[];

// The wgmma kernels run only under the name sm_90a. Any plain name, such as sm_80, selects the default kernels.
static anydim_status choose_isa(anydim_context *context, ad_isa_request request) {
  const ad_gpu_properties *card = &context->gpu->properties;
  context->isa_name = card->architecture;
  if (!request.name) return ANYDIM_OK;
  const char *number = request.name + strlen("sm_");
  if (number[0] && !number[strspn(number, "0123456789")]) return ANYDIM_OK;
  if (strcmp(request.name, "sm_90a") != 0)
    return fail(ANYDIM_INVALID, "%s is \"%.64s\", and for a GPU must be sm_80 or sm_90a", request.source, request.name);
  if (strcmp(card->architecture, "sm_90") != 0)
    return fail(ANYDIM_UNSUPPORTED, "%s is \"sm_90a\", which needs an H100 or another sm_90 card, and the %s is %s",
                request.source, card->name, card->architecture);
  if (!ad_gpu_has_code(context->gpu, "gemm_wgmma"))
    return fail(ANYDIM_UNSUPPORTED,
                "%s is \"sm_90a\", which this build lacks: it takes 90 in ANYDIM_CUDA_ARCHITECTURES, and "
                "ANYDIM_CUDA_SM_90A on",
                request.source);
  context->isa_name = "sm_90a";
  context->uses_wgmma = true;
  return ANYDIM_OK;
}

static anydim_status open_gpu(anydim_context *context, int index, const anydim_context_options *options) {
  const bool is_hip = strcmp(context->device, ad_hip_driver.name) == 0;
  const ad_gpu_driver *driver = is_hip ? &ad_hip_driver : &ad_cuda_driver;
  anydim_status status = ad_gpu_open(driver, index, is_hip ? &ad_hip_code : &ad_cuda_code, &context->gpu);
  if (status == ANYDIM_OK) status = choose_isa(context, isa_request_of(options->isa, true));
  if (status != ANYDIM_OK) ad_prefix_error("%s:%d", driver->name, index);
  TRY(status);
  context->device = context->gpu->device;
  context->caches.l2_bytes = context->gpu->properties.l2_bytes;
  context->caches.l3_bytes = context->gpu->properties.l3_bytes;
  context->gpu->observer = &context->launch_observer;
  return ANYDIM_OK;
}

static void close_gpu(anydim_context *context) { ad_gpu_close(context->gpu); }

static void describe(const anydim_context *context, anydim_context_info *info) {
  const ad_gpu_properties *properties = &context->gpu->properties;
  info->name = properties->name;
  info->pci_bus_id = properties->pci_bus_id;
  info->stream = context->gpu->stream ? context->gpu->stream : ANYDIM_DEFAULT_STREAM;
  info->driver_version = properties->driver_version;
  info->multiprocessors = properties->multiprocessors;
  info->memory_bytes = properties->memory_bytes;
  info->emulated = properties->emulated;
}

static anydim_status describe_function(const anydim_context *context, ad_gpu_function function,
                                       anydim_call_info *info) {
  return ad_gpu_describe_function(context->gpu, function, info);
}

static anydim_status set_stream(anydim_context *context, void *stream) {
  ad_gpu_set_stream(context->gpu, stream);
  return ANYDIM_OK;
}

// ad_gpu_leave, with the status for a driver call's error code.
static anydim_status leave(ad_gpu *gpu, int error, const char *doing) {
  return ad_gpu_leave(gpu, gpu->driver->check(error, doing));
}

// ad_gpu_enter, for work that a graph cannot capture. It refuses during a capture, because the driver's own refusal
// would invalidate the caller's capture.
static anydim_status enter_outside_capture(ad_gpu *gpu, const char *doing, const char *refusal) {
  TRY(ad_gpu_enter(gpu));
  int capturing = 0;
  const int error = gpu->call->is_capturing(gpu->stream, &capturing);
  if (error) return leave(gpu, error, doing);
  if (!capturing) return ANYDIM_OK;
  return ad_gpu_leave(gpu, fail(ANYDIM_INVALID, "%s: the stream is being captured, and %s", doing, refusal));
}

static anydim_status allocate(anydim_context *context, size_t bytes, void **data) {
  ad_gpu *gpu = context->gpu;
  TRY(ad_gpu_enter(gpu));
  const anydim_status status = leave(gpu, gpu->call->allocate(data, bytes), "allocate");
  if (status != ANYDIM_OK) *data = NULL;
  if (status != ANYDIM_OUT_OF_MEMORY) return status;
  return fail(status, "allocate: no memory for %zu bytes on %s", bytes, gpu->device);
}

// The driver keeps freed memory until the kernels already queued are done. CUDA does not promise that of every stream,
// so there the workspace also waits for its event. HIP must not: waiting for an event, it reads the stream that
// recorded it, which the caller may have destroyed.
static void release(anydim_context *context, void *data) {
  ad_gpu *gpu = context->gpu;
  if (ad_gpu_enter(gpu) != ANYDIM_OK) return;
  if (data == context->own_workspace.data && !gpu->driver->free_waits)
    gpu->call->synchronize_event(gpu->workspace_idle);
  gpu->call->free(data);
  ad_gpu_leave(gpu, ANYDIM_OK);
}

static anydim_status copy(anydim_context *context, void *to, const void *from, size_t bytes) {
  ad_gpu *gpu = context->gpu;
  TRY(ad_gpu_enter(gpu));
  if (gpu->driver->is_device_memory(to) && gpu->driver->is_device_memory(from))
    return leave(gpu, gpu->call->copy(to, from, bytes, gpu->stream), "copy");
  ad_gpu_leave(gpu, ANYDIM_OK);

  // Whether the driver is done with host memory when it returns depends on how that memory was allocated.
  TRY(enter_outside_capture(gpu, "copy", "a copy to or from the host would wait for it"));
  const int error = gpu->call->copy(to, from, bytes, gpu->stream);
  return leave(gpu, error ? error : gpu->call->synchronize_stream(gpu->stream), "copy");
}

static anydim_status synchronize(anydim_context *context) {
  ad_gpu *gpu = context->gpu;
  TRY(enter_outside_capture(gpu, "synchronize", "nothing runs on it until the graph does"));
  return leave(gpu, gpu->call->synchronize_stream(gpu->stream), "synchronize");
}

// The last call that used the workspace may be on another stream, and still running.
static anydim_status acquire_workspace(anydim_context *context) {
  ad_gpu *gpu = context->gpu;
  TRY(enter_outside_capture(gpu, "workspace", "a graph needs one lent with anydim_context_set_workspace"));
  return leave(gpu, gpu->call->wait_for_event(gpu->stream, gpu->workspace_idle, 0), "workspace");
}

// The event is recorded after each call, and not when the stream changes, since by then the caller may have destroyed
// the old stream.
static anydim_status release_workspace(anydim_context *context) {
  ad_gpu *gpu = context->gpu;
  TRY(ad_gpu_enter(gpu));
  return leave(gpu, gpu->call->record_event(gpu->workspace_idle, gpu->stream), "workspace");
}

static anydim_status record_event(anydim_event *event) {
  ad_gpu *gpu = event->context->gpu;
  TRY(enter_outside_capture(gpu, "event_record", "a time cannot be taken inside a graph"));
  const int error = event->handle ? 0 : gpu->call->create_event(&event->handle, 0);
  return leave(gpu, error ? error : gpu->call->record_event(event->handle, gpu->stream), "event_record");
}

static void destroy_event(anydim_event *event) {
  ad_gpu *gpu = event->context->gpu;
  if (ad_gpu_enter(gpu) != ANYDIM_OK) return;
  gpu->call->destroy_event(event->handle);
  ad_gpu_leave(gpu, ANYDIM_OK);
}

static anydim_status elapsed(const anydim_event *start, const anydim_event *end, int64_t *elapsed_ns) {
  ad_gpu *gpu = start->context->gpu;
  float elapsed_ms = 0;
  TRY(ad_gpu_enter(gpu));
  int error = gpu->call->synchronize_event(start->handle);
  if (!error) error = gpu->call->synchronize_event(end->handle);
  if (!error) error = gpu->call->elapsed(&elapsed_ms, start->handle, end->handle);
  TRY(leave(gpu, error, "event_elapsed"));
  *elapsed_ns = llround(elapsed_ms * 1e6);
  return ANYDIM_OK;
}

const ad_backend ad_gpu_backend = {
    .open = open_gpu,
    .close = close_gpu,
    .describe = describe,
    .describe_function = describe_function,
    .set_stream = set_stream,
    .allocate = allocate,
    .free = release,
    .copy = copy,
    .synchronize = synchronize,
    .acquire_workspace = acquire_workspace,
    .release_workspace = release_workspace,
    .record_event = record_event,
    .destroy_event = destroy_event,
    .elapsed = elapsed,
    .kernels =
        {
            [AD_ATTENTION] = ad_gpu_attention_kernels,
            [AD_ATTENTION_BACKWARD] = ad_gpu_attention_backward_kernels,

            [AD_GEMM] = ad_gpu_gemm,
            [AD_GEMM_PACK] = ad_gpu_gemm_pack,

            [AD_REGION] = ad_gpu_region,
            [AD_SOFTMAX] = ad_gpu_softmax,
            [AD_SUM] = ad_gpu_sum,
            [AD_NORM] = ad_gpu_norm,
            [AD_NORM_BACKWARD] = ad_gpu_norm_backward,

            [AD_GATHER] = ad_gpu_gather,
            [AD_SCATTER] = ad_gpu_scatter,
            [AD_ROPE] = ad_gpu_rope,
        },
};
