// Sharing tasks among OpenMP's threads or the caller's.
#include "base/parallel.h"

#include <sched.h>
#include <stdatomic.h>

#include "base/sizes.h"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
static bool may_have_had_threads(void) { return !__libc_single_threaded; }
#else
static bool may_have_had_threads(void) { return true; }
#endif

// A forked child inherits OpenMP's record of its threads, but not the threads, and would wait for them for ever. They
// may have been started by another library, so this watches from the moment of loading.
static atomic_bool forking_with_threads, threads_were_lost;

static void before_fork(void) { forking_with_threads = may_have_had_threads(); }

static void in_child(void) {
  if (forking_with_threads) threads_were_lost = true;
}

__attribute__((constructor)) static void watch_for_forks(void) { pthread_atfork(before_fork, NULL, in_child); }

static bool has_openmp(void) { return !threads_were_lost; }
#else
static bool has_openmp(void) { return false; }
#endif

int ad_pool_threads(const ad_pool *pool, int64_t tasks) {
  return pool->parallel_for || has_openmp() ? (int)clamp_i64(tasks, 1, pool->threads) : 1;
}

typedef struct {
  ad_task *run;
  void *data;
  int64_t tasks;
  _Alignas(AD_CACHE_LINE_BYTES) _Atomic int64_t next;
} queue;

// Runs tasks from the queue, which holds those from `first` on.
static void drain(queue *work, int64_t first, int thread) {
  for (;;) {
    const int64_t task = first + atomic_fetch_add_explicit(&work->next, 1, memory_order_relaxed);
    if (task >= work->tasks) return;
    work->run(work->data, task, thread);
  }
}

// The caller's pool may run its indices in any order, so only the queue can keep the tasks in theirs.
static void drain_all(void *work, int thread) { drain(work, 0, thread); }

void ad_parallel_for(const ad_pool *pool, int64_t tasks, ad_task *run, void *data) {
  const int threads = ad_pool_threads(pool, tasks);
  if (threads == 1) {
    for (int64_t task = 0; task < tasks; task++) run(data, task, 0);
    return;
  }
  queue work = {.run = run, .data = data, .tasks = tasks};
  if (pool->parallel_for) {
    pool->parallel_for(pool->user_data, threads, drain_all, &work);
    return;
  }
#ifdef _OPENMP
  // Always the whole team: libgomp ends the threads that a smaller team leaves out, and starts them again later.
#pragma omp parallel num_threads(pool->threads)
  {
    // Thread i starts with task i, so that from one call to the next it finds that task's data in its own cache.
    const int team = (int)min_i64(threads, omp_get_num_threads()), thread = omp_get_thread_num();
    if (thread < team) {
      run(data, thread, thread);
      drain(&work, team, thread);
    }
  }
#endif
}

// Yielding, because with more threads than cores the task that is waited for may need this one's.
void ad_wait_for(const _Atomic int64_t *progress, int64_t goal) {
  while (atomic_load_explicit(progress, memory_order_acquire) < goal) sched_yield();
}
