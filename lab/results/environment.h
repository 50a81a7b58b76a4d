// env.json: the machine and the build that a run was measured on.
#ifndef LAB_RESULTS_ENVIRONMENT_H
#define LAB_RESULTS_ENVIRONMENT_H

#include "base/text.h"

#include <jansson.h>
#include <stdint.h>

// A new object. `threads` and `isa` are as in anydim_context_options. It takes over `peers`, which may be NULL.
// NULL, with an error, if the library refuses them.
json_t *environment_describe(int64_t threads, const char *isa, json_t *peers);

// A new object of text for each leaf, for tables and comparisons: {"cpu.model": "...", "peers.torch.version": "2.14"}.
json_t *environment_flatten(const json_t *environment);

// Adds those as aligned lines, for `anydim env`.
void environment_print(const json_t *environment, text_buffer *out);

#endif
