// anydim compare: compares a run with an earlier one, and measures again the cases that look slower.
#include "cli/commands.h"

#include "base/clock.h"
#include "base/memory.h"
#include "measure/runner.h"
#include "report/comparison.h"
#include "report/repeat.h"
#include "results/environment.h"
#include "results/record.h"
#include "spec/settings.h"
#include "spec/values.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct review {
  stored_run runs[2]; // old, new
  comparison *pairs;
  size_t count;
  double threshold;
  json_t *remeasured; // records
} review;

// The open suspects as a plan: an experiment for each, in the order in which their records will come.
typedef struct retrial {
  experiment *experiments;
  comparison **pairs;
  size_t count, next;
  json_t *records; // keeps them, for the pairs to point to
} retrial;

static void add_experiment(retrial *trial, const stored_run *run, comparison *pair) {
  const json_t *record = pair->after;
  const workload *work = record_workload(record);
  json_t *values = work ? workload_complete(work, json_object_get(record, "case")) : NULL;
  if (!values) return; // of a later version
  text_buffer impl = {0};
  add_impl_argument(&impl, record);
  trial->pairs[trial->count] = pair;
  trial->experiments[trial->count++] = (experiment){
      .name = field_text(record, "experiment"),
      .work = work,
      .device = field_text(record, "device"),
      .cases = json_pack("[o]", values),
      .impls = json_pack("[s]", text_string(&impl)),
      .budget = part_to_budget(stored_run_part(run, record)),
  };
  text_free(&impl);
}

static bool take_records(void *user_data, json_t *records) {
  retrial *trial = user_data;
  comparison *pair = trial->pairs[trial->next++];
  const json_t *record = json_array_get(records, 0);
  json_array_extend(trial->records, records);
  // Only a time or a wrong answer counts. Any other failure may be no fault of the implementation: its file may have
  // moved since the run.
  if (record_is_ok(record) || field_is(record, "status", "wrong"))
    comparison_add(pair, record);
  else
    warning("%s could not be measured again: %s", field_text(record, "impl"), field_text(record, "reason"));
  return true;
}

// The settings that the run had. The thread count and the instruction set may have come from its environment, not its
// flags.
static run_settings settings_of(const stored_run *run) {
  run_settings settings = options_to_settings(json_object_get(run->config, "options"));
  settings.threads = json_integer_value(json_object_get(run->environment, "threads"));
  settings.isa = json_string_value(json_object_get(run->environment, "isa"));
  for (size_t i = 0; i < json_array_size(run->journal); i++)
    if (field_is(json_array_get(run->journal, i), "isa", "sm_90a")) settings.isa = "sm_90a";
  settings.wrap = NULL;
  return settings;
}

static size_t count_open(const review *self) {
  size_t open = 0;
  for (size_t i = 0; i < self->count; i++) open += comparison_is_open(&self->pairs[i], self->threshold);
  return open;
}

// Measures each open suspect once, in fresh processes. STATUS_FAILED comes with an error.
static exit_status measure_once(review *self) {
  retrial trial = {allocate(self->count, sizeof(experiment)),
                   (comparison **)allocate(self->count, sizeof(comparison *)), 0, 0, self->remeasured};
  for (size_t i = 0; i < self->count; i++)
    if (comparison_is_open(&self->pairs[i], self->threshold)) add_experiment(&trial, &self->runs[1], &self->pairs[i]);
  const run_plan plan = {
      .settings = settings_of(&self->runs[1]), .experiments = trial.experiments, .experiment_count = trial.count};
  runner *fresh = runner_create(&plan);
  const exit_status status = fresh ? runner_run_cases(fresh, take_records, &trial) : STATUS_FAILED;
  runner_destroy(fresh);
  for (size_t i = 0; i < trial.count; i++) {
    json_decref(trial.experiments[i].cases);
    json_decref(trial.experiments[i].impls);
  }
  free(trial.experiments);
  free((void *)trial.pairs);
  return status;
}

static bool can_measure_here(const stored_run *run) {
  json_t *here = environment_describe(0, NULL, NULL);
  const bool same = here && is_same_setup(run->environment, here);
  json_decref(here);
  // The paths in python:FILE:FUNCTION and anydim@DIR start from where the run was made.
  const char *directory = field_text(run->config, "directory");
  if (same && directory[0] && chdir(directory) != 0) warning("%s is gone, so paths start from here", directory);
  return same;
}

