// Reads and combines mappings of axes.
#include "spec/axes.h"

#include "base/memory.h"
#include "base/text.h"
#include "spec/fields.h"
#include "spec/values.h"

#include <stdlib.h>
#include <string.h>

static bool key_holds(const axis_key *key, const axis *which) {
  for (size_t i = 0; i < key->count; i++)
    if (key->axes[i] == which) return true;
  return false;
}

static bool add_to_key(const workload *work, const char *name, axis_key *key) {
  const axis *which = workload_axis(work, name);
  if (!which) return workload_refuse_axis(work, name);
  if (key_holds(key, which)) return error_set("the axis %s is tied to itself", name);
  if (key->count == MAX_TIED_AXES) return error_set("at most %d axes can be tied", MAX_TIED_AXES);
  if (key->count > 0 && (which->type != AXIS_INTEGER || key->axes[0]->type != AXIS_INTEGER))
    return error_set("%s and %s cannot be tied, since only whole numbers can", key->axes[0]->name, name);
  key->axes[key->count++] = which;
  return true;
}

bool axis_key_parse(const workload *work, const char *text, axis_key *key) {
  key->count = 0;
  char *names = string_copy(text), *rest = NULL;
  bool ok = true;
  for (const char *name = strtok_r(names, "= ", &rest); ok && name; name = strtok_r(NULL, "= ", &rest))
    ok = add_to_key(work, name, key);
  free(names);
  return ok && (key->count > 0 || workload_refuse_axis(work, text));
}

static bool names_axis(const json_t *axes, const axis *which, const workload *work) {
  const char *text;
  json_t *items;
  json_object_foreach ((json_t *)axes, text, items) {
    axis_key key;
    if (axis_key_parse(work, text, &key) && key_holds(&key, which)) return true;
  }
  return false;
}

// Sets the items of those of the key's axes that `others` does not name.
static void set_items(json_t *axes, const axis_key *key, json_t *items, const json_t *others, const workload *work) {
  text_buffer text = {0};
  for (size_t i = 0; i < key->count; i++)
    if (!names_axis(others, key->axes[i], work)) text_printf(&text, "%s%s", text.length ? "=" : "", key->axes[i]->name);
  if (text.length) json_object_set(axes, text_string(&text), items);
  text_free(&text);
}

// The operands' shapes may be a mapping, {a: 4096x107, b: 107}, in place of "a=4096x107 b=107".
static bool write_as_text(const origins *from, const json_t *written, const axis *which, text_buffer *text) {
  if (which->type != AXIS_SHAPES || !json_is_object(written)) {
    const char *scalar = expect_text(from, written, which->name);
    if (scalar) text_add(text, scalar);
    return scalar != NULL;
  }
  const char *operand;
  json_t *shape;
  json_object_foreach ((json_t *)written, operand, shape) {
    if (!expect_text(from, shape, operand)) return false;
    text_printf(text, "%s%s=%s", text->length ? " " : "", operand, json_string_value(shape));
  }
  return true;
}

static bool read_item(const origins *from, const json_t *written, const axis *which, json_t *items) {
  text_buffer text = {0};
  const bool ok =
      write_as_text(from, written, which, &text) &&
      (json_array_append_new(items, item_parse(which, text_string(&text))) == 0 || origins_blame(from, written));
  text_free(&text);
  return ok;
}

// A list within the list is taken as its items, which lets an alias to a list stand among other values.
static bool read_items(const origins *from, const json_t *written, const axis *which, json_t *items) {
  if (!json_is_array(written)) return read_item(from, written, which, items);
  if (json_array_size(written) == 0) return origins_fail(from, written, "%s has no value", which->name);
  for (size_t i = 0; i < json_array_size(written); i++)
    if (!read_items(from, json_array_get(written, i), which, items)) return false;
  return true;
}

static bool read_axis(const origins *from, const char *text, const json_t *written, const workload *work,
                      json_t *axes) {
  axis_key key;
  if (!axis_key_parse(work, text, &key)) return origins_blame(from, written);
  json_t *items = json_array();
  bool ok = true;
  // Tied axes may have different limits, so the items must suit each.
  for (size_t i = 0; ok && i < key.count; i++) {
    json_array_clear(items);
    ok = names_axis(axes, key.axes[i], work) ? origins_fail(from, written, "duplicate axis '%s'", key.axes[i]->name)
                                             : read_items(from, written, key.axes[i], items);
  }
  if (ok) set_items(axes, &key, json_array_size(items) == 1 ? json_array_get(items, 0) : items, NULL, work);
  json_decref(items);
  return ok;
}

json_t *axes_read(const origins *from, const json_t *mapping, const char *what, const workload *work) {
  if (!expect_mapping(from, mapping, what, NULL)) return NULL;
  json_t *axes = json_object(), *written;
  const char *text;
  json_object_foreach ((json_t *)mapping, text, written)
    if (!read_axis(from, text, written, work, axes)) {
      json_decref(axes);
      return NULL;
    }
  return axes;
}

void axes_remove(json_t *axes, const json_t *others, const workload *work) {
  json_t *before = json_copy(axes), *items;
  json_object_clear(axes);
  const char *text;
  json_object_foreach (before, text, items) {
    axis_key key;
    if (axis_key_parse(work, text, &key)) set_items(axes, &key, items, others, work);
  }
  json_decref(before);
}

json_t *axes_overlay(const json_t *lower, const json_t *upper, const workload *work) {
  json_t *axes = json_copy((json_t *)lower);
  axes_remove(axes, upper, work);
  json_object_update(axes, (json_t *)upper);
  return axes;
}
