// Scales an operator down until measuring it fits its share of the budget. Its time is then scaled up by the work.
#ifndef LAB_ADVISE_DOWNSCALING_H
#define LAB_ADVISE_DOWNSCALING_H

#include "advise/operators.h"

// How much to shrink an operator by. A zeroed one changes nothing. All the alternative sizes of an operator get the
// same, so that their times stay comparable.
typedef struct downscaling {
  int token_halvings, head_halvings, seq_halvings;
  int64_t cuts[3]; // subtracted from a GEMM's m, n and k: multiples of 1024, which keep each size's alignment
} downscaling;

typedef struct allowance {
  double seconds_per_flop, seconds_per_byte; // of measuring a case, with all its calls
  double seconds, flops, bytes;              // the limits on one case
} allowance;

// `varied` has a bit for each of m, n and k that the advice is about, which are cut last.
downscaling downscaling_choose(const operation *op, unsigned varied, allowance limits);

// The case to measure, as a new object.
json_t *downscaling_apply(const downscaling *self, const operation *op);

// A bit for each of m, n and k in which two operators differ.
unsigned varied_axes(const operation *a, const operation *b);

typedef struct case_cost {
  double flops, bytes;
} case_cost;

case_cost cost_of(const workload *work, json_t *values);

#endif
