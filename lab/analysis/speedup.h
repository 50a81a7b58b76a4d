// How much faster one implementation is than another, on the same case.
#ifndef LAB_ANALYSIS_SPEEDUP_H
#define LAB_ANALYSIS_SPEEDUP_H

#include "analysis/study.h"

// The baseline's time over the record's. For records that took turns it is the median of the ratios of each round,
// which drift cannot move, with a confidence interval. For others it is the ratio of the medians, with none.
// NaN unless both are ok and undisturbed.
estimate speedup_estimate(const json_t *record, const json_t *baseline);

// The same for records of different runs. Its interval spans those of the two medians.
estimate speedup_between_runs(const json_t *record, const json_t *baseline);

// Gives each result its speed-up: over `baseline`, or if that is NULL over the fastest of the others.
void speedups_assign(measured_case *measured, const char *baseline);

// Whether --fail-if-slower applies to this result. With a named baseline it applies to every other implementation, but
// to the workload's built-in baseline (naive, separate, blas) only if there is no other. Without one it applies only to
// the first, since some implementation is always behind the fastest.
bool gate_applies(const study *whole, const section *part, const measured_case *measured, const result *own);

typedef enum gate_verdict { GATE_PASSES, GATE_FAILS, GATE_UNDECIDED, GATE_UNCOMPARED, GATE_VERDICT_COUNT } gate_verdict;

// It fails if it takes over `fraction` longer and its interval shows it to be slower; or, with no interval, if it takes
// twice as long. Any other slowdown is undecided, and so is a case that was disturbed.
gate_verdict gate_judge(const result *own, double fraction);

#endif
