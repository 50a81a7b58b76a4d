// From a name to the top level of a spec.
#include "spec/load.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/suggest.h"
#include "results/folder.h"
#include "results/record.h"
#include "spec/fields.h"
#include "spec/gcompress.h"
#include "spec/limits.h"
#include "spec/yaml.h"
#include "workloads/axis.h"

#include <stdlib.h>
#include <string.h>

static const char *const SPEC_KEYS[] = {"experiments", "include", "options",   "description", "name",
                                        "format",      "command", "directory", NULL};

static char *file_stem(const char *path) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *dot = strrchr(name, '.');
  text_buffer stem = {0};
  text_add_utf8(&stem, name, dot && dot > name ? (size_t)(dot - name) : strlen(name));
  return text_take(&stem);
}

const embedded_file *suite_find(const char *name) {
  suggestion nearest = {.typed = name};
  for (const embedded_file *suite = embedded_suites; suite->name; suite++) {
    char *known = file_stem(suite->name);
    const bool found = strcmp(known, name) == 0;
    suggestion_consider(&nearest, known);
    free(known);
    if (found) return suite;
  }
  const char *hint = suggestion_hint(&nearest);
  error_set("no built-in suite is named '%s'%s", name, hint[0] ? hint : "; `anydim list` shows them");
  return NULL;
}

static bool check_format(const origins *from, const json_t *format) {
  if (!format) return true;
  const char *text = expect_text(from, format, "format");
  return text && (strtod(text, NULL) == RESULTS_FORMAT ||
                  origins_fail(from, format, "the format is %s, and this anydim reads %d", text, RESULTS_FORMAT));
}

static bool add_experiments(const origins *from, const json_t *added, const json_t *place, json_t *experiments) {
  const char *name;
  json_t *written;
  json_object_foreach ((json_t *)added, name, written) {
    if (json_object_get(experiments, name))
      return origins_fail(from, place ? place : written, "an included suite already has an experiment '%s'", name);
    json_object_set(experiments, name, written);
  }
  return true;
}

static bool include_suites(origins *from, const json_t *names, json_t *experiments) {
  for (size_t i = 0; !is_nothing(names) && i < item_count(names); i++) {
    const json_t *name = item_at(names, i);
    if (!expect_text(from, name, "include")) return false;
    const embedded_file *suite = suite_find(json_string_value(name));
    if (!suite) return origins_blame(from, name);
    const json_t *included = spec_parse(from, suite->name, suite->text, suite->length);
    if (!included || !add_experiments(from, json_object_get(included, "experiments"), name, experiments)) return false;
  }
  return true;
}

static bool read_top_level(origins *from, const char *path, json_t *spec, json_t *anchor_keys) {
  // A key of the user's own, such as "defaults", may be there only to hold anchors.
  const char *key;
  json_t *unused;
  json_object_foreach (anchor_keys, key, unused)
    if (!is_one_of(key, SPEC_KEYS)) json_object_del(spec, key);

  json_t *own = json_object_get(spec, "experiments"), *experiments = origins_inherit(from, json_object(), spec);
  const json_t *name = json_object_get(spec, "name");
  if (!check_format(from, json_object_get(spec, "format")) || !expect_mapping(from, spec, "a spec", SPEC_KEYS) ||
      (name && !expect_text(from, name, "name")) || !expect_mapping(from, own, "experiments", NULL) ||
      !gcompress_translate(from, own) || !include_suites(from, json_object_get(spec, "include"), experiments) ||
      !add_experiments(from, own, NULL, experiments))
    return false;
  if (json_object_size(experiments) == 0)
    return origins_fail(from, own ? own : spec, "there are no experiments to run");
  json_object_set(spec, "experiments", experiments);
  if (!name) {
    char *stem = file_stem(path);
    json_object_set_new(spec, "name", json_string(stem));
    free(stem);
  }
  return true;
}

json_t *spec_parse(origins *from, const char *path, const char *bytes, size_t count) {
  json_t *anchor_keys = json_object(), *spec = yaml_read(from, path, bytes, count, anchor_keys);
  const bool ok = spec && read_top_level(from, path, spec, anchor_keys);
  json_decref(anchor_keys);
  return ok ? spec : NULL;
}

// A copy whose scalars are text, as those of YAML are.
static json_t *copy_as_text(origins *from, const json_t *value, json_t *source) {
  json_t *copy = json_is_object(value) ? json_object() : json_is_array(value) ? json_array() : NULL, *member;
  if (!copy) {
    char *text = axis_format(value);
    copy = json_string(text);
    free(text);
  }
  const char *key;
  json_object_foreach ((json_t *)value, key, member) json_object_set(copy, key, copy_as_text(from, member, source));
  for (size_t i = 0; i < json_array_size(value); i++)
    json_array_append(copy, copy_as_text(from, json_array_get(value, i), source));
  return origins_note(from, copy, source, 0);
}

json_t *spec_from_config(origins *from, const char *path, const json_t *config) {
  json_t *source = json_string_nocheck(path), *spec = copy_as_text(from, config, source);
  json_decref(source);
  return read_top_level(from, path, spec, NULL) ? spec : NULL;
}

// It is read as the JSON that it was written as. YAML would take most of it, but not every character of a name.
json_t *spec_load_run(origins *from, const char *folder) {
  char *path = string_format("%s/config.json", folder);
  json_t *config = json_file_read(NULL, path), *spec = config ? spec_from_config(from, path, config) : NULL;
  if (!file_exists(path)) error_set("%s is not the folder of a run: it has no config.json", folder);
  json_decref(config);
  free(path);
  return spec;
}

static json_t *load_file(origins *from, const char *path) {
  text_buffer content = {0};
  json_t *spec =
      file_read(path, MAX_SPEC_BYTES, &content) ? spec_parse(from, path, text_string(&content), content.length) : NULL;
  text_free(&content);
  return spec;
}

json_t *spec_load(origins *from, const char *name) {
  const embedded_file *suite = suite_find(name);
  if (suite) return spec_parse(from, suite->name, suite->text, suite->length);
  if (folder_exists(name)) return spec_load_run(from, name);
  if (file_exists(name) || strpbrk(name, "./")) return load_file(from, name);
  error_set("no file and %s", error_message());
  return NULL;
}
