/// Contexts: a device, and the threads, stream and workspace that calls on it use.
#ifndef ANYDIM_CONTEXT_H
#define ANYDIM_CONTEXT_H

#include "core.h"

#define ANYDIM_MAX_THREADS 4096

/// One thread uses a context at a time. Separate contexts are independent.
typedef struct anydim_context anydim_context;

typedef struct anydim_context_options {
  size_t struct_size;
  /// 0, the default, follows OMP_NUM_THREADS, or else the smaller of the affinity mask and the cgroup's CPU quota.
  int64_t threads;
  /// The instruction set. On a CPU it is "generic", "avx2", "avx512", "avx512bf16", "amx", "amx_f32" or "neon", and one
  /// that anydim_available_isa does not list is ANYDIM_UNSUPPORTED. NULL, the default, follows the environment variable
  /// ANYDIM_ISA, or else takes the best that the CPU has.
  ///
  /// A GPU's names start with "sm_", and each kind of device ignores the other's. "sm_80", the default, selects the
  /// kernels that run on every card. "sm_90a" selects the wgmma kernels, and is ANYDIM_UNSUPPORTED except on an sm_90.
  const char *isa;
} anydim_context_options;

#define ANYDIM_CONTEXT_OPTIONS_INIT ANYDIM_INIT_(anydim_context_options, )

/// Opens `device`: "cpu", "cuda[:N]" or "hip[:N]". `options` may be NULL. On failure `*context` is NULL.
ANYDIM_API anydim_status anydim_context_create(const char *device, const anydim_context_options *options,
                                               anydim_context **context);

/// Waits for the context's work. Accepts NULL.
ANYDIM_API void anydim_context_destroy(anydim_context *context);

/// What a context runs on. The strings live as long as the context.
typedef struct anydim_context_info {
  size_t struct_size;
  const char *device; ///< As anydim_context_create takes it.
  const char *isa;    ///< On a GPU, its architecture, such as "sm_80" or "gfx942", or "sm_90a" if that was asked for.
  int64_t threads;
  /// The data caches that block sizes follow, as one core sees them. A GPU has l2_bytes, and as l3_bytes the largest
  /// Infinity Cache of its architecture.
  int64_t l1_bytes, l2_bytes, l3_bytes;
  size_t workspace_bytes; ///< The workspace that the context has allocated for itself so far.

  // The rest describe a GPU. On a CPU they are NULL or 0.
  const char *name;       ///< Such as "NVIDIA A100-SXM4-80GB".
  const char *pci_bus_id; ///< Such as "0000:07:00.0", by which monitoring tools know the card.
  void *stream;           ///< The stream that calls now go to, the context's own or a lent one.
  int64_t driver_version; ///< 1000 * major + 10 * minor: 12040 for CUDA 12.4, and 6030 for ROCm 6.3.
  int64_t multiprocessors;
  int64_t memory_bytes;
  int64_t emulated; ///< 1 when the driver is the tests' GPU emulator, whose times mean nothing.
} anydim_context_info;

#define ANYDIM_CONTEXT_INFO_INIT ANYDIM_INIT_(anydim_context_info, )

ANYDIM_API anydim_status anydim_context_query(const anydim_context *context, anydim_context_info *info);

/// The `index`th instruction set that this build and this CPU both have; then NULL. The first is "generic", and the
/// last is the best, which is the default.
ANYDIM_API const char *anydim_available_isa(int index);

/// Sets how many threads later calls use; 0 restores the default. Results do not depend on it, to the bit.
ANYDIM_API anydim_status anydim_context_set_threads(anydim_context *context, int64_t threads);

/// Runs `work(work_data, i)` once for each i in 0..count-1, and returns when all are done. The calls may run at the
/// same time, in any order, or one after another: none waits for another to start. `count` is at most the context's
/// threads.
typedef void anydim_parallel_for(void *user_data, int count, void (*work)(void *work_data, int index), void *work_data);

/// Makes the context run on the caller's thread pool in place of OpenMP's. NULL goes back to OpenMP.
ANYDIM_API anydim_status anydim_context_set_parallel_for(anydim_context *context, anydim_parallel_for *parallel_for,
                                                         void *user_data);

/// The device's default stream, which the vendors' APIs and PyTorch give as 0.
#define ANYDIM_DEFAULT_STREAM ((void *)1)

