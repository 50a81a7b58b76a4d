// Rounds: the implementations of a case take short turns in rotating order, so that drift affects all alike. Each round
// begins by measuring the ceilings, and is repeated if one of its turns was disturbed.
#ifndef LAB_MEASURE_ROUNDS_H
#define LAB_MEASURE_ROUNDS_H

#include "measure/entrant.h"

enum {
  MOST_ROUNDS = 20,
  ENOUGH_ROUNDS = 6, // the fewest that give a median a 95% interval
  LEAST_ROUNDS = 3,  // for calls so long that six rounds would take several times the budget
  MOST_SAMPLES_IN_A_TURN = 50,
};

// The shortest sample: a thousand times what reading the clock costs.
#define SAMPLE_SECONDS 50e-6

// The rounds of one record, over all the visits to its case.
int64_t rounds_planned(time_budget budget);

// Prepares and measures entrants that are in memory at the same time, for one visit, and releases them.
void rounds_run(testbed *lab, case_data *on, entrant *entrants, size_t count);

// Whether one of them is still ok, and the run has not been interrupted.
bool any_running(const entrant *entrants, size_t count);

#endif
