// Specs in the format of G-Compress, where an experiment has a "type" in place of a "workload".
#ifndef LAB_SPEC_GCOMPRESS_H
#define LAB_SPEC_GCOMPRESS_H

#include "spec/origins.h"

// Replaces each such experiment of the mapping with one in anydim's format. One of an unknown type is removed, with a
// warning.
bool gcompress_translate(origins *from, json_t *experiments);

#endif
