// A model's config.json, as Hugging Face's transformers writes it and as people then save it.
#ifndef LAB_ADVISE_CONFIG_FILE_H
#define LAB_ADVISE_CONFIG_FILE_H

#include <jansson.h>

// The path, to be freed, of a file, of a folder's config.json, or of that of a model in the local cache; or NULL.
char *config_file_find(const char *name);

// A new object; or NULL, with an error that gives the file and line.
json_t *config_file_read(const char *path);
json_t *config_file_parse(const char *path, const char *bytes, size_t count);

#endif
