// A case whose inputs lie in shared memory, and what its outputs should be.
#ifndef LAB_MEASURE_CASE_DATA_H
#define LAB_MEASURE_CASE_DATA_H

#include "measure/testbed.h"
#include "workloads/expectation.h"

// A case of a sweep is measured in several visits, far apart in time, which share its budget.
typedef struct visit {
  int64_t index, count;
  const json_t *earlier; // the records so far, in the order of the implementations; NULL on the first visit
} visit;

typedef struct answer_key {
  expectation *expected;     // NULL if nothing is checked
  expectation *after_change; // NULL while the inputs are as they were made
} answer_key;

typedef struct case_data {
  const experiment *origin;
  device_profile *where;
  time_budget budget;
  visit now;
  problem *task;
  size_t input_offset;
  problem simplified;   // for a variant that ignores some axes; zeroed if none takes part
  answer_key keys[2];   // of `task`, and of `simplified`
  double *original_row; // the row that case_data_change_inputs overwrites
  int64_t change_count;
  double spare_bytes; // of memory, left after all the entrants' needs
} case_data;

// `now` starts as the first of one visit.
void case_data_open(case_data *self, testbed *lab, const experiment *origin, json_t *values);
void case_data_close(case_data *self);

// "TITLE seq=512 causal=yes", with the axes that are off their defaults. To be freed.
char *case_title(const char *title, const workload *work, const json_t *values);

// Says that a variant will take part, before the inputs are made. `row` is NULL for one that runs in Python.
void case_data_admit(case_data *self, const variant *row);

// What that variant's outputs should be for the inputs as they are now; NULL if nothing is checked.
const expectation *case_data_expectation(const case_data *self, const variant *row);

// Makes the inputs, at `offset`, and asks the oracle: about `every_element`, or about a sample. The shared memory must
// not be resized afterwards.
void case_data_fill(case_data *self, testbed *lab, size_t offset, bool every_element);

// Gives the last row of one input new values, so that a cached result is wrong; or restores it.
void case_data_change_inputs(case_data *self);
void case_data_restore_inputs(case_data *self);

#endif
