// Evaluates formulas. A size comes from the first of: a family's `:=`, the config, a family's `=`, and its rule.
#include "advise/sizes.h"

#include "base/memory.h"
#include "workloads/axis.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const int64_t LARGEST_RESULT = INT64_C(1) << 40;

static int64_t fail(sizer *self) {
  self->failed = true;
  return 0;
}

// The formula that `name` and then `sign` introduce, in the settings of the tower or else of its family; or NULL.
static const char *find_setting(const tower *stack, const char *name, const char *sign) {
  const char *const lists[] = {stack->settings, stack->kind->settings}, *found = NULL;
  const size_t length = strlen(name);
  for (size_t i = 0; !found && i < COUNT_OF(lists); i++)
    for (const char *at = lists[i]; at; at = next_word(at)) // the last of a list wins
      if (strncmp(at, name, length) == 0 && strncmp(at + length, sign, strlen(sign)) == 0)
        found = at + length + strlen(sign);
  return found;
}

// "../key" is a key of the whole model's config.
static const json_t *value_at(const model *whole, const tower *stack, const char *key) {
  const bool is_outer = strncmp(key, "../", 3) == 0;
  if (is_outer && (!whole || !stack->section)) return NULL;
  char *name = string_format("%.*s", (int)strcspn(key + 3 * is_outer, " "), key + 3 * is_outer);
  const json_t *value = json_object_get(is_outer ? whole->config : stack->config, name);
  free(name);
  return value;
}

// The first of its keys that has a value, or else that is there, or else that the family uses.
static const char *choose_key(const model *whole, const tower *stack, const size_rule *rule) {
  const char *chosen = rule->keys;
  int best = 0;
  for (const char *key = rule->keys; key; key = next_word(key)) {
    const json_t *value = value_at(whole, stack, key);
    const int rank = value ? 3 - json_is_null(value) : has_word(stack->kind->own_keys, key);
    if (rank > best) chosen = key;
    if (rank > best) best = rank;
  }
  return chosen;
}

char *size_key(const tower *stack, const size_rule *rule) {
  const char *key = choose_key(NULL, stack, rule);
  const int length = (int)strcspn(key, " ");
  if (strncmp(key, "../", 3) == 0) return string_format("%.*s", length - 3, key + 3);
  return string_format("%s%s%.*s", stack->section ? stack->section : "", stack->section ? "." : "", length, key);
}

static int64_t read_value(sizer *self, const size_rule *rule, const json_t *value, const char *key) {
  if (rule->counts_items) return (int64_t)(json_array_size(value) + json_object_size(value));
  const axis as_flag = {.name = key, .type = AXIS_FLAG, .fallback = "no"};
  const axis as_number = {
      .name = key, .type = AXIS_INTEGER, .fallback = "0", .min = rule->is_essential, .max = INT32_MAX};
  const bool is_size = rule->is_essential || rule->sharding != WHOLE || rule->change != CHANGE_NONE;
  json_t *number = is_size ? NULL : axis_convert(&as_flag, value);
  if (!number) number = axis_convert(&as_number, value);
  const int64_t size = number ? json_integer_value(number) + json_is_true(number) : fail(self);
  json_decref(number);
  return size;
}

static int64_t read_or_assume(sizer *self, const size_rule *rule, const char *key) {
  const json_t *value = value_at(self->whole, self->stack, choose_key(self->whole, self->stack, rule));
  const char *formula = find_setting(self->stack, rule->name, ":=");
  const bool is_fixed = formula != NULL;
  if (!is_fixed && value && !json_is_null(value)) return read_value(self, rule, value, key);

  const char *by_family = value && rule->formula ? NULL : find_setting(self->stack, rule->name, "=");
  if (!formula) formula = by_family ? by_family : rule->formula;
  if (!formula || (rule->is_essential && !self->stack->section)) {
    error_set(value ? "%s is null" : "the key %s is missing", key);
    return fail(self);
  }
  sizer unsharded = *self;
  unsharded.unsharded = true;
  const int64_t size = size_of(&unsharded, formula);
  self->failed = unsharded.failed;
  const bool matters = by_family || rule->sharding != WHOLE || rule->change != CHANGE_NONE;
  if (self->takes_notes && !is_fixed && matters && size > 0)
    json_object_set_new(self->whole->defaults, key, json_integer(size));
  return size;
}

static int64_t share_of(sizer *self, const size_rule *rule, int64_t size, const char *key) {
  const int64_t shards = self->setting.shards;
  if (rule->sharding == WHOLE) return size;
  if (size % shards == 0) return size / shards;
  if (rule->sharding == SPLIT_OR_REPLICATE && shards % size == 0) {
    if (self->takes_notes)
      model_note(self->whole, "%s is %" PRId64 ", fewer than the shards, so each shard has a copy of one.", key, size);
    return 1;
  }
  if (rule->sharding == SPLIT_PADDED) {
    if (self->takes_notes)
      model_note(self->whole, "%s is padded from %" PRId64 " to %" PRId64 ", for the shards to divide it.", key, size,
                 (size / shards + 1) * shards);
    return size / shards + 1;
  }
  error_set("--tp %" PRId64 " does not divide %s, which is %" PRId64, shards, key, size);
  return fail(self);
}

static int64_t apply_rule(sizer *self, const size_rule *rule) {
  if (!rule->keys) {
    const char *formula = find_setting(self->stack, rule->name, "=");
    return formula || !rule->compute ? size_of(self, formula ? formula : rule->formula) : rule->compute(self);
  }
  const resize *changed = self->changed;
  if (!self->unsharded && changed && changed->rule == rule && changed->stack->config == self->stack->config &&
      changed->stack->kind == self->stack->kind)
    return changed->size;
  char *key = size_key(self->stack, rule);
  int64_t size = read_or_assume(self, rule, key);
  if (!self->unsharded) size = share_of(self, rule, size, key);
  free(key);
  return size;
}

static int64_t factor_of(sizer *self, const char *text, size_t length) {
  if (text[0] == '!') return !factor_of(self, text + 1, length - 1);
  if (isdigit((unsigned char)text[0])) return strtol(text, NULL, 10);
  if (strncmp(text, "text.", 5) == 0) {
    sizer first = *self;
    first.stack = &self->whole->towers[0];
    const int64_t size = factor_of(&first, text + 5, length - 5);
    self->failed = first.failed;
    return size;
  }
  for (const size_rule *rule = SIZE_RULES; rule->name; rule++)
    if (strncmp(rule->name, text, length) == 0 && !rule->name[length]) return apply_rule(self, rule);
  abort(); // a mistake in one of the tables
}

int64_t size_of(sizer *self, const char *formula) {
  int64_t sum = 0, product = 1;
  for (char sign = '+'; !self->failed;) {
    const size_t length = strcspn(formula, "+-*/ ");
    if (sign == '+' || sign == '-') product = sign == '+' ? 1 : -1;
    const int64_t factor = product == 0 ? 1 : factor_of(self, formula, length);
    if (self->failed) break;
    if (sign == '/' ? factor == 0 : factor > LARGEST_RESULT / (llabs(product) + 1)) {
      error_set("its sizes are too large, or one that must not be is 0");
      return fail(self);
    }
    product = sign == '/' ? product / factor : product * factor;
    sign = formula[length];
    formula += length + 1;
    if (sign != '*' && sign != '/') sum += product;
    if (sign == '\0' || sign == ' ') return sum;
  }
  return 0;
}
