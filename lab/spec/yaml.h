// Reads YAML, and so JSON too, in UTF-8 or UTF-16.
#ifndef LAB_SPEC_YAML_H
#define LAB_SPEC_YAML_H

#include "spec/origins.h"

// The document's value, which belongs to `from`, with aliases and merge keys resolved. Scalars stay text, since only
// their readers know their types: `n` is an axis and `no` an experiment. A mapping's value has the line of its key.
// Top-level keys under which an anchor is defined are added to the object `anchor_keys`.
// On failure, NULL and an error that gives `name`, the line and the cause.
json_t *yaml_read(origins *from, const char *name, const char *bytes, size_t count, json_t *anchor_keys);

#endif
