// Decides how many rounds and samples a visit has, and which rounds count.
#include "measure/rounds.h"

#include "base/error.h"
#include "results/record.h"
#include "workers/interrupt.h"

#include <math.h>

// With shorter turns, most of a round would go to untimed lead-in calls and to measuring the ceilings.
static const double TURN_SECONDS = 0.025;

// A share of the best compute ceiling of the run. In a cloud, another guest on a core's second hardware thread can take
// half of it for minutes, from every implementation alike. Only a fall below this share counts as a disturbance.
static const double LEAST_USUAL_CEILING = 0.5;

int64_t rounds_planned(time_budget budget) {
  if (budget.iterations > 0) return budget.iterations < MOST_ROUNDS ? budget.iterations : MOST_ROUNDS;
  if (budget.is_gated) return MOST_ROUNDS; // the 95% interval of 20 ratios ignores five outliers at each end
  return (int64_t)fmin(fmax(budget.seconds / TURN_SECONDS, ENOUGH_ROUNDS), MOST_ROUNDS);
}

// `total` rounds are split evenly among the visits. These give how many come before visit `index`, and how many the
// current visit has.
static int64_t dealt_before(const case_data *on, int64_t index, int64_t total) {
  return (total * index + on->now.count - 1) / on->now.count;
}

static int64_t dealt(const case_data *on, int64_t total) {
  return dealt_before(on, on->now.index + 1, total) - dealt_before(on, on->now.index, total);
}

static int64_t samples_in_turn(const entrant *self, int64_t round) {
  const time_budget budget = self->on->budget;
  const int64_t rounds = rounds_planned(budget), overall = dealt_before(self->on, self->on->now.index, rounds) + round;
  if (budget.iterations > 0) return budget.iterations / rounds + (overall < budget.iterations % rounds);
  const double fitting = budget.seconds / (double)rounds / (self->call_seconds * (double)self->calls_per_sample);
  return (int64_t)fmin(fmax(fitting, 1), MOST_SAMPLES_IN_A_TURN);
}

// Whether `round` should be the visit's last, judging by how long those before it took.
static bool is_last_round(const case_data *on, const entrant *entrants, size_t count, int64_t round) {
  if (round + 1 >= dealt(on, rounds_planned(on->budget))) return true;
  if (on->budget.iterations > 0 || round + 1 < dealt(on, on->budget.is_gated ? ENOUGH_ROUNDS : LEAST_ROUNDS))
    return false;
  double spent = 0, allowed = 0; // by all the visits, at this one's pace
  for (const entrant *each = entrants; each < entrants + count; each++) {
    if (each->status != OUTCOME_OK) continue;
    const double round_seconds = round > 0 ? each->timed_seconds / (double)round : each->call_seconds;
    spent += round_seconds * (double)((round + 1) * on->now.count);
    allowed += on->budget.seconds;
  }
  return spent >= (round + 1 >= dealt(on, ENOUGH_ROUNDS) ? 1 : 6) * allowed && spent > 0.25;
}

typedef struct ceilings {
  json_t *fields;   // of a round, which are null if they could not be measured
  double shortfall; // of the compute ceiling, below LEAST_USUAL_CEILING
} ceilings;

static ceilings measure_ceilings(testbed *lab, const case_data *on, bool is_first) {
  const problem *task = on->task;
  device_profile *where = on->where;
  // Cap the probe's arrays: beyond 8 times the last-level cache the rate no longer changes, and the case needs its
  // memory.
  const double most_bytes = fmin(fmax(where->is_emulated ? 0 : 1e9, 8 * where->last_cache_bytes), on->spare_bytes / 2);
  const double read_bytes = task->read_bytes - task->unneeded_bytes;
  const double share = fmin(1, (where->evicts ? 4096 : most_bytes) / (read_bytes + task->written_bytes));
  worker *prober = where->why_no_kernels || task->is_transfer ? NULL : pool_prober(lab->pool, where->device);
  const json_t *reply = NULL;
  if (prober) {
    json_t *request =
        json_pack("{ss ss sf sf sI sb}", "op", "ceiling", "dtype", anydim_dtype_name(task->precision), "read_bytes",
                  share * read_bytes, "written_bytes", share * task->written_bytes, "flush_bytes",
                  (json_int_t)(where->evicts ? 0 : where->flush_bytes), "settles", is_first);
    if (worker_ask_timed(prober, request, &reply, NULL) != OUTCOME_OK) reply = NULL;
    worker_pause(prober);
  }
  if (prober && !interrupted() && !where->has_warned_of_ceilings &&
      isnan(field_number(reply, "ceiling_tflops") + field_number(reply, "ceiling_gbs"))) {
    where->has_warned_of_ceilings = true;
    progress_hide(&lab->bar);
    warning("a ceiling of %s could not be measured: %s", where->device,
            reply ? field_text(reply, "why_not") : error_message());
  }
  // The probe's own arrays are not evicted, so its rate would be a cache's.
  const double gbs = where->evicts ? NAN : field_number(reply, "ceiling_gbs");
  const double probed = field_number(reply, "ceiling_tflops"), vendor = where->vendor_tflops[task->precision];
  double *best = &where->best_tflops[task->precision];
  *best = fmax(*best, probed);
  json_t *fields =
      json_pack("{so so sO*}", "ceiling_tflops", number_or_null(vendor > probed ? vendor : probed), "ceiling_gbs",
                number_or_null(gbs), "ceiling_unit", json_object_get(reply, "ceiling_unit"));
  return (ceilings){fields, fmax(LEAST_USUAL_CEILING - probed / *best, 0)};
}

