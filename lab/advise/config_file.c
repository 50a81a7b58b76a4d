// Finds a config, and brings its text to the JSON that Jansson takes.
#include "advise/config_file.h"

#include "base/files.h"
#include "base/memory.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CONFIG_BYTES = 8000000 }; // a classifier lists all its labels, which can take a few MB

// Where huggingface_hub keeps models: under the first of these variables that is set.
static const struct {
  const char *variable, *below;
} CACHES[] = {{"HF_HUB_CACHE", ""},
              {"HUGGINGFACE_HUB_CACHE", ""},
              {"HF_HOME", "/hub"},
              {"XDG_CACHE_HOME", "/huggingface/hub"},
              {"HOME", "/.cache/huggingface/hub"}};

static char *cache_folder(void) {
  for (size_t i = 0; i < COUNT_OF(CACHES); i++) {
    const char *value = getenv(CACHES[i].variable);
    if (value && value[0]) return string_format("%s%s", value, CACHES[i].below);
  }
  return string_copy(".");
}

// The one path that is `before`, any name and `after`; or NULL.
static char *only_match(const char *before, const char *after) {
  text_buffer pattern = {0};
  const char *const pieces[] = {before, after};
  for (size_t i = 0; i < COUNT_OF(pieces); i++) {
    for (const char *c = pieces[i]; *c; c++) text_printf(&pattern, strchr("*?[\\", *c) ? "\\%c" : "%c", *c);
    if (i == 0) text_add_char(&pattern, '*');
  }
  glob_t found = {0};
  char *path = glob(pattern.data, 0, NULL, &found) == 0 && found.gl_pathc == 1 ? string_copy(found.gl_pathv[0]) : NULL;
  globfree(&found);
  text_free(&pattern);
  return path;
}

// "owner/model" is the folder models--owner--model. A model's name alone will do if only one owner has it.
static char *repository_folder(const char *cache, const char *name) {
  const char *slash = strchr(name, '/');
  if (slash) return string_format("%s/models--%.*s--%s", cache, (int)(slash - name), name, slash + 1);
  char *plain = string_format("%s/models--%s", cache, name), *before = string_format("%s/models--", cache);
  char *after = string_format("--%s", name), *owned = folder_exists(plain) ? NULL : only_match(before, after);
  free(before);
  free(after);
  if (!owned) return plain;
  free(plain);
  return owned;
}

static char *find_in_cache(const char *cache, const char *name) {
  char *repository = repository_folder(cache, name), *reference = string_format("%s/refs/main", repository);
  char *snapshots = string_format("%s/snapshots/", repository), *path = NULL;
  text_buffer commit = {0};
  if (file_read(reference, 256, &commit))
    path = string_format("%s%.*s/config.json", snapshots, (int)strcspn(text_string(&commit), "\r\n"),
                         text_string(&commit));
  else
    path = only_match(snapshots, "/config.json");
  text_free(&commit);
  free(snapshots);
  free(reference);
  free(repository);
  return path;
}

char *config_file_find(const char *name) {
  if (file_exists(name)) return string_copy(name);
  if (folder_exists(name)) return string_format("%s/config.json", name);
  char *cache = cache_folder(), *path = find_in_cache(cache, name);
  if (!path) error_set("'%s' is no file, no folder and no model in %s; advise downloads nothing", name, cache);
  free(cache);
  return path;
}

// All that matters in a config is ASCII, so any other character becomes '?', and any encoding will do.
static void add_ascii(text_buffer *text, const unsigned char *bytes, size_t count) {
  const bool little = count >= 2 && ((bytes[0] == 0xff && bytes[1] == 0xfe) || (bytes[0] && !bytes[1]));
  const bool big = count >= 2 && ((bytes[0] == 0xfe && bytes[1] == 0xff) || (!bytes[0] && bytes[1]));
  const size_t width = little || big ? 2 : 1;
  for (size_t i = 0; i + width <= count; i += width) {
    const unsigned code = width == 1 ? bytes[i] : bytes[i + big] | (unsigned)bytes[i + little] << 8;
    const bool is_ascii = code > 0 && code < 0x80;
    if (is_ascii || text->length > 0) text_add_char(text, is_ascii ? (char)code : '?'); // all but a byte-order mark
  }
}

// Python writes NaN and Infinity bare, which JSON does not allow.
static void add_strict_json(text_buffer *json, const char *text) {
  static const char *const NOT_FINITE[] = {"NaN", "Infinity", "-Infinity"};
  for (bool in_string = false; *text;) {
    size_t length = 0;
    for (size_t i = 0; !in_string && i < COUNT_OF(NOT_FINITE); i++)
      if (strncmp(text, NOT_FINITE[i], strlen(NOT_FINITE[i])) == 0) length = strlen(NOT_FINITE[i]);
    if (length) {
      text_add(json, "null");
    } else {
      length = in_string && text[0] == '\\' && text[1] ? 2 : 1;
      in_string ^= text[0] == '"';
      text_add_bytes(json, text, length);
    }
    text += length;
  }
}

// Jansson names only the token that it stopped at. These are the usual reasons, in a file that was edited or pasted.
static const char *likely_cause(const char *json, const json_error_t *problem) {
  if (json[strspn(json, " \t\r\n")] == '\0') return "the file is empty";
  const char *at = json + (problem->position > 0 ? problem->position - 1 : 0), *before = at;
  while (before > json && strchr(" \t\r\n", *--before)) continue;
  if (*at == '`') return "a Markdown fence (```) is no part of JSON";
  if (strstr(problem->text, "near '/'") || strstr(problem->text, "near '#'")) return "JSON has no comments";
  return (*at == '}' || *at == ']') && *before == ',' ? "a comma follows the last item" : problem->text;
}

json_t *config_file_parse(const char *path, const char *bytes, size_t count) {
  text_buffer ascii = {0}, json = {0};
  add_ascii(&ascii, (const unsigned char *)bytes, count);
  add_strict_json(&json, text_string(&ascii));
  json_error_t problem;
  json_t *config = json_loads(text_string(&json), JSON_DECODE_INT_AS_REAL | JSON_DECODE_ANY, &problem);
  if (strncmp(text_string(&json), "version https://git-lfs", strlen("version https://git-lfs")) == 0)
    error_set("%s is a Git LFS pointer; `git lfs pull` gets the file", path);
  else if (!config)
    error_set("%s:%d: not JSON: %s", path, problem.line, likely_cause(text_string(&json), &problem));
  else if (!json_is_object(config))
    error_set("%s is JSON, but not the object that a model's config is", path);
  text_free(&ascii);
  text_free(&json);
  if (json_is_object(config)) return config;
  json_decref(config);
  return NULL;
}

json_t *config_file_read(const char *path) {
  text_buffer content = {0};
  json_t *config = file_read(path, MAX_CONFIG_BYTES, &content)
                       ? config_file_parse(path, text_string(&content), content.length)
                       : NULL;
  text_free(&content);
  return config;
}
