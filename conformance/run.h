// The state of a case in progress. Private to the files that implement case.h.
#ifndef CONFORMANCE_RUN_H
#define CONFORMANCE_RUN_H

#include <setjmp.h>

#include "conformance/case.h"

struct conf_run {
  anydim_context *context;
  conf_options options;
  ref_random random;
  conf_result result;
  char description[512];
  struct conf_deferred *deferred; ///< Newest first, as are the buffers.
  struct conf_buffer *buffers;
  jmp_buf exit;
};

/// Mixes a value into a hash, as FNV-1a does with a byte. The shift lets high bits reach low ones.
static inline uint64_t conf_hash(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x100000001b3;
  return hash ^ (hash >> 29);
}

#endif
