// Whether padding pays: each padded case against the same case unpadded.
#ifndef LAB_ANALYSIS_PADDING_H
#define LAB_ANALYSIS_PADDING_H

#include "analysis/study.h"

typedef struct padding_trial {
  const measured_case *measured; // the padded one
  const result *padded, *plain;
  double speedup; // the plain time over the padded time
  // "pays", "costs" or "unclear". Two cases do not take turns, so their ratio counts only when it is over 10% and the
  // middle halves of their samples do not overlap.
  const char *verdict;
} padding_trial;

// An array to be freed.
padding_trial *padding_trials(const section *part, size_t *count);

#endif
