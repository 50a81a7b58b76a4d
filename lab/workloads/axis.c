// Brings an axis's values, however they were written, to the one form that records use.
#include "workloads/axis.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "base/text.h"
#include "workloads/shapes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *const YES[] = {"yes", "true", "on", "1", NULL};
static const char *const NO[] = {"no", "false", "off", "0", NULL};
static const char *const NONE[] = {"none", "null", "~", NULL};

static const char *const DTYPE_SPELLINGS[][7] = {
    {"f32", "fp32", "float32", "float", "single", NULL},
    {"f16", "fp16", "float16", "half", NULL},
    {"bf16", "bfloat16", "bfp16", "bfloat", NULL},
};

// The word of `words` that `text` is, in either case; or NULL.
static const char *find_word(const char *const *words, const char *text) {
  for (; words && *words; words++)
    if (strcasecmp(*words, text) == 0) return *words;
  return NULL;
}

static json_t *parse_number(const axis *which, const char *text) {
  const bool is_whole = which->type == AXIS_INTEGER;
  char *end;
  const double number = strtod(text, &end);
  if (end == text || *end || !isfinite(number) || strpbrk(text, "xX") || (is_whole && number != floor(number))) {
    error_set("%s is '%s', not a %s", which->name, text, is_whole ? "whole number" : "number");
    return NULL;
  }
  if (number < (double)which->min || number > (double)which->max) {
    error_set("%s is %s, outside %" PRId64 "..%" PRId64, which->name, text, which->min, which->max);
    return NULL;
  }
  return is_whole ? json_integer((json_int_t)number) : json_real(number);
}

static json_t *parse_flag(const axis *which, const char *text) {
  if (find_word(YES, text)) return json_true();
  if (find_word(NO, text)) return json_false();
  error_set("%s is '%s', not yes or no", which->name, text);
  return NULL;
}

static json_t *parse_choice(const axis *which, const char *text) {
  const char *choice = find_word(which->choices, text);
  if (choice) return json_string(choice);

  suggestion nearest = {.typed = text};
  text_buffer choices = {0};
  for (int i = 0; which->choices && which->choices[i]; i++) {
    suggestion_consider(&nearest, which->choices[i]);
    text_printf(&choices, "%s%s", i ? ", " : "", which->choices[i]);
  }
  error_set("%s is '%s', not one of %s%s", which->name, text, text_string(&choices), suggestion_hint(&nearest));
  text_free(&choices);
  return NULL;
}

static json_t *parse_dtype(const axis *which, const char *text) {
  const char *name = strncasecmp(text, "torch.", 6) == 0 ? text + 6 : text;
  for (size_t i = 0; i < COUNT_OF(DTYPE_SPELLINGS); i++)
    if (find_word(DTYPE_SPELLINGS[i], name)) return parse_choice(which, DTYPE_SPELLINGS[i][0]);
  return parse_choice(which, text);
}

static json_t *take_string(char *string) {
  json_t *value = json_string(string);
  free(string);
  return value;
}

static json_t *parse_groups(const char *text) {
  head_groups groups;
  return groups_parse(text, &groups) ? take_string(groups_format(&groups)) : NULL;
}

static json_t *parse_shapes(const char *text) {
  json_t *shapes = shapes_parse(text);
  json_t *value = shapes ? take_string(shapes_format(shapes)) : NULL;
  json_decref(shapes);
  return value;
}

static json_t *parse_text(const axis *which, const char *text) {
  json_t *value = json_string(text);
  if (!value) error_set("%s is not valid UTF-8", which->name);
  return value;
}

json_t *axis_parse(const axis *which, const char *text) {
  const bool is_optional = !which->fallback && !which->twin && !which->choices;
  if (is_optional && find_word(NONE, text)) return json_null();
  switch (which->type) {
  case AXIS_INTEGER:
  case AXIS_NUMBER: return parse_number(which, text);
  case AXIS_FLAG: return parse_flag(which, text);
  case AXIS_CHOICE: return parse_choice(which, text);
  case AXIS_DTYPE: return parse_dtype(which, text);
  case AXIS_GROUPS: return parse_groups(text);
  case AXIS_SHAPES: return parse_shapes(text);
  case AXIS_TEXT: break;
  }
  return parse_text(which, text);
}

json_t *axis_convert(const axis *which, const json_t *value) {
  if (json_is_array(value) || json_is_object(value)) {
    error_set("%s is a %s, not a single value", which->name, json_is_array(value) ? "list" : "mapping");
    return NULL;
  }
  char *text = axis_format(value);
  json_t *converted = axis_parse(which, text);
  free(text);
  return converted;
}

char *axis_format(const json_t *value) {
  if (json_is_string(value)) return string_copy(json_string_value(value));
  if (json_is_integer(value)) return string_format("%" JSON_INTEGER_FORMAT, json_integer_value(value));
  if (json_is_real(value)) return string_format("%.15g", json_real_value(value));
  if (json_is_boolean(value)) return string_copy(json_is_true(value) ? "yes" : "no");
  return string_copy("none");
}
