// The names of the statuses.
#include "workers/protocol.h"

#include "base/memory.h"

#include <string.h>

static const char *const NAMES[] = {
    [OUTCOME_OK] = "ok",
    [OUTCOME_WRONG] = "wrong",
    [OUTCOME_FAILED] = "failed",
    [OUTCOME_UNSUPPORTED] = "unsupported",
    [OUTCOME_OUT_OF_MEMORY] = "out_of_memory",
    [OUTCOME_SKIPPED] = "skipped",
};

const char *outcome_name(outcome status) { return NAMES[status]; }

outcome outcome_named(const char *name) {
  for (size_t i = 0; name && i < COUNT_OF(NAMES); i++)
    if (strcmp(NAMES[i], name) == 0) return (outcome)i;
  return OUTCOME_FAILED;
}
