// Paired timing: one worker holds both sizes, and takes a sample of one and then of the other, in alternating order.
#include "measure/confirm.h"

#include "base/error.h"
#include "measure/headroom.h"
#include "results/record.h"
#include "workers/interrupt.h"

#include <math.h>
#include <stdlib.h>

// Each side of a pair is a single sample, so it batches more short calls than a sweep's sample does.
static const double SAMPLE_SECONDS = 0.001;

enum { SIDES = 2 };

static bool both_running(const entrant sides[SIDES]) {
  for (int i = 0; i < SIDES; i++)
    if (sides[i].status != OUTCOME_OK) return error_set("%s", sides[i].reason);
  return !interrupted() || error_set("interrupted");
}

static bool prepare_sides(testbed *lab, case_data data[SIDES], entrant sides[SIDES]) {
  size_t input_offsets[SIDES], bytes = 0;
  double needed = 0;
  for (int i = 0; i < SIDES; i++) {
    const problem *task = data[i].task;
    contest_assign_worker(&sides[i]);
    sides[i].handle = i;
    input_offsets[i] = bytes;
    sides[i].output_offset = bytes + whole_pages(task->input_span + 1);
    bytes = sides[i].output_offset + whole_pages(task->output_span);
    needed += task->read_bytes + entrant_memory(&sides[i]).host_bytes;
  }
  if (needed > memory_headroom(&lab->memory)) return error_set("the two sizes do not fit in memory together");
  if (!both_running(sides) || !shared_memory_resize(&lab->memory, bytes)) return false;
  for (int i = 0; i < SIDES; i++) {
    case_data_fill(&data[i], lab, input_offsets[i], false);
    entrant_prepare(&sides[i], (time_budget){.seconds = 0.1, .warmup = -1, .iterations = -1}, SAMPLE_SECONDS);
  }
  return both_running(sides);
}

// Gives whether the pair counts: one that was disturbed is dropped.
static bool time_pair(const testbed *lab, case_data data[SIDES], entrant sides[SIDES], size_t pairs) {
  const bool is_judged = pairs % PAIRS_AT_A_TIME == 0;
  bool is_disturbed = false;
  for (size_t i = 0; i < SIDES && both_running(sides); i++) {
    const size_t side = (pairs + i) % SIDES;
    (is_judged ? case_data_restore_inputs : case_data_change_inputs)(&data[side]);
    entrant_take_turn(&sides[side], 1, is_judged || pairs == 1);
    is_disturbed |= settings_disturbed_by(&lab->settings, sides[side].latest.lost_share);
  }
  for (size_t i = 0; is_disturbed && i < SIDES; i++) entrant_drop_turn(&sides[i]);
  return !is_disturbed;
}

// NULL, with an error, if a side has stopped or most of the pairs were disturbed.
static json_t *time_pairs(testbed *lab, case_data data[SIDES], entrant sides[SIDES], const suspect *which) {
  for (size_t pairs = 0, dropped = 0;;) {
    const bool counts = time_pair(lab, data, sides, pairs + 1);
    ++*(counts ? &pairs : &dropped);
    if (!both_running(sides)) return NULL;
    if (dropped > pairs + PAIRS_AT_A_TIME / 2) {
      error_set(CONFIRM_DISTURBED);
      return NULL;
    }
    progress_draw(&lab->bar);
    if (!counts || pairs % PAIRS_AT_A_TIME != 0) continue;

    double *times_ms = numbers_of(sides[0].times_ms), *against_ms = numbers_of(sides[1].times_ms);
    const bool is_open = suspect_judge(which, times_ms, against_ms, pairs) == VERDICT_OPEN;
    json_t *record = is_open ? NULL : suspect_record(which, times_ms, against_ms, pairs);
    free(times_ms);
    free(against_ms);
    if (record) return record;
  }
}

json_t *confirm_suspect(testbed *lab, const experiment *origin, const implementation *impl, const suspect *which) {
  // Validate both cases again: they may have come from a journal, which anyone can edit.
  json_t *cases[SIDES] = {workload_complete(origin->work, json_object_get(which->record, "case")),
                          workload_complete(origin->work, json_object_get(which->against, "case"))};
  json_t *record = NULL;
  if (cases[0] && cases[1]) {
    case_data data[SIDES];
    entrant sides[SIDES];
    for (int i = 0; i < SIDES; i++) {
      case_data_open(&data[i], lab, origin, cases[i]);
      entrant_open(&sides[i], lab, &data[i], impl);
    }
    if (prepare_sides(lab, data, sides)) record = time_pairs(lab, data, sides, which);
    for (int i = 0; i < SIDES; i++)
      if (!record && sides[i].status == OUTCOME_WRONG) record = entrant_record(&sides[i]);
    for (int i = 0; i < SIDES; i++) entrant_close(&sides[i]);
    for (int i = 0; i < SIDES; i++) case_data_close(&data[i]);
  }
  for (int i = 0; i < SIDES; i++) json_decref(cases[i]);
  return record;
}

double confirm_seconds(const suspect *which) {
  const double pair_ms = record_measure(which->record, "p50") + record_measure(which->against, "p50");
  return 0.1 + 1.5 * PAIRS_AT_A_TIME * fmax(pair_ms / 1e3, SIDES * SAMPLE_SECONDS);
}
