// The limits on a spec. Each is checked before the memory or the time that it guards is spent.
#ifndef LAB_SPEC_LIMITS_H
#define LAB_SPEC_LIMITS_H

#include <stddef.h>

enum {
  MAX_SPEC_BYTES = 1000000,
  MAX_SPEC_LEVELS = 32,
  MAX_SPEC_VALUES = 200000, // with every alias and all that parts inherit written out
  MAX_CASES = 1000000,
  MAX_RECORDS = 4000000, // cases times the implementations that are named
};

// How many values a string counts as against MAX_SPEC_VALUES, so that aliases cannot repeat a long one without limit.
static inline size_t text_weight(size_t length) { return 1 + length / 64; }

#endif
