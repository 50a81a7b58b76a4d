// A mapping from axes to their items, as "axes" and each of "shapes" is. A key may tie several axes, which then take
// the same value in every case: "m=n=k".
#ifndef LAB_SPEC_AXES_H
#define LAB_SPEC_AXES_H

#include "spec/origins.h"
#include "workloads/workload.h"

enum { MAX_TIED_AXES = 8 };

typedef struct axis_key {
  const axis *axes[MAX_TIED_AXES];
  size_t count;
} axis_key;

// False, with an error, unless the workload has every axis that the key names.
bool axis_key_parse(const workload *work, const char *text, axis_key *key);

// Checks a mapping as it was written, and gives a new one in standard form; or NULL.
json_t *axes_read(const origins *from, const json_t *mapping, const char *what, const workload *work);

// Takes out of `axes` every axis that `others` names.
void axes_remove(json_t *axes, const json_t *others, const workload *work);

// A new mapping of all that `upper` has, and what else `lower` has.
json_t *axes_overlay(const json_t *lower, const json_t *upper, const workload *work);

#endif
