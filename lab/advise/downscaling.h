// Scales an operator down until measuring it fits its share of the budget. Its time is then scaled up by the work.
#ifndef LAB_ADVISE_REDUCTION_H
#define LAB_ADVISE_REDUCTION_H

#include "advise/operators.h"

// A zeroed one changes nothing. An operator and all the sizes that are tried in its place get the same.
typedef struct reduction {
  int token_halvings, head_halvings, seq_halvings;
  int64_t cuts[3]; // taken off a product's m, n and k: multiples of 1024, so that each stays as odd as it was
} reduction;

typedef struct allowance {
  double seconds_per_flop, seconds_per_byte; // of measuring a case, with all its calls
  double seconds, flops, bytes;              // the most that it may have
} allowance;

// `varied` has a bit for each of m, n and k that the advice is about, which are cut last.
reduction reduction_choose(const operation *op, unsigned varied, allowance limits);

// The case to measure, as a new object.
json_t *reduction_apply(const reduction *self, const operation *op);

// The bits of those of m, n and k in which two operators differ.
unsigned varied_axes(const operation *a, const operation *b);

typedef struct case_cost {
  double flops, bytes;
} case_cost;

case_cost cost_of(const workload *work, json_t *values);

#endif
