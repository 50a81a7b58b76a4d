// Counts a study's records, and says what its runs lacked or changed.
#include "report/summary.h"

#include "base/shell.h"
#include "report/wording.h"
#include "results/record.h"

static bool is_scaled(const study *whole) {
  for (const section *part = whole->sections; part < whole->sections + whole->section_count; part++)
    for (size_t i = 0; i < whole->run_count; i++)
      if (json_is_true(json_object_get(stored_run_experiment(&whole->runs[i], part->experiment), "scaled")))
        return true;
  return false;
}

static void add_if_unfinished(text_buffer *text, const study *whole, const stored_run *run) {
  size_t measured = 0;
  for (const section *part = whole->sections; part < whole->sections + whole->section_count; part++)
    for (size_t i = 0; i < part->case_count; i++) measured += part->cases[i].run == run;
  if (measured >= run->planned_cases) return;
  text_printf(text, "Only %zu of %zu cases were measured; anydim run --resume ", measured, run->planned_cases);
  shell_quote(text, run->folder);
  text_add(text, " does the rest. ");
}

static void add_gpus(text_buffer *text, const stored_run *run) {
  const char *device;
  json_t *card;
  json_object_foreach (json_object_get(run->environment, "gpus"), device, card) {
    if (json_is_true(json_object_get(card, "emulated")))
      text_printf(text, " The device %s was the GPU emulator: its answers were checked, and it has no speed.", device);
    else
      text_printf(text, " The device %s was the %s.", device, field_text(card, "name"));
  }
}

void add_study_summary(text_buffer *text, const study *whole) {
  for (size_t i = 0; i < whole->run_count; i++) add_if_unfinished(text, whole, &whole->runs[i]);
  size_t total = 0;
  const char *status, *separator = ": ";
  json_t *count;
  json_object_foreach (whole->counts, status, count) total += (size_t)json_integer_value(count);
  text_printf(text, "%zu record%s", total, plural(total));
  json_object_foreach (whole->counts, status, count) {
    if (json_integer_value(count) == 0) continue;
    text_printf(text, "%s%" JSON_INTEGER_FORMAT " ", separator, json_integer_value(count));
    add_axis_name(text, status);
    separator = ", ";
  }
  text_add_char(text, '.');
  for (size_t i = 0; i < whole->run_count; i++) add_gpus(text, &whole->runs[i]);
  if (is_scaled(whole)) text_add(text, " The sizes are scaled down for a CPU; --full runs those meant for a GPU.");
}

void add_section_scope(text_buffer *text, const section *part) {
  add_values(text, part->axes.fixed);
  size_t left = json_object_size(part->axes.varying);
  const char *name, *separator = json_object_size(part->axes.fixed) ? ", over " : "over ";
  json_t *label;
  json_object_foreach (part->axes.varying, name, label) {
    text_add(text, separator);
    add_axis_name(text, json_string_value(label));
    separator = --left == 1 ? " and " : ", ";
  }
}
