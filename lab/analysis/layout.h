// Which axes vary within a set of cases, and which are fixed. Tables and plots name the varying ones in each row or
// panel, and the fixed ones once.
#ifndef LAB_ANALYSIS_LAYOUT_H
#define LAB_ANALYSIS_LAYOUT_H

#include "workloads/workload.h"

// Axes that hold the same number in every case count as one, the first of them.
typedef struct layout {
  json_t *varying; // from each axis that varies to its label: {"head_dim": "head_dim", "m": "m=n=k"}
  json_t *fixed;   // from each that does not to its value, except options that are off, and axes equal to their twin
} layout;

// A record's place, which is its coordinates in a table or plot: a new object with its case, after "run" (unless that
// is NULL) and "device".
json_t *place_of(const json_t *record, const char *run);

// `places` is an array. `work` may be NULL.
layout layout_of(const json_t *places, const workload *work);
void layout_free(layout *axes);

// Whether two axes hold the same number in every place.
bool axes_are_tied(const json_t *places, const char *first, const char *second);

// A new object with the values of a place's varying axes, under their labels.
json_t *layout_select(const layout *axes, const json_t *place);

#endif
