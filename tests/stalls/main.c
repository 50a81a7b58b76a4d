// When OpenMP's barriers cost more than its threads gain, loops run on the calling thread for a while. The clock here
// is the test's own, so nothing depends on how long anything really takes.
#include <omp.h>
#include <sched.h>

#include "base/host.h"
#include "base/parallel.h"
#include "support/testing.h"

enum { MS = 1000000 };

static _Thread_local int64_t clock_ns, stall_ns;

// A stall passes wherever a thread reads the clock outside a parallel region.
int64_t ad_clock_ns(void) { return omp_in_parallel() ? clock_ns : (clock_ns += stall_ns); }

typedef struct {
  int64_t task_ns;
  _Atomic int tasks_run, tasks_in_region;
} loop;

static void run_task(void *data, int64_t task, int thread) {
  (void)task, (void)thread;
  loop *tasks = data;
  clock_ns += tasks->task_ns;
  tasks->tasks_run++;
  tasks->tasks_in_region += omp_in_parallel();
}

// Returns how many of the tasks ran in a parallel region.
static int run_loop(int tasks, int64_t task_ns, int64_t stall) {
  loop work = {.task_ns = task_ns};
  stall_ns = stall;
  ad_parallel_for(&(ad_pool){.threads = 2}, tasks, run_task, &work);
  assert_int_equal(work.tasks_run, tasks);
  return work.tasks_in_region;
}

static int stalls_until_alone(void) {
  int stalls = 0;
  while (stalls < 1000 && run_loop(2, 0, 8 * MS) == 2) stalls++;
  return stalls;
}

static int forget_the_past(void **state) {
  (void)state;
  clock_ns += 1000 * MS;
  run_loop(2, 12 * MS, 0);
  return 0;
}

static void repeated_stalls_pause_the_threads_and_one_more_renews_that(void **state) {
  (void)state;
  assert_in_range(stalls_until_alone(), 3, 6);
  assert_int_equal(run_loop(2, 0, 0), 0);
  clock_ns += 100 * MS;
  assert_int_equal(stalls_until_alone(), 1);
}

static void rare_stalls_and_slow_wakings_do_not(void **state) {
  (void)state;
  for (int i = 0; i < 20; i++) {
    assert_int_equal(run_loop(2, 0, 500 * MS), 2);
    for (int j = 0; j < 5; j++) assert_int_equal(run_loop(2, MS, 0), 2);
  }
  for (int i = 0; i < 500; i++) assert_int_equal(run_loop(2, 0, MS / 10), 2);
}

static void a_long_healthy_run_does_not_hide_later_stalls(void **state) {
  (void)state;
  for (int i = 0; i < 500; i++) run_loop(2, MS, 0);
  assert_in_range(stalls_until_alone(), 3, 6);
}

static void a_long_loop_outlasts_a_pause(void **state) {
  (void)state;
  stalls_until_alone();
  assert_int_equal(run_loop(10, 30 * MS, 0), 6);
}

static void ranges_of_tasks_outlast_a_pause_too(void **state) {
  (void)state;
  stalls_until_alone();
  loop work = {.task_ns = 30 * MS};
  ad_task_range ranges[2];
  stall_ns = 0;
  ad_parallel_ranges(&(ad_pool){.threads = 2}, ranges, 11, run_task, &work);
  assert_int_equal(work.tasks_run, 11);
  assert_int_equal(work.tasks_in_region, 7);
}

static void a_thread_that_leaves_the_callers_core_keeps_its_affinity(void **state) {
  (void)state;
  cpu_set_t allowed, one = {0}, afterwards[2];
  assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  CPU_SET(sched_getcpu(), &one);
#pragma omp parallel num_threads(2)
  {
    sched_setaffinity(0, sizeof one, &one);
#pragma omp barrier
    sched_setaffinity(0, sizeof allowed, &allowed);
  }
  assert_int_equal(run_loop(2, 0, 0), 2);
#pragma omp parallel num_threads(2)
  sched_getaffinity(0, sizeof allowed, &afterwards[omp_get_thread_num()]);
  assert_true(CPU_EQUAL(&afterwards[0], &allowed) && CPU_EQUAL(&afterwards[1], &allowed));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup(repeated_stalls_pause_the_threads_and_one_more_renews_that, forget_the_past),
      cmocka_unit_test_setup(rare_stalls_and_slow_wakings_do_not, forget_the_past),
      cmocka_unit_test_setup(a_long_healthy_run_does_not_hide_later_stalls, forget_the_past),
      cmocka_unit_test_setup(a_long_loop_outlasts_a_pause, forget_the_past),
      cmocka_unit_test_setup(ranges_of_tasks_outlast_a_pause_too, forget_the_past),
      cmocka_unit_test_setup(a_thread_that_leaves_the_callers_core_keeps_its_affinity, forget_the_past),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
