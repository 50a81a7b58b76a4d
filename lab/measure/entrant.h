// One implementation on one case: the steps of measuring it, and the record that they add up to.
#ifndef LAB_MEASURE_ENTRANT_H
#define LAB_MEASURE_ENTRANT_H

#include "measure/bench.h"
#include "workloads/expectation.h"

// A case whose inputs lie in shared memory.
typedef struct trial {
  const experiment *origin;
  site *where;
  time_budget budget;
  problem *task;
  size_t input_offset;
  expectation *expected;
  double spare_bytes; // of memory, once its entrants have theirs
} trial;

void trial_open(trial *self, bench *lab, const experiment *origin, json_t *values);
void trial_close(trial *self);

// "TITLE seq=512 causal=yes", with the axes that are off their defaults. To be freed.
char *case_title(const char *title, const workload *work, const json_t *values);

// Makes the inputs, at `offset`, and asks the oracle. The shared memory must not be resized afterwards.
void trial_fill(trial *self, bench *lab, size_t offset);

typedef struct entrant {
  bench *lab;
  const trial *on;
  const implementation *impl;
  worker *process;
  int slot;
  size_t output_offset;

  outcome status; // once it is not ok, the steps below do nothing
  char *reason;
  json_t *prepared; // the worker's reply
  double error, error_bound;
  double call_seconds; // the latest estimate
  double sample_seconds;
  int64_t calls_per_sample; // the most so far
  json_t *times_ms, *host_ms, *rounds;
  double joules, metered_calls;
  clock_readings clocks;
  double timed_seconds, checking_seconds;
  bool is_interleaved;
} entrant;

void entrant_open(entrant *self, bench *lab, const trial *on, const implementation *impl);

// Has its worker let go of the tensors. Both may be called more than once.
void entrant_release(entrant *self);
void entrant_close(entrant *self);

// Ends it with that status, and the current error message as the reason.
void entrant_stop(entrant *self, outcome status);

// The memory that it needs beyond the shared inputs, as far as can be told beforehand.
typedef struct memory_need {
  double host_bytes, gpu_bytes;
} memory_need;

memory_need entrant_memory(const entrant *self);

// Has the worker build the call and make it once, checks the answer, and warms up. `slot` and `output_offset` are set.
// Calls are then batched into samples of at least `sample_seconds`.
void entrant_prepare(entrant *self, time_budget budget, double sample_seconds);

// Takes that many samples, and leaves the worker running. If `checked`, the outputs are poisoned first and checked
// afterwards.
void entrant_take_turn(entrant *self, int64_t samples, bool checked);

// On a GPU that meters its energy, runs calls back to back for long enough to read it.
void entrant_meter_energy(entrant *self);

// A new record of phase "sweep", with whatever has been measured.
json_t *entrant_record(const entrant *self);

#endif
