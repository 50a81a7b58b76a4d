// Lists the alternatives, and measures the model as it is.
#include "advise/survey.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "spec/values.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_MULTIPLE = 8, LARGEST_MULTIPLE = 256, MOST_VARIED_VALUES = 1000 };

static bool same_cases(const operation_list *a, const operation_list *b) {
  bool same = a->count == b->count;
  for (size_t i = 0; same && i < a->count; i++)
    same = json_equal(a->items[i].values, b->items[i].values) && a->items[i].count == b->items[i].count;
  return same;
}

static void add_alternative(pass *self, alternative added, const char *key) {
  added.key = string_copy(key);
  self->alternatives = reallocate(self->alternatives, self->alternative_count + 1, sizeof added);
  self->alternatives[self->alternative_count++] = added;
}

// Adds the alternatives for one size: its value on a shard, rounded up to a multiple of each power of two. One of twice
// the size or more is left out, since it could hardly be faster.
static void add_nearby_sizes(pass *self, const model *whole, const tower *stack, size_name name) {
  const size_rule *rule = &SIZE_RULES[name];
  sizer local = {whole, stack, self->setting, .changed = NULL}, global = local;
  global.unsharded = true;
  const int64_t size = size_of(&local, name), shards = rule->sharding == WHOLE ? 1 : self->setting.shards;
  char *key = size_key(stack, name);
  int64_t last = size;
  for (int64_t multiple = SMALLEST_MULTIPLE; multiple <= LARGEST_MULTIPLE; multiple *= 2) {
    const resize changed = {stack, name, (size + multiple - 1) / multiple * multiple};
    if (changed.size == last || changed.size >= 2 * size) continue;
    last = changed.size;
    alternative next = {.from = size_of(&global, name), .to = changed.size * shards, .kind = rule->change};
    if (operations_derive(whole, self->setting, &changed, &next.operations) &&
        !same_cases(&next.operations, &self->operations))
      add_alternative(self, next, key);
    else
      operations_free(&next.operations);
  }
  free(key);
}

// A model can have hundreds of widths, so each is tried only at the multiples that kernels' tiles and vectors have.
static void add_nearby_widths(pass *self, const model *whole, const width *varied) {
  enum { LARGEST_TILE = 64 };
  int64_t last = varied->size;
  for (int64_t multiple = SMALLEST_MULTIPLE; multiple <= LARGEST_TILE; multiple *= 2) {
    const int64_t size = (varied->size + multiple - 1) / multiple * multiple;
    if (size == last || size >= 2 * varied->size) continue;
    last = size;
    alternative next = {.from = varied->size, .to = size, .kind = varied->kind};
    if (operations_derive_wider(whole, self->setting, &self->operations, varied, size, &next.operations))
      add_alternative(self, next, varied->key);
  }
}

static void add_all_nearby_widths(pass *self, const model *whole) {
  for (size_t i = 0; i < whole->weights->block_count; i++) {
    size_t count;
    width *widths = block_widths(whole, &whole->weights->blocks[i], &count);
    for (size_t w = 0; w < count; w++) add_nearby_widths(self, whole, &widths[w]);
    widths_free(widths, count);
  }
}

static void add_all_nearby_sizes(pass *self, const model *whole) {
  for (const tower *stack = whole->towers; stack < whole->towers + whole->tower_count; stack++) {
    if (stack > whole->towers && stack->config == stack[-1].config && stack->kind == stack[-1].kind) continue;
    for (size_name name = NO_SIZE; name < SIZE_NAME_COUNT; name++)
      if (SIZE_RULES[name].change != CHANGE_NONE) add_nearby_sizes(self, whole, stack, name);
  }
}

// The tower and size that a key names, with or without its section. False, with an error, if there is none.
static bool find_varied(const model *whole, const char *key, resize *found) {
  suggestion nearest = {.typed = key};
  for (const tower *stack = whole->towers; stack < whole->towers + whole->tower_count; stack++)
    for (size_name name = NO_SIZE; name < SIZE_NAME_COUNT; name++) {
      const size_rule *rule = &SIZE_RULES[name];
      if (!rule->keys || rule->counts_items || rule->keys[0] == '.') continue;
      char *spelled = size_key(stack, name);
      const bool is_it = strcmp(spelled, key) == 0 || has_word(rule->keys, key);
      suggestion_consider(&nearest, spelled);
      free(spelled);
      *found = (resize){stack, name, 0};
      if (is_it) return true;
    }
  return error_set("--vary: '%s' is no size that advise reads%s", key, suggestion_hint(&nearest));
}

