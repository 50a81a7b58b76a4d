// The folder of one run, and the JSON files in it.
#ifndef LAB_RESULTS_FOLDER_H
#define LAB_RESULTS_FOLDER_H

#include <jansson.h>
#include <stdbool.h>

// Makes OUTPUT_DIR/NAME/RUN_ID and gives its path, to be freed. A NULL `run_id` is the time, made unique. One that the
// user chose must be new, unless the folder is `shared` between shards. NULL, with an error, on failure.
char *run_folder_create(const char *output_dir, const char *name, const char *run_id, bool shared);

// A name as a single, harmless component of a path, to be freed: "../x" gives "_._x".
char *safe_file_name(const char *name);

// Replaces FOLDER/NAME atomically with indented JSON. With a NULL `folder`, `name` is the path.
bool json_file_write(const char *folder, const char *name, const json_t *value);

// Reads such a file, which must hold an object of a known "format". NULL, with an error, otherwise.
json_t *json_file_read(const char *folder, const char *name);

#endif
