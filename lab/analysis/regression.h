// Compares one run with another. Between runs of the same build, medians can differ by 50% and minima by 27%, so a
// slower minimum is only a suspect until fresh processes have measured the case twice more.
#ifndef LAB_ANALYSIS_REGRESSION_H
#define LAB_ANALYSIS_REGRESSION_H

#include "results/run.h"

enum { REMEASUREMENTS = 2, REMEASUREMENT_GAP_SECONDS = 6 };

typedef enum change {
  CHANGE_SLOWER,
  CHANGE_LOST, // was ok, and is now missing or not ok
  CHANGE_SUSPECT,
  CHANGE_DISTURBED, // nothing can be said: the old record was disturbed, or all the new ones were and look different
  CHANGE_FASTER,
  CHANGE_SAME,
  CHANGE_NEW, // is ok, and was missing or not ok
  CHANGE_COUNT,
} change;

extern const char *const CHANGE_NAMES[CHANGE_COUNT];

typedef struct comparison {
  const json_t *before, *after; // one of them may be NULL
  double best_ms;               // the least time of `after` and of what was measured again
  // Of the ceiling that limited `before`: its best value in the new measurements, over its value then. NaN if unknown.
  double ceiling_share;
  int remeasured; // how many times, not counting disturbed ones
} comparison;

// One for each implementation and case that is ok in either run, in an array to be freed that points into the runs.
comparison *comparisons_create(const stored_run *old_run, const stored_run *new_run, size_t *count);

// Takes in a record of the case, measured again. One that is not ok becomes `after`, and must outlive the pair.
void comparison_add(comparison *pair, const json_t *record);

// The best new minimum over the old one. Once the case has been measured again, any fall in the ceiling is taken out.
double comparison_ratio(const comparison *pair);

// `threshold` is a fraction.
change comparison_judge(const comparison *pair, double threshold);

// Whether it is over the threshold, and has yet to be measured again in full.
bool comparison_is_open(const comparison *pair, double threshold);

// Whether `here` is the machine and the build that `environment` describes. If not, the error says what differs.
bool is_same_setup(const json_t *environment, const json_t *here);

#endif
