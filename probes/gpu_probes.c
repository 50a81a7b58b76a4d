// Launches the probes' kernels with a copy of the library's launcher, on the stream of the library's context.
#include "probes/gpu_probes.h"

#include "base/status.h"
#include "gpu/driver.h"
#include "gpu_kernels.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const ad_gpu_code probe_cuda_code, probe_hip_code;

struct gpu_probes {
  anydim_context *context;
  ad_gpu *gpu;
  void *sink;
};

static char message[512];

// The launcher reports its errors through this function. The library's own copy is not exported.
void ad_set_error(const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
}

const char *gpu_probes_error(void) { return message; }

static anydim_status start(gpu_probes *probes) {
  anydim_context_info info = ANYDIM_CONTEXT_INFO_INIT;
  anydim_status status = anydim_context_query(probes->context, &info);
  if (status == ANYDIM_OK) status = anydim_allocate(probes->context, sizeof(float), &probes->sink);
  if (status != ANYDIM_OK) return fail(status, "%s", anydim_last_error());
  const char *colon = strchr(info.device, ':');
  if (!colon) return fail(ANYDIM_UNSUPPORTED, "%s is no GPU", info.device);
  const bool is_hip = strncmp(info.device, ad_hip_driver.name, strlen(ad_hip_driver.name)) == 0;
  TRY(ad_gpu_open(is_hip ? &ad_hip_driver : &ad_cuda_driver, (int)strtol(colon + 1, NULL, 10),
                  is_hip ? &probe_hip_code : &probe_cuda_code, &probes->gpu));
  ad_gpu_set_stream(probes->gpu, info.stream);
  return ANYDIM_OK;
}

anydim_status gpu_probes_open(anydim_context *context, gpu_probes **probes) {
  *probes = calloc(1, sizeof **probes);
  if (!*probes) return fail(ANYDIM_OUT_OF_MEMORY, "no memory for the probes");
  (*probes)->context = context;
  const anydim_status status = start(*probes);
  if (status == ANYDIM_OK) return status;
  gpu_probes_close(*probes);
  *probes = NULL;
  return status;
}

void gpu_probes_close(gpu_probes *probes) {
  if (!probes) return;
  anydim_synchronize(probes->context);
  ad_gpu_close(probes->gpu);
  anydim_free(probes->context, probes->sink);
  free(probes);
}

static ad_gpu_function function_named(const char *name, int threads) {
  return (ad_gpu_function){"probes", name, threads, PROBE_SHARED_BYTES};
}

anydim_status gpu_probe_multiply_adds(gpu_probes *probes, anydim_dtype dtype, int iterations, double *operations) {
  // Whole waves of blocks, whether 1, 2, 3, 4 or 6 of them fit on a multiprocessor.
  enum { BLOCKS_EACH = 12, FRAGMENT_PRODUCT = 16 * 16 * 16 };
  const ad_gpu_properties *card = ad_gpu_describe(probes->gpu);
  const int64_t blocks = card->emulated ? 1 : (int64_t)card->multiprocessors * BLOCKS_EACH;
  const double each_thread = dtype == ANYDIM_F32 ? PROBE_FMA_REPEATS : (double)FRAGMENT_PRODUCT / card->warp_lanes;
  *operations = 2.0 * (double)blocks * PROBE_THREADS * iterations * PROBE_CHAINS * each_thread;
  const char *name = dtype == ANYDIM_F32 ? "probe_fma" : dtype == ANYDIM_F16 ? "probe_mma_f16" : "probe_mma_bf16";
  const probe_rate_args args = {probes->sink, 1, iterations};
  return ad_gpu_launch(probes->gpu, function_named(name, PROBE_THREADS), blocks, &args, sizeof args);
}

anydim_status gpu_probe_delay(gpu_probes *probes, double seconds) {
  static const double ITERATION_SECONDS = PROBE_FMA_REPEATS * 4 / 2.5e9; // at a clock that few cards exceed
  const probe_rate_args args = {probes->sink, 1,
                                ad_gpu_describe(probes->gpu)->emulated ? 1 : (int)(seconds / ITERATION_SECONDS)};
  return ad_gpu_launch(probes->gpu, function_named("probe_delay", PROBE_DELAY_THREADS), 1, &args, sizeof args);
}

anydim_status gpu_stream_run(gpu_probes *probes, const stream *pass) {
  const probe_stream_args args = {
      {pass->inputs[0], pass->inputs[1], pass->inputs[2]}, pass->out, pass->count, pass->op, pass->dtype};
  const bool sums = pass->op == STREAM_READ;
  const int64_t each_block =
      sums ? STREAM_ROW : PROBE_THREADS * PROBE_CHUNKS_AT_ONCE * 16 / (int64_t)anydim_dtype_bytes(pass->dtype);
  return ad_gpu_launch(probes->gpu, function_named(sums ? "probe_sum" : "probe_combine", PROBE_THREADS),
                       (pass->count + each_block - 1) / each_block, &args, sizeof args);
}
