// Catches the signals that ask a run to end.
#include "workers/interrupt.h"

#include "base/memory.h"

#include <signal.h>

static const int SIGNALS[] = {SIGINT, SIGTERM};
static struct sigaction previous[COUNT_OF(SIGNALS)];
static volatile sig_atomic_t was_signalled;

static void note_signal(int number) {
  (void)number;
  was_signalled = 1;
}

void interrupts_catch(void) {
  const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
  for (size_t i = 0; i < COUNT_OF(SIGNALS); i++) sigaction(SIGNALS[i], &action, &previous[i]);
}

void interrupts_restore(void) {
  for (size_t i = 0; i < COUNT_OF(SIGNALS); i++) sigaction(SIGNALS[i], &previous[i], NULL);
}

bool interrupted(void) { return was_signalled; }

static void mask_broken_pipe(int how) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(how, &signals, NULL);
}

void broken_pipe_defer(void) { mask_broken_pipe(SIG_BLOCK); }
void broken_pipe_deliver(void) { mask_broken_pipe(SIG_UNBLOCK); }