/// Lends the context a GPU stream (a CUstream, cudaStream_t or hipStream_t) for later calls; NULL goes back to its own.
/// A CPU takes only NULL. The caller must order the uses of tensors across streams. The context does that for its own
/// workspace.
ANYDIM_API anydim_status anydim_context_set_stream(anydim_context *context, void *stream);

/// Lends the context scratch memory on its device, of any alignment and content. Calls then allocate none, and one that
/// needs more than `bytes` is ANYDIM_OUT_OF_MEMORY. NULL goes back to the context's own, which grows as calls need.
ANYDIM_API anydim_status anydim_context_set_workspace(anydim_context *context, void *workspace, size_t bytes);

/// Gives `bytes` of memory on the context's device, of any alignment and content, or NULL if it has none. It runs on
/// the calling thread, and may not use the context.
typedef void *anydim_workspace_allocator(void *user_data, size_t bytes);

/// Makes each call, or list of calls, that needs a workspace ask `allocator` for it, once its arguments have passed
/// their checks. That saves a query before each call. The memory stays the caller's, who may reuse it after the call
/// returns (on a GPU, in stream order). A lent workspace takes precedence. NULL goes back to the context's own.
ANYDIM_API anydim_status anydim_context_set_workspace_allocator(anydim_context *context,
                                                                anydim_workspace_allocator *allocator, void *user_data);

/// `kernel` is the name that a profiler shows, and may differ between releases. The observer runs on the calling
/// thread, and may not use the context.
typedef void anydim_launch_observer(void *user_data, const char *kernel, int64_t blocks);

/// Makes the context call `observer` for each GPU kernel that it launches. A CPU never calls it. NULL removes it.
ANYDIM_API anydim_status anydim_context_set_launch_observer(anydim_context *context, anydim_launch_observer *observer,
                                                            void *user_data);

/// How a call would run. Each operation's ..._query checks its arguments as the call does, reads no element and fills
/// this. The tensors' `data` may be NULL in a query.
typedef struct anydim_call_info {
  size_t struct_size;
  char kernel[64];        ///< Such as "attention_prefill_avx2", or "none" when there is nothing to do.
  int64_t launches;       ///< GPU launches, or on a CPU the passes that the threads make together.
  size_t workspace_bytes; ///< What anydim_context_set_workspace must be given, at the present thread count.

  // These describe the GPU launch that does most of the call's work. On a CPU they are 0.
  int64_t registers;     ///< Registers per thread.
  int64_t block_threads; ///< Threads per block.
  int64_t shared_bytes;  ///< Shared memory per block.
  double occupancy;      ///< The share of a multiprocessor's threads that such blocks can fill, from 0 to 1.
} anydim_call_info;

#define ANYDIM_CALL_INFO_INIT ANYDIM_INIT_(anydim_call_info, )

/// Allocates on the context's device, aligned to 64 bytes or more. 0 bytes gives NULL.
ANYDIM_API anydim_status anydim_allocate(anydim_context *context, size_t bytes, void **data);

/// Frees what anydim_allocate gave, once the work that uses it is done. Accepts NULL.
ANYDIM_API void anydim_free(anydim_context *context, void *data);

/// Copies between the host and the device, or within either, in order with the context's other work. A copy to or from
/// the host is done when this returns. The two ranges may not overlap.
ANYDIM_API anydim_status anydim_copy(anydim_context *context, void *to, const void *from, size_t bytes);

/// Waits for all that the context has queued. On a CPU, calls are done when they return.
ANYDIM_API anydim_status anydim_synchronize(anydim_context *context);

/// A point in a context's work, for timing by the device's clock. Destroy it before its context.
typedef struct anydim_event anydim_event;

ANYDIM_API anydim_status anydim_event_create(anydim_context *context, anydim_event **event);

/// Accepts NULL.
ANYDIM_API void anydim_event_destroy(anydim_event *event);

/// Marks the moment at which the work queued so far is done.
ANYDIM_API anydim_status anydim_event_record(anydim_event *event);

/// Waits for both events, which must have been recorded on one context, and gives the time from `start` to `end`.
ANYDIM_API anydim_status anydim_event_elapsed(const anydim_event *start, const anydim_event *end, int64_t *elapsed_ns);

#endif
