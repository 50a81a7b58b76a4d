// A pass that has been measured as it is, against which its alternatives are held.
#ifndef LAB_ADVISE_SEARCH_H
#define LAB_ADVISE_SEARCH_H

#include "advise/survey.h"

typedef struct search {
  const pass *at;
  meter *gauge;
  const char *subject;
  double *ms; // of each operator as it is
  double total_ms;
} search;

// Of all its calls in a pass.
double operation_flops(const operation *op);

bool search_has_time(const search *self, double seconds);

// Measures those of an alternative's operators that are new. False if the budget has no room for them.
bool search_measure(const search *self, const operation_list *list);

// The "vary" of a phase of advice.json, as a new object.
json_t *search_rank_values(const search *self);

#endif
