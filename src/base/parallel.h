// The one way in which the library uses threads.
#ifndef AD_BASE_PARALLEL_H
#define AD_BASE_PARALLEL_H

#include "anydim/context.h"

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

/// Waits until an earlier task has raised `progress` to `goal` or more.
void ad_wait_for(const _Atomic int64_t *progress, int64_t goal);

#endif
