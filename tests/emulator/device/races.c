// Shows ThreadSanitizer a block as a card runs it: threads that nothing orders but barriers.
//
// The emulator and the kernels are compiled without instrumentation. A thread takes on an identity of its own only to
// report its accesses to global or shared memory, so its registers and the emulator's own state cost nothing.
#include "device/block.h"

#if EMU_DETECTS_RACES
#include <sanitizer/tsan_interface.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): what instrumented code calls.
void __tsan_read_range_pc(void *data, size_t bytes, void *caller);
void __tsan_write_range_pc(void *data, size_t bytes, void *caller);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void become(void *identity) { __tsan_switch_to_fiber(identity, __tsan_switch_to_fiber_no_sync); }

// Changing identity costs more than reporting an access, and the order of accesses between two barriers cannot matter.
// So each thread logs its own, until it next synchronises or the log is full. Only one block runs at a time.
typedef struct {
  char *host;
  void *caller;
  int bytes;
  bool writes;
} logged_access;

enum { LOG_LENGTH = 64 };

static struct {
  int count;
  logged_access entries[LOG_LENGTH];
} logs[EMU_MAX_THREADS];

// Takes on a thread's identity, and reports what it has logged.
static void become_thread(const emu_thread *thread) {
  become(thread->race_identity);
  for (int i = 0; i < logs[thread->index].count; i++) {
    const logged_access *entry = &logs[thread->index].entries[i];
    (entry->writes ? __tsan_write_range_pc : __tsan_read_range_pc)(entry->host, (size_t)entry->bytes, entry->caller);
  }
  logs[thread->index].count = 0;
}

void emu_report_access(char *host, int bytes, bool writes, void *caller) {
  int *count = &logs[emu_running->index].count;
  logs[emu_running->index].entries[(*count)++] = (logged_access){host, caller, bytes, writes};
  if (*count < LOG_LENGTH) return;
  void *host_identity = __tsan_get_current_fiber();
  become_thread(emu_running);
  become(host_identity);
}

// The host takes part only in barriers of the whole block, or it would carry an order from one warp to the next.
void emu_report_barrier(emu_thread *threads, int count) {
  void *host_identity = __tsan_get_current_fiber();
  const bool is_whole_block = count == threads->block->launch.threads;
  void *barrier = is_whole_block ? (void *)threads->block : (void *)threads->warp;
  for (int i = 0; i < count; i++)
    if (!threads[i].race_identity) threads[i].race_identity = __tsan_create_fiber(0);
  void (*const phases[])(void *) = {__tsan_release, __tsan_acquire};
  for (int phase = 0; phase < 2; phase++) {
    if (is_whole_block) phases[phase](barrier);
    for (int i = 0; i < count; i++) {
      become_thread(&threads[i]);
      phases[phase](barrier);
    }
    become(host_identity);
  }
}

static void report_as_running_thread(void (*report)(void *), void *barrier) {
  void *host_identity = __tsan_get_current_fiber();
  become_thread(emu_running);
  report(barrier);
  become(host_identity);
}

void emu_report_release(void *barrier) { report_as_running_thread(__tsan_release, barrier); }
void emu_report_acquire(void *barrier) { report_as_running_thread(__tsan_acquire, barrier); }

#else

void emu_report_access(char *host, int bytes, bool writes, void *caller) {
  (void)host, (void)bytes, (void)writes, (void)caller;
}

void emu_report_barrier(emu_thread *threads, int count) { (void)threads, (void)count; }
void emu_report_release(void *barrier) { (void)barrier; }
void emu_report_acquire(void *barrier) { (void)barrier; }

#endif
