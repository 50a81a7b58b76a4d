// Reads and writes groups of heads and operand shapes.
#include "workloads/shapes.h"

#include "base/memory.h"
#include "base/text.h"
#include "workloads/workload.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// Reads up to `capacity` sizes joined by 'x', and moves `*text` past them. Gives their count, or 0 if one is bad.
static int read_sizes(const char **text, int capacity, int64_t *sizes) {
  for (int count = 0; count < capacity && isdigit((unsigned char)**text);) {
    char *end;
    sizes[count] = strtoll(*text, &end, 10);
    *text = end;
    if (sizes[count] < 1 || sizes[count] > MAX_SIZE) return 0;
    count++;
    if (tolower((unsigned char)**text) != 'x') return count;
    ++*text;
  }
  return 0;
}

bool groups_parse(const char *text, head_groups *groups) {
  *groups = (head_groups){0};
  for (const char *rest = text;; rest++) {
    int64_t sizes[2];
    rest += strspn(rest, " ");
    const int count = read_sizes(&rest, 2, sizes);
    rest += strspn(rest, " ");
    if (count != 2 || (*rest != '+' && *rest != '\0'))
      return error_set("groups is '%s', not positive HEADSxDIM terms joined by '+', such as 8x128+8x107", text);
    if (groups->count == MAX_GROUPS) return error_set("groups has more than %d terms", MAX_GROUPS);
    groups->heads[groups->count] = sizes[0];
    groups->dims[groups->count++] = sizes[1];
    groups->total_heads += sizes[0];
    if (sizes[1] > groups->largest_dim) groups->largest_dim = sizes[1];
    if (groups->total_heads > MAX_SIZE) return error_set("groups has more than %d heads", MAX_SIZE);
    if (*rest == '\0') return true;
  }
}

head_groups case_groups(const json_t *values, const char *count_axis, const char *dim_axis) {
  const int64_t count = case_integer(values, count_axis), dim = case_integer(values, dim_axis);
  head_groups groups = {.count = 1, .heads = {count}, .dims = {dim}, .total_heads = count, .largest_dim = dim};
  if (case_has(values, "groups")) groups_parse(case_text(values, "groups"), &groups);
  return groups;
}

char *groups_format(const head_groups *groups) {
  text_buffer text = {0};
  for (int i = 0; i < groups->count; i++)
    text_printf(&text, "%s%" PRId64 "x%" PRId64, i ? "+" : "", groups->heads[i], groups->dims[i]);
  return text_take(&text);
}

static const char SEPARATORS[] = " ,\t\n";

// Adds the NAME=SIZES at `*text` to `shapes`, and moves past it.
static bool read_shape(const char **text, json_t *shapes) {
  const char *const word = *text;
  const int word_length = (int)strcspn(word, SEPARATORS);
  size_t name_length = 0;
  while (isalnum((unsigned char)word[name_length]) || word[name_length] == '_') name_length++;

  int64_t sizes[ANYDIM_MAX_RANK];
  int rank = 0;
  if (name_length > 0 && word[name_length] == '=') {
    *text = word + name_length + 1;
    rank = read_sizes(text, ANYDIM_MAX_RANK, sizes);
  }
  if (rank == 0 || *text != word + word_length)
    return error_set("shape has '%.*s', not a name and 1 to %d positive sizes, such as a=4096x107", word_length, word,
                     ANYDIM_MAX_RANK);

  char *name = string_format("%.*s", (int)name_length, word);
  const bool is_new = !json_object_get(shapes, name) || error_set("shape gives '%s' twice", name);
  json_t *shape = json_array();
  for (int i = 0; i < rank; i++) json_array_append_new(shape, json_integer(sizes[i]));
  json_object_set_new(shapes, name, shape);
  free(name);
  return is_new;
}

json_t *shapes_parse(const char *text) {
  json_t *shapes = json_object();
  while (*(text += strspn(text, SEPARATORS))) {
    if (read_shape(&text, shapes)) continue;
    json_decref(shapes);
    return NULL;
  }
  return shapes;
}

static int compare_names(const void *left, const void *right) {
  return strcmp(*(const char *const *)left, *(const char *const *)right);
}

char *shapes_format(const json_t *shapes) {
  const char **names = allocate(json_object_size(shapes), sizeof *names), *name;
  size_t count = 0, index;
  json_t *shape, *size;
  json_object_foreach ((json_t *)shapes, name, shape) names[count++] = name;
  qsort(names, count, sizeof *names, compare_names);

  text_buffer text = {0};
  for (size_t i = 0; i < count; i++) {
    text_printf(&text, "%s%s=", i ? " " : "", names[i]);
    json_array_foreach (json_object_get(shapes, names[i]), index, size)
      text_printf(&text, "%s%" JSON_INTEGER_FORMAT, index ? "x" : "", json_integer_value(size));
  }
  free(names);
  return text_take(&text);
}
