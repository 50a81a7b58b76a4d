// What the GPU probes' host code and kernels agree on.
#ifndef PROBES_GPU_KERNELS_H
#define PROBES_GPU_KERNELS_H

#include "include/probes/probes.h"

enum {
  PROBE_THREADS = 256,
  PROBE_DELAY_THREADS = 64, // whole warps of either width
  PROBE_CHAINS = 8,         // independent sums in a thread, or fragments in a warp: enough to hide a latency of 32
  PROBE_FMA_REPEATS = 16,   // in an iteration, so that the loop's own instructions take under 3% of the issue slots
  PROBE_CHUNKS_AT_ONCE = 4, // of 16 bytes, that a thread has in flight from each array
  PROBE_SHARED_BYTES = 512, // one fragment of halves
};

typedef struct {
  float *sink; // written only if the sums come to a value that they never do, which the compiler cannot know
  float seed;
  int iterations;
} probe_rate_args;

typedef struct {
  const char *inputs[3];
  char *out;
  int64_t count;
  stream_op op;
  anydim_dtype dtype;
} probe_stream_args;

#endif