// Derives the operators as if the key had been edited in the config, so that sizes that depend on it change too. False,
// with an error, if the edited config is invalid.
static bool derive_edited(const pass *self, const model *whole, resize varied, const char *key, operation_list *list) {
  json_t *config = json_deep_copy(whole->config), *section = config;
  if (varied.stack->section) {
    if (!json_is_object(json_object_get(config, varied.stack->section)))
      json_object_set_new(config, varied.stack->section, json_object());
    section = json_object_get(config, varied.stack->section);
    key += strlen(varied.stack->section) + 1;
  }
  json_object_set_new(section, key, json_integer(varied.size));
  model edited;
  bool ok = model_read(config, &edited);
  edited.tower_count = whole->tower_count; // a tower that was left out stays so
  ok = ok && operations_derive(&edited, self->setting, NULL, list);
  model_free(&edited);
  return ok;
}

static json_t *parse_values(const char *key, const char *text) {
  const axis rule = {.name = key, .type = AXIS_INTEGER, .fallback = "1", .min = 1, .max = INT32_MAX};
  json_t *items = json_array(), *values = NULL;
  char *list = string_copy(text), *rest = NULL;
  bool ok = true;
  for (const char *item = strtok_r(list, ", ", &rest); ok && item; item = strtok_r(NULL, ", ", &rest))
    ok = json_array_append_new(items, item_parse(&rule, item)) == 0;
  const int64_t count = ok ? items_count(&rule, items) : 0;
  if (ok && (count < 1 || count > MOST_VARIED_VALUES))
    ok = error_set("%s has %" PRId64 " values, and takes 1 to %d", key, count, MOST_VARIED_VALUES);
  if (ok) values = items_expand(&rule, items);
  if (!ok) error_set("--vary: %s", error_message());
  json_decref(items);
  free(list);
  return values;
}

static bool add_varied(pass *self, const model *whole, resize varied, const json_t *values) {
  sizer global = {whole, varied.stack, self->setting, .unsharded = true};
  const int64_t present = size_of(&global, varied.name);
  char *key = size_key(varied.stack, varied.name), *first_cause = NULL;
  size_t refused = 0;
  for (size_t i = 0; i < json_array_size(values); i++) {
    varied.size = json_integer_value(json_array_get(values, i));
    alternative next = {.from = present, .to = varied.size, .kind = CHANGE_DESIGN};
    if (derive_edited(self, whole, varied, key, &next.operations))
      add_alternative(self, next, key);
    else if (refused++ == 0)
      first_cause = string_copy(error_message());
  }
  if (refused)
    model_note(whole, "%zu of the values of %s are left out, the first because %s.", refused, key, first_cause);
  const bool ok = self->alternative_count > 0 || error_set("--vary: no value of %s is possible: %s", key, first_cause);
  free(first_cause);
  free(key);
  return ok;
}

static bool changes_any_case(const survey *self) {
  for (const pass *at = self->passes; at < self->passes + self->pass_count; at++)
    for (size_t i = 0; i < at->alternative_count; i++)
      if (!same_cases(&at->alternatives[i].operations, &at->operations)) return true;
  return false;
}

static bool plan_variation(survey *self, const char *vary) {
  if (self->whole->weights)
    return error_set("--vary edits the config, and this model's shapes are from its weights. "
                     "--config-only goes by the config instead");
  const char *equals = strchr(vary, '=');
  if (!equals) return error_set("--vary is '%s', not KEY=VALUES, such as intermediate_size=10240..12288:64", vary);
  char *key = string_format("%.*s", (int)(equals - vary), vary);
  resize varied;
  json_t *values = find_varied(self->whole, key, &varied) ? parse_values(key, equals + 1) : NULL;
  bool ok = values != NULL;
  for (size_t i = 0; ok && i < self->pass_count; i++) ok = add_varied(&self->passes[i], self->whole, varied, values);
  ok = ok && (changes_any_case(self) || error_set("--vary: those values of %s change no shape of this model", key));
  json_decref(values);
  free(key);
  return ok;
}

