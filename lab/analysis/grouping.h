// Sorting JSON values into groups in linear time. A Jansson object is the hash table, and keeps the order of insertion.
#ifndef LAB_ANALYSIS_GROUPING_H
#define LAB_ANALYSIS_GROUPING_H

#include <jansson.h>

// Appends `value` to the array that the object `groups` has under `key`, which it starts if need be. Frees `key`.
void group_add(json_t *groups, char *key, const json_t *value);

// The same for an index into some array of the caller's.
void group_add_index(json_t *groups, char *key, size_t index);

#endif
