// Caps the machine's free memory at ANYDIM_MEMORY_MB.
#include "measure/headroom.h"

#include "probes/memory.h"

#include <math.h>
#include <stdlib.h>

double memory_headroom(const shared_memory *memory) {
  const double least = probe_free_bytes("") + (double)memory->bytes;
  const char *allowance = getenv("ANYDIM_MEMORY_MB");
  const double megabytes = allowance ? strtod(allowance, NULL) : 0;
  return megabytes > 0 ? fmin(least, megabytes * 1e6) : least;
}
