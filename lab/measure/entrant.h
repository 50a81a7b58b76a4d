// One implementation on one case: preparing, timing and checking it, and the record that results.
#ifndef LAB_MEASURE_ENTRANT_H
#define LAB_MEASURE_ENTRANT_H

#include "measure/case_data.h"

typedef struct entrant {
  testbed *lab;
  const case_data *on;
  const implementation *impl;
  worker *process;
  int handle; // which of the worker's prepared cases this is; see workers/protocol.h
  size_t output_offset;

  outcome status; // once it is not ok, the functions below do nothing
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
  struct turn {
    size_t first_time, first_host_time; // in times_ms and host_ms
    double seconds;
    double lost_share; // as worker_ask_timed gives it
  } latest;
} entrant;

void entrant_open(entrant *self, testbed *lab, case_data *on, const implementation *impl);

// Resumes from the record of the earlier visits: takes over its samples, or its failure.
void entrant_continue(entrant *self, const json_t *record);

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

// Has the worker build the call and make it once, checks the answer, and warms up. `handle` and `output_offset` are
// set. Calls are then batched into samples of at least `sample_seconds`.
void entrant_prepare(entrant *self, time_budget budget, double sample_seconds);

// Takes that many samples, and leaves the worker running. If `checked`, the outputs are poisoned first and checked
// afterwards.
void entrant_take_turn(entrant *self, int64_t samples, bool checked);

// Forgets the samples of the latest turn, which is to be taken again.
void entrant_drop_turn(entrant *self);

// On a GPU that meters its energy, runs calls back to back for long enough to read it.
void entrant_meter_energy(entrant *self);

// A new record of phase "sweep", with whatever has been measured.
json_t *entrant_record(const entrant *self);

#endif
