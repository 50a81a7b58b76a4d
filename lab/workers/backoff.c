// After a thread has waited long for a core, a turn counts as disturbed if fewer threads work in it than did then.
#include "workers/backoff.h"

#include <math.h>

// Most of a scheduler tick of 4 ms, which is what a thread waits for a core that another process has.
static const double LONG_WAIT_SECONDS = 0.003;

// anydim's pause of 0.1 s, and half as much again for other pools.
static const double BACKOFF_SECONDS = 0.15;

// A thread that has no work still spins for a moment before it sleeps, so one counts only if it had this share of the
// busiest's time.
static const double LEAST_SHARE = 0.25;

double backoff_observe(backoff_watch *self, thread_interval interval, int cores) {
  double busiest = 0;
  bool has_long_wait = false;
  for (const thread_times *each = interval.threads; each < interval.threads + interval.count; each++) {
    busiest = fmax(busiest, each->ran);
    has_long_wait |= each->waited >= LONG_WAIT_SECONDS;
  }
  int width = 1; // the main thread always counts
  for (size_t i = 1; i < interval.count && width < cores; i++) {
    const thread_times own = interval.threads[i];
    width += own.is_running || own.ran > LEAST_SHARE * busiest || own.waited >= LONG_WAIT_SECONDS;
  }

  const bool has_backed_off = interval.start < self->until && width < self->full_width;
  if (has_backed_off) return fmin(interval.end, self->until) - interval.start;
  if (has_long_wait) *self = (backoff_watch){interval.end + BACKOFF_SECONDS, width};
  return 0;
}
