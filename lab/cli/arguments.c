// Sorts a command's words into flags, their values and operands.
#include "cli/arguments.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "cli/help.h"
#include "workloads/axis.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static void add_word(word_list *list, const char *word) {
  list->words = reallocate((void *)list->words, list->count + 1, sizeof *list->words);
  list->words[list->count++] = word;
}

static bool same_name(const char *name, const char *typed, size_t length) {
  if (strlen(name) != length) return false;
  for (size_t i = 0; i < length; i++)
    if (name[i] != typed[i] && !(strchr("-_", name[i]) && strchr("-_", typed[i]))) return false;
  return true;
}

bool flag_is_named(const char *name, const char *spelling) { return same_name(name, spelling, strlen(spelling)); }

bool command_flag_at(const command *self, size_t index, flag *found) {
  for (const flag *row = self->flags; row && row->name; row++)
    if (index-- == 0) {
      *found = *row;
      return true;
    }
  return self->more_flags && self->more_flags(index, found);
}

bool command_find_flag(const command *self, const char *word, flag *found) {
  const char *name = word + strspn(word, "-");
  const size_t length = strcspn(name, "=");
  for (size_t i = 0; name - word == 2 && command_flag_at(self, i, found); i++)
    if (same_name(found->name, name, length)) return true;

  char *typed = string_format("--%.*s", (int)length, name);
  suggestion nearest = {.typed = typed};
  for (size_t i = 0; command_flag_at(self, i, found); i++) {
    char *spelled = flag_spelling(found->name);
    suggestion_consider(&nearest, spelled);
    free(spelled);
  }
  const char *hint = suggestion_hint(&nearest);
  error_set("%s has no flag %.*s%s", self->name, (int)strcspn(word, "="), word, hint[0] ? hint : "; --help lists them");
  free(typed);
  return false;
}

const given_flag *arguments_find(const arguments *given, const char *name) {
  for (size_t i = 0; i < given->flag_count; i++)
    if (flag_is_named(given->flags[i].which.name, name)) return &given->flags[i];
  return NULL;
}

const char *arguments_value(const arguments *given, const char *name, const char *fallback) {
  const given_flag *found = arguments_find(given, name);
  return found && found->values.count ? found->values.words[0] : fallback;
}

bool arguments_count(const arguments *given, const char *name, int64_t most, int64_t *number) {
  char *spelled = flag_spelling(name);
  const axis rule = {.name = spelled, .type = AXIS_INTEGER, .min = 1, .max = most};
  json_t *value = axis_parse(&rule, arguments_value(given, name, "none"));
  const bool ok = value != NULL;
  if (json_is_integer(value)) *number = json_integer_value(value);
  json_decref(value);
  free(spelled);
  return ok;
}

json_t *arguments_list(const arguments *given, const char *name) {
  const given_flag *found = arguments_find(given, name);
  json_t *values = json_array();
  for (size_t i = 0; found && i < found->values.count; i++) {
    char *word = string_copy(found->values.words[i]), *rest = NULL;
    for (const char *piece = strtok_r(word, ", ", &rest); piece; piece = strtok_r(NULL, ", ", &rest))
      json_array_append_new(values, json_string_nocheck(piece));
    free(word);
  }
  return values;
}

static word_list *values_of(arguments *given, flag which) {
  const given_flag *earlier = arguments_find(given, which.name);
  if (earlier) return &given->flags[earlier - given->flags].values;
  given->flags = reallocate(given->flags, given->flag_count + 1, sizeof *given->flags);
  given->flags[given->flag_count] = (given_flag){.which = which};
  return &given->flags[given->flag_count++].values;
}

bool word_is_flag(const char *word) {
  if (word[0] != '-') return false;
  const char *letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_";
  return word[1] == '-' || (isalpha((unsigned char)word[1]) && word[strspn(word, letters)] == '\0');
}

// Reads the flag at `*at` with its values, and leaves `*at` on the last of them.
static bool read_flag(const command *self, arguments *given, size_t *at) {
  const word_list *all = &given->all;
  const char *word = all->words[*at], *equals = strchr(word, '=');
  flag which;
  if (!command_find_flag(self, word, &which)) return false;
  word_list *values = values_of(given, which);
  if (which.arity == TAKES_NONE) return !equals || error_set("%.*s takes no value", (int)(equals - word), word);
  if (which.arity == TAKES_ONE) values->count = 0;

  const size_t before = values->count;
  if (equals) add_word(values, equals + 1);
  while (*at + 1 < all->count && !word_is_flag(all->words[*at + 1]) && !(which.arity == TAKES_ONE && values->count))
    add_word(values, all->words[++*at]);
  if (values->count > before || which.arity == TAKES_ANY) return true;
  return error_set("%s needs a value: %s %s", word, word, which.placeholder ? which.placeholder : "VALUE");
}

static bool check_operands(const command *self, const arguments *given) {
  const word_list *operands = &given->operands;
  if (operands->count > self->max_operands)
    return error_set("unexpected '%s'\nusage: anydim %s %s", operands->words[self->max_operands], self->name,
                     self->usage);
  return operands->count >= self->min_operands || error_set("usage: anydim %s %s", self->name, self->usage);
}

static bool parse(const command *self, arguments *given) {
  word_list *plain = NULL; // where every word goes after "--"
  for (size_t at = 2; at < given->all.count; at++) {
    const char *word = given->all.words[at];
    if (plain)
      add_word(plain, word);
    else if (strcmp(word, "--") == 0)
      plain = self->passes_on ? &given->passed : &given->operands;
    else if (!word_is_flag(word))
      add_word(&given->operands, word);
    else if (!read_flag(self, given, &at))
      return false;
  }
  return check_operands(self, given);
}

static bool asks_for_help(const word_list *all) {
  for (size_t i = 2; i < all->count && strcmp(all->words[i], "--") != 0; i++)
    if (strcmp(all->words[i], "--help") == 0 || strcmp(all->words[i], "-h") == 0) return true;
  return false;
}

exit_status command_run(const command *self, int argc, char **argv) {
  arguments given = {0};
  for (int i = 0; i < argc; i++) add_word(&given.all, argv[i]);

  const bool parsed = parse(self, &given);
  exit_status status = STATUS_DONE;
  if (asks_for_help(&given.all))
    help_print(self, &given);
  else
    status = parsed ? self->run(&given) : error_report(STATUS_USAGE);

  for (size_t i = 0; i < given.flag_count; i++) free((void *)given.flags[i].values.words);
  free(given.flags);
  free((void *)given.all.words);
  free((void *)given.operands.words);
  free((void *)given.passed.words);
  return status;
}
