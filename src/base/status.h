// Failing with a message, which anydim_last_error then gives.
#ifndef AD_BASE_STATUS_H
#define AD_BASE_STATUS_H

#include <inttypes.h>

#include "anydim/core.h"

void ad_set_error(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

/// Puts "<text>: " before the present message, to say where it arose.
void ad_prefix_error(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

/// `return fail(ANYDIM_INVALID, "...", ...)`. A macro, so that compilers and analysers see which status comes back.
#define fail(status, ...) (ad_set_error(__VA_ARGS__), (status))

/// Returns from the calling function if `call` fails.
#define TRY(call)                                                                                                      \
  do {                                                                                                                 \
    const anydim_status tried = (call);                                                                                \
    if (tried != ANYDIM_OK) return tried;                                                                              \
  } while (0)

#endif
