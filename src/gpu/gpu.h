// An open GPU, of either vendor, and the launching of kernels on it. This is all that an operation's host code needs.
#ifndef AD_GPU_GPU_H
#define AD_GPU_GPU_H

#include "backend.h"

/// A kernel takes one struct, by value, of at most this size.
enum { AD_GPU_MAX_ARGUMENT_BYTES = 4096 };

typedef struct {
  char name[256];
  char architecture[32]; ///< Such as "sm_80".
  char pci_bus_id[32];
  int driver_version;  ///< 1000 * major + 10 * minor.
  int multiprocessors; ///< May size a grid, and so may decide where sums are split.
  int warp_lanes;
  int threads_per_multiprocessor;
  int shared_bytes; ///< The most that one block may have.
  int64_t l2_bytes, memory_bytes;
  bool emulated;
} ad_gpu_properties;

typedef struct ad_gpu ad_gpu;

const ad_gpu_properties *ad_gpu_describe(const ad_gpu *gpu);

/// Queues `blocks` blocks of a kernel on the present stream; 0 does nothing. The arguments are copied before this
/// returns. It allocates no device memory and waits for nothing, so a graph can capture it.
anydim_status ad_gpu_launch(ad_gpu *gpu, ad_gpu_function function, int64_t blocks, const void *arguments,
                            size_t argument_bytes);

#endif
