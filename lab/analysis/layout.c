// Sorts the axes of a set of cases into those that vary and those that do not.
#include "analysis/layout.h"

#include "results/record.h"

#include <string.h>

json_t *place_of(const json_t *record, const char *run) {
  json_t *place = json_pack("{s:s*, s:s}", "run", run, "device", field_text(record, "device"));
  json_object_update_missing(place, json_object_get(record, "case"));
  return place;
}

bool axes_are_tied(const json_t *places, const char *first, const char *second) {
  for (size_t i = 0; i < json_array_size(places); i++) {
    const json_t *place = json_array_get(places, i), *value = json_object_get(place, first);
    if (!json_is_integer(value) || !json_equal(value, json_object_get(place, second))) return false;
  }
  return true;
}

// Every axis that any place has, with its first value.
static json_t *all_axes(const json_t *places) {
  json_t *all = json_object();
  for (size_t i = 0; i < json_array_size(places) && json_object_size(all) < MOST_AXES / 2; i++)
    json_object_update_missing(all, json_array_get(places, i));
  return all;
}

static bool is_constant(const json_t *places, const char *name, const json_t *value) {
  for (size_t i = 0; i < json_array_size(places); i++)
    if (!json_equal(json_object_get(json_array_get(places, i), name), value)) return false;
  return true;
}

// Sizes and the dtype always matter. An option matters once it is off its default.
static bool is_worth_naming(const axis *which, const json_t *value) {
  if (json_is_null(value) || json_is_false(value)) return false;
  if (!which || which->type != AXIS_CHOICE || !json_is_string(value)) return true;
  return strcmp(json_string_value(value), which->fallback ? which->fallback : which->choices[0]) != 0;
}

static void add_varying(json_t *varying, const json_t *places, const char *name) {
  const char *earlier;
  json_t *label;
  json_object_foreach (varying, earlier, label) {
    if (!axes_are_tied(places, earlier, name)) continue;
    json_object_set_new(varying, earlier, json_sprintf("%s=%s", json_string_value(label), name));
    return;
  }
  json_object_set_new(varying, name, json_string(name));
}

layout layout_of(const json_t *places, const workload *work) {
  const layout axes = {json_object(), json_object()};
  json_t *all = all_axes(places), *value;
  const char *name;
  json_object_foreach (all, name, value) {
    const axis *which = work ? workload_axis(work, name) : NULL;
    if (which && which->twin && axes_are_tied(places, which->twin, name)) continue;
    if (!is_constant(places, name, value))
      add_varying(axes.varying, places, name);
    else if (is_worth_naming(which, value))
      json_object_set(axes.fixed, name, value);
  }
  json_decref(all);
  return axes;
}

void layout_free(layout *axes) {
  json_decref(axes->varying);
  json_decref(axes->fixed);
  *axes = (layout){0};
}

json_t *layout_select(const layout *axes, const json_t *place) {
  json_t *selected = json_object(), *label;
  const char *name;
  json_object_foreach (axes->varying, name, label) {
    json_t *value = json_object_get(place, name);
    json_object_set(selected, json_string_value(label), value ? value : json_null());
  }
  return selected;
}
