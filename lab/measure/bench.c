// Resolves a run's settings, and holds its resources.
#include "measure/bench.h"

#include "base/error.h"

#include <string.h>

bool bench_open(bench *lab, const run_settings *settings) {
  *lab = (bench){.settings = *settings, .host = ANYDIM_CONTEXT_INFO_INIT};
  if (!shared_memory_open(&lab->memory)) return false;
  anydim_context_options options = ANYDIM_CONTEXT_OPTIONS_INIT;
  options.threads = settings->threads;
  options.isa = settings->isa;
  if (anydim_context_create("cpu", &options, &lab->context) != ANYDIM_OK ||
      anydim_context_query(lab->context, &lab->host) != ANYDIM_OK)
    return error_set("%s", anydim_last_error());
  lab->pool = pool_create((pool_settings){.threads = lab->host.threads,
                                          .isa = settings->isa,
                                          .wrap = settings->wrap,
                                          .python = settings->python,
                                          .seed = settings->seed,
                                          .timeout_seconds = settings->timeout_seconds,
                                          .memory = lab->memory.descriptor});
  return true;
}

void bench_close(bench *lab) {
  progress_hide(&lab->bar);
  pool_destroy(lab->pool);
  anydim_context_destroy(lab->context);
  shared_memory_close(&lab->memory);
}

size_t bench_flush_bytes(const bench *lab, const char *device) {
  const bool is_cpu = strncmp(device, "cpu", 3) == 0;
  if (lab->settings.cache == CACHE_WARM || (lab->settings.cache == CACHE_DEFAULT && is_cpu)) return 0;
  // Several times the caches, because their replacement policies resist being swept.
  return 4 * (size_t)(lab->host.l3_bytes + lab->host.threads * lab->host.l2_bytes);
}
