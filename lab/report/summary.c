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
    for (size_t i = 0; i < part->case_count; i++)
      measured += part->cases[i].run == run && !record_is_partial(part->cases[i].results[0].record);
  const size_t planned = whole->planned_cases[run - whole->runs];
  if (measured >= planned) return;
  text_printf(text, "Only %zu of %zu cases were finished; anydim run --resume ", measured, planned);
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

static size_t count_disturbed(const study *whole) {
  size_t count = 0;
  for (const section *part = whole->sections; part < whole->sections + whole->section_count; part++)
    for (const measured_case *at = part->cases; at < part->cases + part->case_count; at++)
      for (size_t i = 0; i < at->result_count; i++) count += record_is_disturbed(at->results[i].record);
  return count;
}

void warn_if_disturbed(const study *whole) {
  const size_t count = count_disturbed(whole);
  if (count > 0)
    warning("%zu record%s stayed disturbed, by other work on the machine, and support%s no finding", count,
            plural(count), count == 1 ? "s" : "");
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
  if (count_disturbed(whole) > 0)
    text_printf(text, " Of those that are ok, %zu stayed disturbed.", count_disturbed(whole));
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
