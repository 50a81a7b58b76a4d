// Checks the form of a spec's values. Errors give the place, and call the value `what`.
#ifndef LAB_SPEC_FIELDS_H
#define LAB_SPEC_FIELDS_H

#include "spec/origins.h"

// Whether a value is absent, or is one of YAML's ways to write nothing.
bool is_nothing(const json_t *value);

// Whether `word` is in a list that ends with NULL; or in a JSON array.
bool is_one_of(const char *word, const char *const *words);
bool array_holds(const json_t *array, const char *word);
bool array_holds_equal(const json_t *array, const json_t *value);

// A mapping, or nothing. Unless `keys` is NULL, it may have only those.
bool expect_mapping(const origins *from, const json_t *value, const char *what, const char *const *keys);

// The scalar's text; or NULL if it is a list, a mapping or empty.
const char *expect_text(const origins *from, const json_t *value, const char *what);

// The value of a key that the mapping must have, or NULL.
json_t *expect_key(const origins *from, const json_t *mapping, const char *what, const char *key);

// Wherever a list may stand, a single item may too. These treat both alike, and NULL as no items.
size_t item_count(const json_t *value);
json_t *item_at(const json_t *value, size_t index);

#endif
