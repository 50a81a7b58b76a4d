// Mappings, keys and texts where a spec must have them.
#include "spec/fields.h"

#include "base/suggest.h"
#include "base/text.h"

#include <string.h>

bool is_one_of(const char *word, const char *const *words) {
  while (*words && strcmp(*words, word) != 0) words++;
  return *words != NULL;
}

bool array_holds(const json_t *array, const char *word) {
  for (size_t i = 0; i < json_array_size(array); i++)
    if (strcmp(json_string_value(json_array_get(array, i)), word) == 0) return true;
  return false;
}

bool array_holds_equal(const json_t *array, const json_t *value) {
  for (size_t i = 0; i < json_array_size(array); i++)
    if (json_equal(json_array_get(array, i), value)) return true;
  return false;
}

bool is_nothing(const json_t *value) {
  static const char *const SPELLINGS[] = {"", "~", "null", "Null", "NULL", NULL};
  return !value || (json_is_string(value) && is_one_of(json_string_value(value), SPELLINGS));
}

static bool refuse_key(const origins *from, const json_t *value, const char *what, const char *key,
                       const char *const *keys) {
  suggestion nearest = {.typed = key};
  for (size_t i = 0; keys[i]; i++) suggestion_consider(&nearest, keys[i]);
  return origins_fail(from, value, "unknown key '%s' in %s%s", key, what,
                      suggestion_hint_or_list(&nearest, "its keys are"));
}

bool expect_mapping(const origins *from, const json_t *value, const char *what, const char *const *keys) {
  if (is_nothing(value)) return true;
  if (!json_is_object(value)) return origins_fail(from, value, "%s must be a mapping of `key: value` pairs", what);
  const char *key;
  json_t *member;
  json_object_foreach ((json_t *)value, key, member)
    if (keys && !is_one_of(key, keys)) return refuse_key(from, member, what, key, keys);
  return true;
}

const char *expect_text(const origins *from, const json_t *value, const char *what) {
  if (json_string_length(value) > 0) return json_string_value(value);
  if (json_is_string(value))
    origins_fail(from, value, "%s has no value", what);
  else
    origins_fail(from, value, "%s takes a single value here, not a %s", what,
                 json_is_array(value) ? "list" : "mapping");
  return NULL;
}

json_t *expect_key(const origins *from, const json_t *mapping, const char *what, const char *key) {
  json_t *value = json_object_get(mapping, key);
  if (!value) origins_fail(from, mapping, "%s lacks the key '%s'", what, key);
  return value;
}

size_t item_count(const json_t *value) { return json_is_array(value) ? json_array_size(value) : value != NULL; }

json_t *item_at(const json_t *value, size_t index) {
  return json_is_array(value) ? json_array_get(value, index) : (json_t *)value;
}
