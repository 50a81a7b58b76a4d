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
  char best[128]; // empty while no candidate is near enough
  size_t distance;
  char hint[160];
} suggestion;

// Case, and the difference between '-' and '_', count for nothing. The candidate is copied.
void suggestion_consider(suggestion *nearest, const char *candidate);

// "; did you mean 'NAME'?", or "" when nothing was near.
const char *suggestion_hint(suggestion *nearest);

#endif
