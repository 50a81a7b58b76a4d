// Ranges, and the ways of writing a number that would otherwise be misread.
#include "spec/values.h"

#include "base/error.h"
#include "base/memory.h"
#include "spec/fields.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct range {
  int64_t first, last, increment;
  bool multiplies;
} range;

// 1,024 splits into 1 and 024, and YAML 1.1 reads 0100 as 64. Neither may pass for something else.
static json_t *parse_number(const axis *which, const char *text) {
  if (text[0] == '0' && isdigit((unsigned char)text[1]))
    error_set("%s is '%s'; write numbers without leading zeros or thousands separators", which->name, text);
  else if (isdigit((unsigned char)text[0]) && strpbrk(text, ", "))
    error_set("%s is '%s'; write one number with no separators and '.' for a decimal point, or several as [64, 128]",
              which->name, text);
  else
    return axis_parse(which, text);
  return NULL;
}

static bool parse_part(const axis *which, const char *text, size_t length, int64_t *number) {
  for (; length > 0 && *text == ' '; length--) text++;
  while (length > 0 && text[length - 1] == ' ') length--;
  axis required = *which;
  required.fallback = "1"; // "none" is no end of a range
  char *part = string_format("%.*s", (int)length, text);
  json_t *value = parse_number(&required, part);
  const bool ok = value != NULL;
  *number = json_integer_value(value);
  json_decref(value);
  free(part);
  return ok;
}

// Also 96-128 and 96:128, so that they are refused as ranges and not as numbers.
static bool is_meant_as_range(const char *text) {
  const size_t digits = strspn(text, "0123456789");
  return strstr(text, "..") || (digits > 0 && (text[digits] == '-' || text[digits] == ':'));
}

static bool parse_range(const axis *which, const char *text, range *found) {
  *found = (range){.increment = 1};
  const char *dots = strstr(text, "..");
  // "64...128" would end at 0.128.
  if (!dots || dots[2] == '.') return error_set("'%s' is no range; write 64..128, 64..128:8 or 64..1024x2", text);
  const char *last = dots + 2, *mark = last + strcspn(last, ":xX");
  found->multiplies = *mark && *mark != ':';
  const axis increment = {.name = found->multiplies ? "the factor" : "the step",
                          .type = AXIS_INTEGER,
                          .min = found->multiplies ? 2 : 1,
                          .max = INT32_MAX};
  if (!parse_part(which, text, (size_t)(dots - text), &found->first) ||
      !parse_part(which, last, (size_t)(mark - last), &found->last) ||
      (*mark && !parse_part(&increment, mark + 1, strlen(mark + 1), &found->increment)))
    return error_set("in the range '%s', %s", text, error_message());
  if (found->first > found->last) return error_set("the range '%s' runs backward; put the smaller end first", text);
  if (found->multiplies && found->first < 1)
    return error_set("the range '%s' multiplies, so it must start above 0", text);
  return true;
}

json_t *item_parse(const axis *which, const char *text) {
  if (which->type != AXIS_INTEGER && which->type != AXIS_NUMBER) return axis_parse(which, text);
  if (which->type == AXIS_NUMBER || !is_meant_as_range(text)) return parse_number(which, text);
  range sizes;
  if (!parse_range(which, text, &sizes)) return NULL;
  if (sizes.increment == 1) return json_sprintf("%" PRId64 "..%" PRId64, sizes.first, sizes.last);
  return json_sprintf("%" PRId64 "..%" PRId64 "%c%" PRId64, sizes.first, sizes.last, sizes.multiplies ? 'x' : ':',
                      sizes.increment);
}

static bool as_range(const axis *which, const json_t *item, range *found) {
  return which->type == AXIS_INTEGER && json_is_string(item) && parse_range(which, json_string_value(item), found);
}

// Moves the range's start to its next value, unless that would pass its end.
static bool advance(range *sizes) {
  if (sizes->first > (sizes->multiplies ? sizes->last / sizes->increment : sizes->last - sizes->increment))
    return false;
  sizes->first = sizes->multiplies ? sizes->first * sizes->increment : sizes->first + sizes->increment;
  return true;
}

static int64_t count_of(const axis *which, const json_t *item) {
  range sizes;
  if (!as_range(which, item, &sizes)) return 1;
  if (!sizes.multiplies) return (sizes.last - sizes.first) / sizes.increment + 1;
  int64_t count = 1;
  while (advance(&sizes)) count++;
  return count;
}

int64_t items_count(const axis *which, const json_t *items) {
  int64_t count = 0;
  for (size_t i = 0; i < item_count(items); i++)
    if (__builtin_add_overflow(count, count_of(which, item_at(items, i)), &count)) return INT64_MAX;
  return count;
}

static void add_once(json_t *values, json_t *seen, json_t *value) {
  char *text = axis_format(value);
  if (!json_object_get(seen, text)) json_array_append(values, value);
  json_object_set(seen, text, json_true());
  json_decref(value);
  free(text);
}

json_t *items_expand(const axis *which, const json_t *items) {
  json_t *values = json_array(), *seen = json_object();
  for (size_t i = 0; i < item_count(items); i++) {
    range sizes;
    if (as_range(which, item_at(items, i), &sizes)) {
      do add_once(values, seen, json_integer(sizes.first));
      while (advance(&sizes));
    } else {
      add_once(values, seen, json_incref(item_at(items, i)));
    }
  }
  json_decref(seen);
  return values;
}

json_t *items_draw(const axis *which, const json_t *items, ref_random *random) {
  json_t *item = item_at(items, (size_t)ref_random_between(random, 0, (int64_t)item_count(items) - 1));
  range sizes;
  if (!as_range(which, item, &sizes)) return json_incref(item);
  if (sizes.multiplies) {
    for (int64_t index = ref_random_between(random, 0, count_of(which, item) - 1); index > 0; index--) advance(&sizes);
    return json_integer(sizes.first);
  }
  // Draw a real number log-uniformly, and round it down to a value of the range. A range from 0 is drawn as if it were
  // from 1.
  const double shift = sizes.first < 1, low = (double)sizes.first + shift;
  const double size = low * pow(((double)(sizes.last + sizes.increment) + shift) / low, ref_random_uniform(random));
  const double index = fmin((size - low) / (double)sizes.increment, (double)(count_of(which, item) - 1));
  return json_integer(sizes.first + (int64_t)index * sizes.increment);
}

bool percent_parse(const char *text, double *fraction) {
  char *end;
  const double number = strtod(text, &end);
  const bool has_sign = strcmp(end + strspn(end, " "), "%") == 0;
  if (end == text || (*end && !has_sign) || !isfinite(number) || number < 0)
    return error_set("'%s' is not a percentage, such as 5%%", text);
  if (!has_sign && number >= 1) return error_set("'%s' needs a percent sign: %s%%", text, text);
  *fraction = has_sign ? number / 100 : number;
  return true;
}
