// A part: the cases of one workload within an experiment. It is made of layers, each overriding those before it:
// the experiment, the part, on a CPU the "cpu" section of each, and last the flags.
#ifndef LAB_SPEC_PART_H
#define LAB_SPEC_PART_H

#include "spec/resolve.h"

// What the parts of one spec share while they are resolved.
typedef struct resolution {
  origins *from;
  const overrides *flags;
  json_t *default_devices; // NULL until a part needs them
  // For each axis flag and each name in --impl that applies to some part: whether any of those parts is selected to
  // run.
  json_t *taken;
  size_t weight; // of the layers read so far
} resolution;

typedef struct part_source {
  const char *experiment_name;
  const json_t *experiment, *part; // `part` is NULL for an experiment without "parts"
  bool is_selected;
} part_source;

// The part as a config has it, which belongs to the origins; or NULL. If --impl names nothing that implements its
// workload, its "impls" is empty. Sets `*scaled` if a "cpu" section applied.
json_t *part_resolve(resolution *state, const part_source *source, bool *scaled);

#endif
