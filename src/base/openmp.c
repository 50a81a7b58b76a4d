// Opens OpenMP's parallel regions, keeps their threads off the caller's core, and runs serially for a while when
// oversubscription makes regions slower than that.
#include "base/openmp.h"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/host.h"
#include "base/sizes.h"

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

bool ad_has_openmp(void) { return !threads_were_lost; }

// OpenMP's barriers spin. When two threads share a core, each barrier lasts until the scheduler's next tick, 1 to 10 ms
// later, and nothing inside the region can shorten that. So a thread compares each region's duration with the time that
// its work would have taken alone. Once the losses outweigh the gains, it opens no region for a while.
enum {
  SHORTEST_STALL_NS = 500000, // Waking a thread that sleeps takes a tenth of this.
  LONGEST_STALL_NS = 4000000, // No stall counts for more, so that one pause of the whole machine decides nothing.
  TOLERATED_LOSS_NS = 3 * LONGEST_STALL_NS,
  PAUSE_NS = 100000000, // Trying again then costs two ticks of 4 ms, or 8%.
};

// The time that parallel regions have recently lost. It is per calling thread, since each has its own OpenMP team.
static _Thread_local struct {
  int64_t loss_ns; // Negative for a gain.
  int64_t paused_until_ns;
} account;

// Gains offset earlier losses, but do not pile up: a long healthy run must not hide stalls that begin after it.
static void add_to_account(int64_t loss_ns, int64_t now_ns) {
  if (loss_ns < 0) account.loss_ns = min_i64(account.loss_ns, max_i64(account.loss_ns, 0) + loss_ns);
  if (loss_ns < SHORTEST_STALL_NS) return;
  account.loss_ns = min_i64(account.loss_ns + min_i64(loss_ns, LONGEST_STALL_NS), TOLERATED_LOSS_NS);
  if (account.loss_ns == TOLERATED_LOSS_NS) account.paused_until_ns = now_ns + PAUSE_NS;
}

bool ad_openmp_is_stalling(void) {
  if (account.paused_until_ns && ad_clock_ns() >= account.paused_until_ns) account.paused_until_ns = 0;
  return account.paused_until_ns != 0;
}

#ifdef __linux__
static int current_core(void) { return sched_getcpu(); }

// Linux may wake a thread on its waker's core while another core is idle, above all in a virtual machine, and leave it
// there for seconds. Taking that core out of the thread's mask moves it at once, and the mask is then put back.
static void leave_core(int core, int team) {
  cpu_set_t allowed;
  if (core < 0 || core != current_core()) return;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < team) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static int current_core(void) { return -1; }
static void leave_core(int core, int team) { (void)core, (void)team; }
#endif

void ad_openmp_run(int threads, ad_team_work *work, void *data) {
  const int callers_core = current_core();
  const int64_t start_ns = ad_clock_ns();
  int64_t work_ns = 0;
#pragma omp parallel num_threads(threads) reduction(+ : work_ns)
  {
    const int thread = omp_get_thread_num(), team = omp_get_num_threads();
    if (thread > 0) leave_core(callers_core, team);
    work_ns -= ad_clock_ns();
    work(data, thread, team);
    work_ns += ad_clock_ns();
  }
  const int64_t end_ns = ad_clock_ns();
  add_to_account(end_ns - start_ns - work_ns, end_ns);
}
#else
bool ad_has_openmp(void) { return false; }
bool ad_openmp_is_stalling(void) { return false; }

void ad_openmp_run(int threads, ad_team_work *work, void *data) {
  (void)threads;
  work(data, 0, 1);
}
#endif
