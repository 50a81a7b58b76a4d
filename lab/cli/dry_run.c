// Lists what a run would measure.
#include "cli/dry_run.h"

#include "base/text.h"
#include "report/wording.h"
#include "results/journal.h"
#include "results/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct listing {
  text_buffer heading; // of the latest case
  size_t case_count, record_count;
  double seconds, most_bytes;
} listing;

bool print_record_lines(void *unused, json_t *records) {
  (void)unused;
  for (size_t i = 0; i < json_array_size(records); i++) {
    if (field_is(json_array_get(records, i), "phase", "confirm")) continue;
    char *line = record_line(json_array_get(records, i));
    puts(line);
    free(line);
  }
  return fflush(stdout) == 0 || error_set_errno("cannot write to standard output");
}

static void add_estimates(text_buffer *line, double seconds, double bytes) {
  if (seconds < 120)
    text_printf(line, "%7.1f s  ", seconds);
  else
    text_printf(line, seconds < 7200 ? "%7.1f min" : "%7.1f h  ", seconds < 7200 ? seconds / 60 : seconds / 3600);
  text_printf(line, bytes < 1e9 ? " %7.1f MB" : " %7.1f GB", bytes < 1e9 ? bytes / 1e6 : bytes / 1e9);
}

static void print_heading_if_new(listing *self, const json_t *records) {
  const json_t *first = json_array_get(records, 0);
  text_buffer heading = {0};
  if (!field_is(first, "experiment", field_text(first, "workload")))
    text_printf(&heading, "%s: ", field_text(first, "experiment"));
  text_printf(&heading, "%s on %s, by", field_text(first, "workload"), field_text(first, "device"));
  for (size_t i = 0; i < json_array_size(records); i++)
    text_printf(&heading, "%s %s", i ? "," : "", field_text(json_array_get(records, i), "impl"));
  if (strcmp(text_string(&heading), text_string(&self->heading)) != 0) {
    if (self->case_count) putchar('\n');
    print_line(stdout, "", text_string(&heading));
  }
  text_free(&self->heading);
  self->heading = heading;
}

// Sizes are shown even at their defaults, unless they only follow a twin.
static void add_case(text_buffer *line, const json_t *record) {
  const workload *work = workload_find(field_text(record, "workload"));
  const json_t *values = json_object_get(record, "case");
  json_t *changed = workload_abbreviate(work, values);
  for (const axis *which = work->axes; which->name; which++) {
    const bool always = which->type == AXIS_DTYPE || (which->type == AXIS_INTEGER && which->fallback);
    if (!always && !json_object_get(changed, which->name)) continue;
    char *text = axis_format(json_object_get(values, which->name));
    text_printf(line, "  %s %s", which->name, text);
    free(text);
  }
  json_decref(changed);
}

static bool add_seconds(void *total, json_t *records) {
  for (size_t i = 0; i < json_array_size(records); i++)
    *(double *)total += fmax(0, field_number(json_array_get(records, i), "estimated_seconds"));
  return true;
}

static bool list_case(void *user_data, json_t *records) {
  listing *self = user_data;
  if (json_array_size(records) == 0) return true;
  double seconds = 0, bytes = 0;
  add_seconds(&seconds, records);
  for (size_t i = 0; i < json_array_size(records); i++)
    bytes = fmax(bytes, field_number(json_array_get(records, i), "estimated_memory_bytes"));
  print_heading_if_new(self, records);
  text_buffer line = {0};
  add_estimates(&line, seconds, bytes);
  add_case(&line, json_array_get(records, 0));
  print_line(stdout, "", text_string(&line));
  text_free(&line);

  self->case_count++;
  self->record_count += json_array_size(records);
  self->seconds += seconds;
  self->most_bytes = fmax(self->most_bytes, bytes);
  return true;
}

exit_status dry_run(runner *measurer, bool as_json) {
  listing self = {0};
  const bool ok = runner_estimate(measurer, as_json ? print_record_lines : list_case, &self);
  if (ok && !as_json) {
    text_buffer total = {0};
    add_estimates(&total, self.seconds, self.most_bytes);
    printf("\n%s  in all, for %zu case%s and %zu record%s\n", text_string(&total), self.case_count,
           plural(self.case_count), self.record_count, plural(self.record_count));
    text_free(&total);
  }
  text_free(&self.heading);
  return ok ? STATUS_DONE : error_report(STATUS_FAILED);
}

void warn_if_long(runner *measurer) {
  double seconds = 0;
  if (runner_estimate(measurer, add_seconds, &seconds) && seconds > 2 * 3600)
    warning("this run will take about %.0f hours; --dry-run shows where they go, and --time shortens it",
            seconds / 3600);
}
