// The one way in which the library uses threads.
#ifndef AD_BASE_PARALLEL_H
#define AD_BASE_PARALLEL_H

#include "anydim/context.h"
#include "base/sizes.h"

/// A context's threads: OpenMP's, unless the caller has lent its own.
typedef struct {
  int threads;
  anydim_parallel_for *parallel_for;
  void *user_data;
} ad_pool;

/// How many threads would share `tasks`: the bound on `thread` below, and so the number of scratch areas to set aside.
int ad_pool_threads(const ad_pool *pool, int64_t tasks);

typedef void ad_task(void *data, int64_t task, int thread);

/// Runs tasks 0..tasks-1, handing them out in that order as threads fall free. A single task runs on the calling
/// thread at no cost. A task may wait for an earlier one, which has a thread by then, but never for a later one.
void ad_parallel_for(const ad_pool *pool, int64_t tasks, ad_task *run, void *data);

/// The tasks that one thread starts with.
typedef struct {
  _Alignas(AD_CACHE_LINE_BYTES) _Atomic int64_t next;
  int64_t end;
} ad_task_range;

/// The same by work stealing, for tasks that never wait: each thread runs a range of consecutive tasks, and then takes
/// from the others'. `ranges` has room for ad_pool_threads, with any content.
void ad_parallel_ranges(const ad_pool *pool, ad_task_range *ranges, int64_t tasks, ad_task *run, void *data);

/// Waits until an earlier task has raised `progress` to `goal` or more.
void ad_wait_for(const _Atomic int64_t *progress, int64_t goal);

#endif
