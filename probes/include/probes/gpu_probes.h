// The probes on a GPU. They queue their kernels on a context's stream, in order with its other work.
#ifndef PROBES_GPU_PROBES_H
#define PROBES_GPU_PROBES_H

#include "probes/probes.h"

#include <anydim/context.h>

typedef struct gpu_probes gpu_probes;

// Why the latest of these functions to fail did so.
const char *gpu_probes_error(void);

// On failure `*probes` is NULL. Close them before the context.
anydim_status gpu_probes_open(anydim_context *context, gpu_probes **probes);
void gpu_probes_close(gpu_probes *probes);

// Fills the GPU with multiply-adds: on the tensor cores for f16 and bf16. A thousand iterations take about a
// millisecond.
anydim_status gpu_probe_multiply_adds(gpu_probes *probes, anydim_dtype dtype, int iterations, double *operations);

// Holds the stream up for at least about that long, without touching memory.
anydim_status gpu_probe_delay(gpu_probes *probes, double seconds);

// The arrays are on the device.
anydim_status gpu_stream_run(gpu_probes *probes, const stream *pass);

#endif
