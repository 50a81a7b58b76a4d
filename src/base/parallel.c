// Sharing tasks among OpenMP's threads or the caller's.
#include "base/parallel.h"

#include <sched.h>
#include <stdatomic.h>

#include "base/openmp.h"
#include "base/team.h"

int ad_pool_threads(const ad_pool *pool, int64_t tasks) {
  return pool->parallel_for || ad_has_openmp() ? (int)clamp_i64(tasks, 1, pool->threads) : 1;
}

// Spins for some tens of microseconds, and from then on yields: with more threads than cores, the thread that is
// waited for may need this one's.
static void wait_a_moment(int *rounds) {
  enum { SPINS = 1000 };
  if (*rounds == SPINS) {
    sched_yield();
    return;
  }
  ++*rounds;
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

void ad_wait_for(const _Atomic int64_t *progress, int64_t goal) {
  for (int rounds = 0; atomic_load_explicit(progress, memory_order_acquire) < goal;) wait_a_moment(&rounds);
}

typedef struct ad_task_queue {
  ad_task *run;
  void *data;
  int64_t first, end;
  int threads;
  _Alignas(AD_CACHE_LINE_BYTES) _Atomic int64_t taken;
} task_queue;

// Takes and runs tasks until the queue is empty. Its first `reserved` tasks are not handed out: with OpenMP, thread i
// always starts with task i, so that from one call to the next it finds that task's data in its own cache.
static void drain(task_queue *queue, int reserved, int thread) {
  for (int64_t task = queue->first + reserved; task < queue->end;) {
    task = queue->first + reserved + atomic_fetch_add_explicit(&queue->taken, 1, memory_order_relaxed);
    if (task < queue->end) queue->run(queue->data, task, thread);
  }
}

// A lent pool may run its indices in any order, so no task is reserved: only the queue can keep tasks in order.
static void work_in_lent_pool(void *queue, int thread) { drain(queue, 0, thread); }

static void work_in_region(void *data, int thread, int team) {
  task_queue *queue = data;
  const int threads = (int)min_i64(queue->threads, team);
  if (thread >= threads) return;
  queue->run(queue->data, queue->first + thread, thread);
  drain(queue, threads, thread);
}

// A persistent team, for ad_run_series. Each worker spins on its own mailbox, or seat. The leader offers a loop to
// every seat, runs its own first task, and then steals the first task of each worker that has not accepted yet. So it
// only ever waits for a thread that has started a task, and never for one that is descheduled while idle.

enum {
  IDLE,
  OFFERED,       // With the seat's own first task.
  OFFERED_LATER, // The leader has taken that task, but the queue may have more.
  WORKING,
  DISMISSED,
};

static _Thread_local struct {
  ad_seat *seats; // While this thread leads a team.
  bool used_threads;
} leader;

static bool change_state(ad_seat *seat, int from, int to) {
  return atomic_load(&seat->state) == from && atomic_compare_exchange_strong(&seat->state, &from, to);
}

static void serve(ad_seat *seat, int thread) {
  for (int rounds = 0, state; (state = atomic_load(&seat->state)) != DISMISSED; wait_a_moment(&rounds)) {
    if (state == IDLE || !change_state(seat, state, WORKING)) continue;
    task_queue *queue = seat->queue;
    if (state == OFFERED) queue->run(queue->data, queue->first + thread, thread);
    drain(queue, queue->threads, thread);
    atomic_store_explicit(&seat->state, IDLE, memory_order_release);
    rounds = 0;
  }
}

static void lead(ad_seat *seats, task_queue *queue) {
  for (int i = 1; i < queue->threads; i++) {
    seats[i].queue = queue;
    atomic_store_explicit(&seats[i].state, OFFERED, memory_order_release);
  }
  queue->run(queue->data, queue->first, 0);
  for (int i = 1; i < queue->threads; i++)
    if (change_state(&seats[i], OFFERED, OFFERED_LATER)) queue->run(queue->data, queue->first + i, 0);
  drain(queue, queue->threads, 0);
  for (int i = 1, rounds = 0; i < queue->threads; i++)
    while (atomic_load(&seats[i].state) != IDLE && !change_state(&seats[i], OFFERED_LATER, IDLE))
      wait_a_moment(&rounds);
}

typedef struct {
  bool (*run_next)(void *data);
  void *data;
  ad_seat *seats;
} series;

static void work_in_team(void *data, int thread, int team) {
  const series *calls = data;
  if (thread > 0) {
    serve(&calls->seats[thread], thread);
    return;
  }
  leader.seats = calls->seats;
  while (calls->run_next(calls->data)) continue;
  leader.seats = NULL;
  for (int i = 1; i < team; i++) atomic_store(&calls->seats[i].state, DISMISSED);
}

void ad_run_series(const ad_pool *pool, ad_seat *seats, bool (*run_next)(void *data), void *data) {
  do {
    leader.used_threads = false;
    if (!run_next(data)) return;
  } while (!leader.used_threads || ad_openmp_is_stalling());
  for (int i = 0; i < pool->threads; i++) atomic_init(&seats[i].state, IDLE);
  ad_openmp_run(pool->threads, work_in_team, &(series){run_next, data, seats});
}

static bool runs_alone(const ad_pool *pool, int64_t tasks) {
  return ad_pool_threads(pool, tasks) == 1 || (!pool->parallel_for && ad_openmp_is_stalling());
}

// Runs the first tasks on the calling thread, for as long as no other can help. Returns how many.
static int64_t start_alone(const ad_pool *pool, int64_t tasks, ad_task *run, void *data) {
  int64_t done = 0;
  for (; done < tasks && runs_alone(pool, tasks - done); done++) run(data, done, 0);
  return done;
}

void ad_parallel_for(const ad_pool *pool, int64_t tasks, ad_task *run, void *data) {
  const int64_t first = start_alone(pool, tasks, run, data);
  if (first >= tasks) return;
  task_queue queue = {run, data, first, tasks, .threads = ad_pool_threads(pool, tasks - first)};
  if (pool->parallel_for) {
    pool->parallel_for(pool->user_data, queue.threads, work_in_lent_pool, &queue);
  } else if (leader.seats) {
    lead(leader.seats, &queue);
  } else {
    // Always the whole team: libgomp ends the threads that a smaller team leaves out, and starts them again later.
    ad_openmp_run(pool->threads, work_in_region, &queue);
    leader.used_threads = true;
  }
}

typedef struct {
  ad_task *run;
  void *data;
  ad_task_range *ranges;
  int count;
} ranged_tasks;

static bool take_task(ad_task_range *range, int64_t *task) {
  // Looking first leaves an empty range's cache line shared, while every thread passes by at the end.
  return atomic_load_explicit(&range->next, memory_order_relaxed) < range->end &&
         (*task = atomic_fetch_add_explicit(&range->next, 1, memory_order_relaxed)) < range->end;
}

static void drain_ranges(void *data, int64_t own, int thread) {
  const ranged_tasks *all = data;
  for (int64_t i = own, task; i < own + all->count; i++)
    while (take_task(&all->ranges[i < all->count ? i : i - all->count], &task)) all->run(all->data, task, thread);
}

void ad_parallel_ranges(const ad_pool *pool, ad_task_range *ranges, int64_t tasks, ad_task *run, void *data) {
  int64_t first = start_alone(pool, tasks, run, data);
  if (first >= tasks) return;
  const int count = ad_pool_threads(pool, tasks - first);
  for (int i = 0; i < count; i++) {
    atomic_init(&ranges[i].next, first);
    ranges[i].end = first += divide_up(tasks - first, count - i);
  }
  ad_parallel_for(pool, count, drain_ranges, &(ranged_tasks){run, data, ranges, count});
}
