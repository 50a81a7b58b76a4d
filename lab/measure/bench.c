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
  for (site *next; lab->sites; lab->sites = next) {
    next = lab->sites->next;
    site_close(lab->sites);
  }
  anydim_context_destroy(lab->context);
  shared_memory_close(&lab->memory);
}

site *bench_site(bench *lab, const char *device) {
  for (site *known = lab->sites; known; known = known->next)
    if (strcmp(known->device, device) == 0) return known;
  site *added = site_open(device, &lab->settings);
  added->next = lab->sites;
  if (added->is_exclusive) pool_make_exclusive(lab->pool, added->device);
  return lab->sites = added;
}
