// Makes a case's inputs, and changes them between turns to catch an implementation that returns a cached result.
#include "measure/case_data.h"

#include "base/memory.h"
#include "base/text.h"
#include "reference/element.h"
#include "reference/random.h"
#include "workloads/views.h"

#include <math.h>
#include <stdlib.h>

// In elements. Only the end of a longer row is changed between turns, so that the change takes under a millisecond.
enum { MOST_CHANGED = 1 << 15 };

void case_data_open(case_data *self, testbed *lab, const experiment *origin, json_t *values) {
  *self = (case_data){origin, testbed_device(lab, origin->device), origin->budget, .now = {.count = 1},
                      .task = problem_create(origin->work, values)};
  // The emulator's times mean nothing, so one round is enough to exercise all the code.
  if (self->where->is_emulated) self->budget = (time_budget){.iterations = 1};
}

char *case_title(const char *title, const workload *work, const json_t *values) {
  text_buffer text = {0};
  text_add(&text, title);
  json_t *brief = workload_abbreviate(work, values), *value;
  const char *name;
  json_object_foreach (brief, name, value) {
    char *word = axis_format(value);
    text_printf(&text, " %s=%s", name, word);
    free(word);
  }
  json_decref(brief);
  return text_take(&text);
}

void case_data_close(case_data *self) {
  for (size_t i = 0; i < COUNT_OF(self->keys); i++) {
    expectation_destroy(self->keys[i].expected);
    expectation_destroy(self->keys[i].after_change);
  }
  json_decref(self->simplified.values);
  free(self->original_row);
  problem_destroy(self->task);
}

static bool is_simplified(const variant *row) { return row && row->ignored_axes; }

void case_data_admit(case_data *self, const variant *row) {
  if (is_simplified(row) && !self->simplified.values) self->simplified = problem_without(self->task, row->ignored_axes);
}

const expectation *case_data_expectation(const case_data *self, const variant *row) {
  const answer_key *key = &self->keys[is_simplified(row)];
  return key->after_change ? key->after_change : key->expected;
}

void case_data_fill(case_data *self, testbed *lab, size_t offset, bool every_element) {
  problem *task = self->task;
  self->input_offset = offset;
  problem_place(task, lab->memory.data + offset, NULL);
  ref_random seeds = {.seed = (uint64_t)lab->settings.seed};
  for (int i = 0; i < task->operand_count; i++) {
    const operand *item = &task->operands[i];
    if (item->is_output || item->is_computed) continue;
    const uint64_t seed = ref_random_bits(&seeds);
    if (item->tensor.dtype != ANYDIM_BOOL) {
      ref_fill_normal(&item->tensor, seed, item->mean, item->spread);
      continue;
    }
    ref_random random = {.seed = seed};
    const size_t count = (size_t)view_elements(&item->tensor);
    for (size_t j = 0; j < count; j++) ((uint8_t *)item->tensor.data)[j] = ref_random_chance(&random, 0.9);
  }
  if (task->work->adjust_inputs) task->work->adjust_inputs(task);
  if (!lab->settings.checks) return;
  const problem *const problems[] = {task, &self->simplified};
  for (size_t i = 0; i < COUNT_OF(problems) && problems[i]->values; i++) {
    self->keys[i].expected = expectation_create(problems[i]);
    if (every_element) expectation_cover_all(self->keys[i].expected, lab->host.threads);
  }
}

static anydim_tensor changed_columns(const problem *task) {
  const anydim_tensor *whole = &problem_changing_input(task)->tensor;
  const int64_t width = ref_row_width(whole), count = width < MOST_CHANGED ? width : MOST_CHANGED;
  return view_slice(*whole, whole->rank - 1, width - count, count);
}

// The row is negated, so that even its sum changes, and scaled a little and rotated, so that no two turns are alike.
void case_data_change_inputs(case_data *self) {
  if (!self->keys[0].expected || !problem_changing_input(self->task)) return;
  const anydim_tensor input = changed_columns(self->task);
  const int64_t row = ref_row_count(&input) - 1, width = ref_row_width(&input), turn = ++self->change_count;
  if (!self->original_row) {
    self->original_row = allocate((size_t)width, sizeof(double));
    ref_load_row(&input, row, self->original_row);
  }
  const double factor = -1 - fmod((double)turn * M_SQRT2, 1) / 2;
  double *values = allocate((size_t)width, sizeof *values);
  for (int64_t i = 0; i < width; i++) values[i] = factor * self->original_row[(i + turn) % width];
  ref_store_row(&input, row, values);
  free(values);
  for (size_t i = 0; i < COUNT_OF(self->keys) && self->keys[i].expected; i++) {
    expectation_destroy(self->keys[i].after_change);
    self->keys[i].after_change = expectation_after_change(self->keys[i].expected);
  }
}

void case_data_restore_inputs(case_data *self) {
  if (!self->keys[0].after_change) return;
  const anydim_tensor input = changed_columns(self->task);
  ref_store_row(&input, ref_row_count(&input) - 1, self->original_row);
  for (size_t i = 0; i < COUNT_OF(self->keys); i++) {
    expectation_destroy(self->keys[i].after_change);
    self->keys[i].after_change = NULL;
  }
}
