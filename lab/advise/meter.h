// Measures a model's operators within a budget, each distinct case once, into the journal of a run.
#ifndef LAB_ADVISE_METER_H
#define LAB_ADVISE_METER_H

#include "advise/downscaling.h"
#include "base/statistics.h"
#include "measure/runner.h"

enum { METER_ROUNDS = 6 }; // of one call each: the fewest that give a speed-up a 95% interval

typedef struct meter meter;

typedef struct meter_options {
  const model *whole; // gets a note for each thing that is left out
  run_settings settings;
  const char *device, *dtype;
  json_t *impls; // the names that the user gave; NULL for torch, if it is found. anydim is added
  double budget_seconds;
} meter_options;

// Checks the implementations and starts the clock. NULL, with an error of usage, on failure.
meter *meter_create(const meter_options *options);
void meter_destroy(meter *self);

runner *meter_runner(const meter *self);

// Finds how fast each implementation is, roughly, for fitting cases to the budget. False, with an error, if the one
// that the advice is for can run nothing.
bool meter_calibrate(meter *self);

// From here on `sink` gets the records. `case_count` is for the progress bar.
void meter_start(meter *self, size_t case_count, record_sink *sink, void *user_data);

// STATUS_DONE until Ctrl-C or a failure of the sink. After those, nothing more is measured.
exit_status meter_status(const meter *self);

double meter_seconds_left(const meter *self);

// The labels of the implementations. The first is the subject, which the advice is for.
const json_t *meter_labels(const meter *self);

// How to scale an operator down, when `cases_left` distinct cases still have to share the time.
downscaling meter_fit(const meter *self, const operation *op, unsigned varied, size_t cases_left);

// An operator, with the downscaling at which it is measured.
typedef struct scaled_operator {
  const operation *op;
  downscaling scaled;
  phase when;
} scaled_operator;

// Measures it with every implementation, or else with the subject alone, unless that has been done.
void meter_measure(meter *self, scaled_operator which, bool every_impl);

// The time of all its calls in a pass, at its true size. NaN unless that implementation was measured, undisturbed, and
// is right.
double meter_ms(const meter *self, scaled_operator which, const char *label);

// How many times as fast another implementation is than the subject.
estimate meter_speedup(const meter *self, scaled_operator which, const char *label);

// How many measurements and tests have come to nothing because the machine kept disturbing them.
size_t meter_disturbed_count(const meter *self);

// The time that measuring the operator took, and an estimate of the time that meter_retime will take.
double meter_cost_seconds(const meter *self, scaled_operator which);
double meter_retime_seconds(const meter *self, scaled_operator which);

// Times the subject on two measured sizes back to back, and gives the first's time in a pass over the second's; or NaN.
// `*confirmed` is whether the first is a cliff by the lab's rule.
double meter_retime(meter *self, scaled_operator from, scaled_operator to, bool *confirmed);

#endif
