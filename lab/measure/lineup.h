// The implementations that an experiment compares.
#ifndef LAB_MEASURE_LINEUP_H
#define LAB_MEASURE_LINEUP_H

#include "measure/testbed.h"
#include "workers/implementation.h"

// An experiment, with the names of its implementations parsed.
typedef struct lineup {
  const experiment *origin;
  implementation *impls;
  size_t count;
} lineup;

// False, with an error, if a name is wrong, a required implementation is not installed, or nothing can use the device.
// With `only_estimates`, a GPU need not be present. Free the lineup either way.
bool lineup_read(lineup *field, testbed *lab, const experiment *origin, bool only_estimates);

// Accepts a zeroed one.
void lineup_free(lineup *field);

#endif
