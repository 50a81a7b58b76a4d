// Finds a spec and reads it, with the suites that it includes and with foreign experiments translated.
#ifndef LAB_SPEC_LOAD_H
#define LAB_SPEC_LOAD_H

#include "base/embedded.h"
#include "spec/origins.h"

// The built-in suite of that name; or NULL, with an error that suggests the nearest.
const embedded_file *suite_find(const char *name);

// These give a mapping that belongs to `from`, with a "name" and at least one of "experiments"; or NULL and an error.
// `name` is a built-in suite, a file, or the folder of a run, which stands for its config.json.
json_t *spec_load(origins *from, const char *name);
json_t *spec_parse(origins *from, const char *path, const char *bytes, size_t count);
json_t *spec_from_config(origins *from, const char *path, const json_t *config);

// The config.json of a run, even if a suite has the folder's name.
json_t *spec_load_run(origins *from, const char *folder);

#endif