bool survey_plan(survey *self, const model *whole, scenario setting, unsigned phases, const char *vary) {
  *self = (survey){.whole = whole, .varies = vary != NULL};
  for (setting.when = 0; setting.when < PHASE_COUNT; setting.when++) {
    if (!(phases >> setting.when & 1)) continue;
    pass *next = &self->passes[self->pass_count];
    *next = (pass){.setting = setting};
    if (!operations_derive(whole, setting, NULL, &next->operations)) return false;
    if (next->operations.count == 0) {
      model_note(whole, "The model generates no tokens, so it has no decode phase.");
      continue;
    }
    next->scaled = allocate(next->operations.count, sizeof(downscaling));
    next->alternatives = allocate(1, sizeof(alternative));
    self->pass_count++;
    if (!vary) (whole->weights ? add_all_nearby_widths : add_all_nearby_sizes)(next, whole);
  }
  if (self->pass_count == 0) return error_set("the model generates no tokens, so it has no decode phase");
  return !vary || plan_variation(self, vary);
}

void survey_free(survey *self) {
  for (pass *at = self->passes; at < self->passes + self->pass_count; at++) {
    for (size_t i = 0; i < at->alternative_count; i++) {
      operations_free(&at->alternatives[i].operations);
      free(at->alternatives[i].key);
    }
    operations_free(&at->operations);
    free(at->alternatives);
    free(at->scaled);
  }
  *self = (survey){0};
}

// Adds the list's cases to `set`, skipping those that it shares with the list `added`, which may be NULL.
static void add_cases(json_t *set, const operation_list *list, const operation_list *added) {
  for (size_t i = 0; i < list->count; i++) {
    if (added && i < added->count && added->items[i].values == list->items[i].values) continue;
    char *key = json_dumps(list->items[i].values, JSON_COMPACT);
    json_object_set(set, key, json_true());
    free(key);
  }
}

size_t survey_count_cases(const survey *self) {
  json_t *set = json_object();
  for (const pass *at = self->passes; at < self->passes + self->pass_count; at++) {
    add_cases(set, &at->operations, NULL);
    for (size_t i = 0; i < at->alternative_count; i++) add_cases(set, &at->alternatives[i].operations, &at->operations);
  }
  const size_t count = json_object_size(set);
  json_decref(set);
  return count;
}

static unsigned axes_in_question(const pass *self, const operation *op) {
  unsigned bits = 0;
  const size_t place = (size_t)(op - self->operations.items);
  for (size_t i = 0; i < self->alternative_count; i++) {
    const operation_list *list = &self->alternatives[i].operations;
    if (place < list->count && list->items[place].values == op->values) continue;
    const operation *other = operation_find(list, op->name);
    if (other) bits |= varied_axes(op, other);
  }
  return bits;
}

// The downscaling of an earlier operator with the same case, so that the two are measured as one; or NULL.
static const downscaling *earlier_downscaling(const survey *self, const operation *op) {
  for (const pass *at = self->passes;; at++)
    for (size_t i = 0; i < at->operations.count; i++)
      if (json_equal(at->operations.items[i].values, op->values))
        return &at->operations.items[i] == op ? NULL : &at->scaled[i];
}

void survey_measure(survey *self, meter *gauge) {
  size_t cases_left = survey_count_cases(self);
  for (pass *at = self->passes; at < self->passes + self->pass_count; at++)
    for (size_t i = 0; i < at->operations.count; i++) {
      const operation *op = &at->operations.items[i];
      const downscaling *earlier = earlier_downscaling(self, op);
      at->scaled[i] = earlier ? *earlier : meter_fit(gauge, op, axes_in_question(at, op), cases_left--);
      meter_measure(gauge, pass_scaled_operator(at, op), true);
    }
}

scaled_operator pass_scaled_operator(const pass *self, const operation *op) {
  const operation *namesake = operation_find(&self->operations, op->name);
  return (scaled_operator){op, namesake ? self->scaled[namesake - self->operations.items] : (downscaling){0},
                           self->setting.when};
}

double pass_ms(const pass *self, const meter *gauge, const operation *op, const char **label) {
  const json_t *labels = meter_labels(gauge);
  for (size_t i = 0; i < json_array_size(labels); i++) {
    *label = json_string_value(json_array_get(labels, i));
    const double ms = meter_ms(gauge, pass_scaled_operator(self, op), *label);
    if (ms > 0) return ms;
  }
  return NAN;
}
