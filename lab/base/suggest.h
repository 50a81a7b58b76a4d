// Finds the name that a mistyped one was meant to be.
//
//   suggestion nearest = {.typed = name};
//   for (...) suggestion_consider(&nearest, known[i].name);
//   return error_set("no workload is named '%s'%s", name, suggestion_hint(&nearest));
#ifndef LAB_BASE_SUGGEST_H
#define LAB_BASE_SUGGEST_H

#include <stddef.h>

typedef struct suggestion {
  const char *typed;
  char best[128];  // empty while no candidate is near enough
  size_t rank;     // of `best`: the lower, the likelier
  char names[400]; // every candidate so far, as far as they fit
  char hint[480];
} suggestion;

// Case, leading dashes, and the difference between '-' and '_' count for nothing. The candidate is copied.
void suggestion_consider(suggestion *nearest, const char *candidate);

// "; did you mean 'NAME'?", or "" when nothing was near.
const char *suggestion_hint(suggestion *nearest);

// The same hint, or when nothing was near, all the candidates after `lead_in`: "; it has m, n, k".
const char *suggestion_hint_or_list(suggestion *nearest, const char *lead_in);

#endif
