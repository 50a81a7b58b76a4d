// Cliffs, steps and padding. Medians alone show many false ones, so a sweep yields only suspects. The runner times each
// in pairs with the size that it is compared with, and a sign test decides.
//
//   for each suspect:
//     do time 20 more pairs, in alternating order; while (suspect_judge(...) == VERDICT_OPEN);
//     journal suspect_record(...)
#ifndef LAB_ANALYSIS_SUSPECTS_H
#define LAB_ANALYSIS_SUSPECTS_H

#include <jansson.h>
#include <stdbool.h>

enum { PAIRS_AT_A_TIME = 20, MOST_PAIRS = 100 };

typedef enum suspect_kind {
  SUSPECT_CLIFF,   // takes over 10% longer than the fastest larger size
  SUSPECT_STEP,    // has a rate over 15% below that of the size before it
  SUSPECT_PADDING, // any padded case, against the same unpadded: confirmed if it differs by 10% either way
} suspect_kind;

typedef struct suspect {
  suspect_kind kind;
  const char *axis;
  const json_t *record, *against; // the sweep records of the slow size and of the other, with the same "impl"
  double work_ratio;              // turns the ratio of their times into the loss: 1 for a cliff
  double apparent_loss;           // by the sweep's medians
} suspect;

typedef enum verdict { VERDICT_OPEN, VERDICT_CONFIRMED, VERDICT_CLEARED, VERDICT_UNDECIDED } verdict;

// The suspects among an array of records, the gravest first, as an array to be freed that points into them. Those that
// a "confirm" record in the same array has already tested are left out.
suspect *suspects_find(const json_t *records, size_t *count);

// Adds to the counts of the sweeps of two sizes or more, and of the cliffs and steps that suspects_find would give.
void suspects_count(const json_t *records, size_t *sweep_count, size_t *untested_count);

// The verdict on all the pairs so far: times of one call at the slow size and at the other.
verdict suspect_judge(const suspect *which, const double *times_ms, const double *against_ms, size_t pairs);

// A new record of phase "confirm" with the identity and settings of the slow size, the "timing" of its samples, and
// "confirm": {"kind", "axis", "against" (a case), "against_times_ms", "work_ratio", "verdict", "loss"}.
json_t *suspect_record(const suspect *which, const double *times_ms, const double *against_ms, size_t pairs);

#endif