// False if the user interrupted it.
static bool measure_suspects(review *self) {
  if (count_open(self) == 0) return true;
  exit_status status = can_measure_here(&self->runs[1]) ? STATUS_DONE : STATUS_FAILED;
  for (int pass = 0; pass < REMEASUREMENTS && status == STATUS_DONE && count_open(self) > 0; pass++) {
    fprintf(stderr, "Measuring %zu suspect%s again (%d of %d)\n", count_open(self), plural(count_open(self)), pass + 1,
            REMEASUREMENTS);
    if (pass > 0) clock_sleep(REMEASUREMENT_GAP_SECONDS); // longer than most spells of noise
    status = measure_once(self);
  }
  if (status == STATUS_FAILED)
    warning("cannot measure %s again: %s. A slower case is only a suspect, unless it is twice as slow",
            self->runs[1].folder, error_message());
  return status != STATUS_INTERRUPTED;
}

static exit_status judge(review *self, const arguments *given) {
  size_t matched = 0;
  for (size_t i = 0; i < self->count; i++) matched += record_is_ok(self->pairs[i].before) && self->pairs[i].after;
  if (!arguments_find(given, "no-remeasure") && !measure_suspects(self)) return STATUS_INTERRUPTED;

  if (arguments_find(given, "json"))
    comparison_print_json(self->pairs, self->count, self->threshold, stdout);
  else
    comparison_print(self->runs, self->pairs, self->count, self->threshold, stdout);
  const size_t failures =
      comparison_report_failures(self->pairs, self->count, self->threshold, arguments_find(given, "strict") != NULL);
  if (matched > 0) return failures > 0 ? STATUS_FAILED : STATUS_DONE;
  error_set("no case matches: nothing that is ok in %s is in %s, under the same experiment, device and implementation",
            self->runs[0].folder, self->runs[1].folder);
  return error_report(STATUS_FAILED);
}

static exit_status run_compare(const arguments *given) {
  review self = {.remeasured = json_array()};
  const bool ok = (percent_parse(arguments_value(given, "threshold", "10%"), &self.threshold) ||
                   error_set("--threshold: %s", error_message())) &&
                  stored_run_load(given->operands.words[0], NULL, &self.runs[0]) &&
                  stored_run_load(given->operands.words[1], NULL, &self.runs[1]);
  if (ok) self.pairs = comparisons_create(&self.runs[0], &self.runs[1], &self.count);
  const exit_status status = ok ? judge(&self, given) : error_report(STATUS_USAGE);
  free(self.pairs);
  json_decref(self.remeasured);
  stored_run_free(&self.runs[0]);
  stored_run_free(&self.runs[1]);
  return status;
}

static const flag FLAGS[] = {
    {"threshold", TAKES_ONE, "10%", "how much longer a case's minimum may be (default: 10%)"},
    {"no-remeasure", TAKES_NONE, NULL, "judge from the records alone, and run nothing"},
    {"strict", TAKES_NONE, NULL, "exit with 1 for a suspect too, and for a case that was too disturbed to judge"},
    {"json", TAKES_NONE, NULL, "print a line of JSON for each case in place of the tables"},
    {0},
};

const command compare_command = {
    .name = "compare",
    .summary = "find regressions between two runs",
    .usage = "OLD_RUN NEW_RUN [FLAG...]",
    .description = "Holds each case's least time in NEW_RUN against that in OLD_RUN, and lists how their environments "
                   "differ. A case that is over the threshold is measured twice more, and is slower only if it stays "
                   "so. That takes the machine and the build that made NEW_RUN; elsewhere it is only a suspect, unless "
                   "it is twice as slow. Exits with 1 if a case is slower, if one that was ok no longer is, or if no "
                   "case matches.",
    .examples = "anydim compare results/quick/before results/quick/after\n"
                "anydim compare results/gemm/v1 results/gemm/v2 --threshold 25% --json",
    .flags = FLAGS,
    .min_operands = 2,
    .max_operands = 2,
    .operand_kinds = OPERAND_PATH,
    .run = run_compare,
};