bool any_running(const entrant *entrants, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (entrants[i].status == OUTCOME_OK) return !interrupted();
  return false;
}

static void take_turn(entrant *self, int64_t round, bool is_last) {
  if (self->status != OUTCOME_OK) return;
  // The first and last turns are always checked, and the others when that adds little.
  const time_budget budget = self->on->budget;
  const bool is_cheap = self->checking_seconds < 0.1 * budget.seconds / (double)rounds_planned(budget);
  entrant_take_turn(self, samples_in_turn(self, round), round == 0 || is_last || is_cheap);
  worker_pause(self->process);
}

static double disturbance_of(const entrant *self, ceilings measured) {
  return fmax(self->latest.lost_share, measured.shortfall);
}

static bool is_disturbed(const entrant *self, ceilings measured) {
  return self->status == OUTCOME_OK && !self->on->where->is_emulated &&
         settings_disturbed_by(&self->lab->settings, disturbance_of(self, measured));
}

static void keep_turn(entrant *self, ceilings measured) {
  if (self->status != OUTCOME_OK) return;
  json_t *entry = json_pack("{sI}", "samples", (json_int_t)(json_array_size(self->times_ms) - self->latest.first_time));
  json_object_update(entry, measured.fields);
  json_object_set_new(entry, "disturbance", json_real(round(1e3 * disturbance_of(self, measured)) / 1e3));
  json_object_set_new(entry, "disturbed", json_boolean(is_disturbed(self, measured)));
  json_array_append_new(self->rounds, entry);
}

// Returns whether the round counts. A disturbed round is repeated whole, so that the two times of a ratio always come
// from the same round.
static bool settle_round(entrant *entrants, size_t count, ceilings measured, bool may_repeat) {
  bool repeats = false;
  for (size_t i = 0; may_repeat && i < count; i++) repeats |= is_disturbed(&entrants[i], measured);
  for (size_t i = 0; i < count; i++) {
    if (repeats)
      entrant_drop_turn(&entrants[i]);
    else
      keep_turn(&entrants[i], measured);
  }
  return !repeats;
}

void rounds_run(testbed *lab, case_data *on, entrant *entrants, size_t count) {
  // On a GPU in exclusive mode the prober cannot run between the turns, so the ceilings are measured once beforehand.
  const ceilings fixed =
      on->where->is_exclusive && any_running(entrants, count) ? measure_ceilings(lab, on, true) : (ceilings){0};
  case_data_restore_inputs(on);
  for (size_t i = 0; i < count && !interrupted(); i++) entrant_prepare(&entrants[i], on->budget, SAMPLE_SECONDS);

  // Disturbed rounds are repeated, up to once for each round and twice more.
  int64_t repeats = 0;
  for (int64_t round = 0; any_running(entrants, count);) {
    progress_draw(&lab->bar);
    const bool is_last = is_last_round(on, entrants, count, round);
    // The last round gets the original inputs, for which the whole answer is known. If it is also the first, it gets
    // changed ones instead, or nothing would catch a stored answer.
    if (is_last && round > 0)
      case_data_restore_inputs(on);
    else
      case_data_change_inputs(on);
    const ceilings measured = fixed.fields ? fixed : measure_ceilings(lab, on, round + repeats == 0);
    // The order rotates, and is reversed in odd rounds, so that no implementation always follows the same one.
    const size_t overall = (size_t)(dealt_before(on, on->now.index, rounds_planned(on->budget)) + round);
    for (size_t i = 0; i < count && !interrupted(); i++)
      take_turn(&entrants[(overall / 2 + (overall % 2 ? count - 1 - i : i)) % count], round, is_last);
    const bool counts = settle_round(entrants, count, measured, repeats < round + 3);
    if (!fixed.fields) json_decref(measured.fields);
    if (counts && is_last) break;
    ++*(counts ? &round : &repeats);
  }
  json_decref(fixed.fields);
  const bool is_last_visit = on->now.index + 1 == on->now.count;
  for (size_t i = 0; is_last_visit && i < count && !interrupted(); i++) entrant_meter_energy(&entrants[i]);
  for (size_t i = 0; i < count; i++) entrant_release(&entrants[i]);
}
