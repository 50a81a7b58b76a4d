// The places of values: a plain list, since it is searched only for an error.
#include "spec/origins.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct origin {
  json_t *value;
  json_t *source; // or NULL, and then the place is that of `parent`
  const json_t *parent;
  int line;
} origin;

void origins_free(origins *from) {
  for (size_t i = 0; i < from->count; i++) {
    json_decref(from->entries[i].value);
    json_decref(from->entries[i].source);
  }
  free(from->entries);
  *from = (origins){0};
}

static json_t *add(origins *from, origin entry) {
  if (from->count == from->capacity) {
    from->capacity = 2 * from->capacity + 64;
    from->entries = reallocate(from->entries, from->capacity, sizeof *from->entries);
  }
  from->entries[from->count++] = entry;
  return entry.value;
}

json_t *origins_note(origins *from, json_t *value, json_t *source, int line) {
  return add(from, (origin){.value = value, .source = json_incref(source), .line = line});
}

json_t *origins_inherit(origins *from, json_t *value, const json_t *parent) {
  return add(from, (origin){.value = value, .parent = parent});
}

bool origins_blame(const origins *from, const json_t *value) {
  // A parent comes before its children, so one pass backward follows a whole chain.
  for (size_t i = from->count; i-- > 0;) {
    const origin *entry = &from->entries[i];
    if (entry->value != value) continue;
    if (!entry->source) {
      value = entry->parent;
      continue;
    }
    const char *source = json_string_value(entry->source);
    if (entry->line == 0) return error_set("%s: %s", source, error_message());
    return error_set("%s:%d: %s", source, entry->line, error_message());
  }
  return false;
}

bool origins_fail(const origins *from, const json_t *value, const char *format, ...) {
  char cause[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  error_set("%s", cause);
  return origins_blame(from, value);
}
