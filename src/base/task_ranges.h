// Work stealing. Each worker owns a range of consecutive tasks, and takes from the others' once its own is empty. So a
// worker nearly always knows its next task, and finds the same data in its cache from one call to the next.
#ifndef AD_BASE_TASK_RANGES_H
#define AD_BASE_TASK_RANGES_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/sizes.h"

typedef struct {
  _Alignas(AD_CACHE_LINE_BYTES) _Atomic int64_t next;
  int64_t end;
} ad_task_range;

/// Cuts tasks 0..tasks-1 into a range for each worker, as evenly as can be.
static inline void deal_tasks(ad_task_range *ranges, int workers, int64_t tasks) {
  for (int64_t worker = 0, first = 0; worker < workers; worker++) {
    atomic_init(&ranges[worker].next, first);
    ranges[worker].end = first += tasks / workers + (worker < tasks % workers);
  }
}

/// Takes the range's first task that no worker has taken. Returns false if there is none.
static inline bool take_from_range(ad_task_range *range, int64_t *task) {
  // Looking first leaves an empty range's cache line shared, while every worker passes by at the end.
  return atomic_load_explicit(&range->next, memory_order_relaxed) < range->end &&
         (*task = atomic_fetch_add_explicit(&range->next, 1, memory_order_relaxed)) < range->end;
}

#endif
