// Measures the implementations of one case against each other. In this folder:
//
//   testbed         what a whole run shares: settings, shared memory, workers and device profiles
//   lineup          an experiment's implementations, with their names parsed
//   case_data       one case's inputs, and the answers that are expected
//   entrant         one implementation on one case, and its samples
//   contest         the entrants of a case, taking turns in rounds
#ifndef LAB_MEASURE_CONTEST_H
#define LAB_MEASURE_CONTEST_H

#include "measure/entrant.h"
#include "measure/lineup.h"

// A new array with a record for each implementation. After Ctrl-C they are incomplete, and must be dropped.
json_t *contest_run(testbed *lab, const lineup *field, json_t *values);

// The same for one of several visits to the case. The records include the samples of the earlier ones.
json_t *contest_visit(testbed *lab, const lineup *field, json_t *values, visit now);
int64_t contest_visit_count(testbed *lab, const experiment *origin);

// The same records, with estimates in place of a status and measurements.
json_t *contest_estimate(testbed *lab, const lineup *field, json_t *values);

// A guess at the time that one record of the case will take.
double contest_record_seconds(const testbed *lab, const device_profile *where, const problem *task, time_budget budget);

// Gives the entrant its worker. If the implementation is not installed, stops it as skipped.
void contest_assign_worker(entrant *self);

#endif
