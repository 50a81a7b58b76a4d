// Sorting JSON values into groups.
#include "analysis/grouping.h"

#include <stdlib.h>

void group_add(json_t *groups, char *key, const json_t *value) {
  json_t *group = json_object_get(groups, key);
  if (!group) json_object_set_new_nocheck(groups, key, group = json_array());
  json_array_append(group, (json_t *)value);
  free(key);
}

void group_add_index(json_t *groups, char *key, size_t index) {
  json_t *value = json_integer((json_int_t)index);
  group_add(groups, key, value);
  json_decref(value);
}
