// The names of the statuses.
#include "workers/protocol.h"

#include "results/record.h"

#include <string.h>

const char *outcome_name(outcome status) { return RECORD_STATUSES[status]; }

outcome outcome_named(const char *name) {
  for (size_t i = 0; name && RECORD_STATUSES[i]; i++)
    if (strcmp(RECORD_STATUSES[i], name) == 0) return (outcome)i;
  return OUTCOME_FAILED;
}
