// The measured times of a pass of the unchanged model, with which its alternatives are compared.
#ifndef LAB_ADVISE_SEARCH_H
#define LAB_ADVISE_SEARCH_H

#include "advise/survey.h"

typedef struct search {
  const pass *at;
  meter *gauge;
  const char *subject;
  double *ms; // of each operator, at its present size
  double total_ms;
} search;

// The FLOPs of all the operator's calls in a pass.
double operation_flops(const operation *op);

bool search_has_time(const search *self, double seconds);

// Measures those of an alternative's operators that are new. False if the budget has no room for them.
bool search_measure(const search *self, const operation_list *list);

// The "vary" of a phase of advice.json, as a new object.
json_t *search_rank_values(const search *self);

#endif
