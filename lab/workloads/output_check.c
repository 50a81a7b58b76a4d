// Checks an implementation's outputs against an expectation, or against another implementation's, and says where they
// are wrong.
#include "workloads/expectation_state.h"

#include "base/memory.h"
#include "base/text.h"
#include "reference/accuracy.h"
#include "reference/element.h"
#include "workloads/views.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// The most NaNs and infinities in one output for which the oracle is asked whether they are right.
enum { MOST_QUESTIONS = 16 };

// A fingerprint that is off by more than this many error bounds has its row checked in float64. Rounding errors come to
// about a quarter of a bound, and the weights magnify them 1.5 times, so 4 bounds are ten standard deviations. Yet even
// the loosest bound then catches an error of a fifth of a row's norm.
static const double SCREEN_BOUNDS = 4;

// A NaN in f16, in bf16 and, twice over, in f32, that no arithmetic produces.
static const uint16_t POISON = 0x7fa5;

void outputs_poison(const problem *task, char *outputs) {
  uint16_t *halves = (uint16_t *)(void *)outputs;
  const size_t count = task->output_span / sizeof *halves;
  for (size_t i = 0; i < count; i++) halves[i] = POISON;
}

static ref_row_norms compare_piece(const anydim_tensor *got, const sample *rows, const piece *want) {
  const anydim_tensor columns = view_slice(*got, got->rank - 1, want->first, rows->width);
  return ref_compare_row(&columns, want->row, want->values, want->squared_terms);
}

// "out[0, 3, 127]", for a row; with the column too unless that is negative. To be freed.
static char *name_place(const problem *task, const operand *output, int64_t row, int64_t column) {
  const anydim_tensor *tensor = &output->tensor;
  text_buffer text = {0};
  text_printf(&text, "%s[", output->name);
  int64_t rows_below = ref_row_count(tensor);
  for (int i = 0; i < tensor->rank - 1; i++) {
    rows_below /= tensor->shape[i];
    text_printf(&text, "%" PRId64 ", ", row / rows_below % tensor->shape[i]);
  }
  if (column < 0)
    text_add(&text, ":]");
  else
    text_printf(&text, "%" PRId64 "]", column);
  if (task->part_count > 1) text_printf(&text, " of group %d", output->part + 1);
  return text_take(&text);
}

// The offset of the first element from `start` on whose exponent is all ones, or `count`.
static int64_t find_not_finite(const anydim_tensor *got, int64_t start, int64_t count) {
  // In f32 the exponent lies in the upper half, as in bf16; so all three are searched as halves, a block at a time.
  enum { BLOCK = 256 };
  const int64_t halves_each = got->dtype == ANYDIM_F32 ? 2 : 1;
  const uint16_t exponent = got->dtype == ANYDIM_F16 ? 0x7c00 : 0x7f80;
  const uint16_t *upper = (const uint16_t *)got->data + halves_each - 1;
  for (; start + BLOCK <= count; start += BLOCK) {
    int found = 0;
    if (halves_each == 2)
      for (int64_t i = start; i < start + BLOCK; i++) found |= (upper[2 * i] & exponent) == exponent;
    else
      for (int64_t i = start; i < start + BLOCK; i++) found |= (upper[i] & exponent) == exponent;
    if (found) break;
  }
  while (start < count && (upper[halves_each * start] & exponent) != exponent) start++;
  return start;
}

static bool check_every_element(const problem *task, const sample *rows, const anydim_tensor *got) {
  const int64_t count = (int64_t)view_elements(got), element_bytes = (int64_t)anydim_dtype_bytes(got->dtype);
  const uint16_t poison[2] = {POISON, POISON};
  int questions = 0;
  for (int64_t at = 0; (at = find_not_finite(got, at, count)) < count; at++) {
    bool is_wrong = memcmp((const char *)got->data + at * element_bytes, poison, (size_t)element_bytes) == 0;
    const bool is_unwritten = is_wrong;
    if (!is_unwritten && questions++ >= MOST_QUESTIONS) continue;

    int64_t row = 0;
    for (int i = 0; i < got->rank - 1; i++) row = row * got->shape[i] + at / got->strides[i] % got->shape[i];
    const int64_t column = at / ref_column_stride(got) % ref_row_width(got);
    if (!rows->source.compute) {
      is_wrong = true;
    } else if (!is_unwritten) {
      const piece want = sample_compute_piece(rows, row, column);
      is_wrong = isinf(compare_piece(got, rows, &want).difference);
      free(want.values);
    }
    if (!is_wrong) continue;
    char *place = name_place(task, rows->output, row, column);
    const char *value = isnan(ref_load(got->data, got->dtype, at)) ? "is NaN" : "is infinite";
    error_set("%s %s", place, is_unwritten ? "was never written" : value);
    free(place);
    return false;
  }
  return true;
}

static bool refuse_row(const problem *task, const sample *rows, int64_t row, double error, double bound) {
  char *place = name_place(task, rows->output, row, -1);
  error_set("%s has an error of %.2g, over the bound of %.2g", place, error, bound);
  free(place);
  return false;
}

static bool check_sample(const problem *task, const sample *rows, const anydim_tensor *got, double bound,
                         double *error) {
  ref_row_norms *norms = allocate((size_t)rows->piece_count, sizeof *norms);
  for (int64_t i = 0; i < rows->piece_count; i++) norms[i] = compare_piece(got, rows, &rows->pieces[i]);
  int64_t worst = 0;
  const double own_error = ref_worst_error(norms, rows->piece_count, &worst);
  free(norms);
  *error = fmax(*error, own_error);
  return own_error <= bound || refuse_row(task, rows, rows->pieces[worst].row, own_error, bound);
}

// The error of a piece that is not in the sample, by the same rule.
static double error_of_piece(const sample *rows, const anydim_tensor *got, int64_t row, int64_t column) {
  const piece want = sample_compute_piece(rows, row, column);
  ref_row_norms norms = compare_piece(got, rows, &want);
  free(want.values);
  norms.floor = fmax(norms.floor, rows->typical_norm);
  return ref_worst_error(&norms, 1, NULL);
}

static bool check_strays(const expectation *expected, const sample *rows, const anydim_tensor *got, double bound,
                         double *error) {
  const double *right = expected->fingerprints[rows->output - expected->task->operands];
  row_piece strays[MOST_STRAYS];
  const int count = fingerprints_find_strays(got, right, SCREEN_BOUNDS * bound, bound * rows->typical_norm, strays);
  for (const row_piece *stray = strays; stray < strays + count; stray++) {
    const double own_error = error_of_piece(rows, got, stray->row, stray->first + stray->width - 1);
    *error = fmax(*error, own_error);
    if (own_error > bound) return refuse_row(expected->task, rows, stray->row, own_error, bound);
  }
  return true;
}

static bool check_changed_piece(const problem *task, const sample *rows, const anydim_tensor *got, double bound,
                                double *error) {
  const int64_t row = ref_row_count(got) - 1;
  const double own_error = error_of_piece(rows, got, row, ref_row_width(got) - 1);
  if (own_error <= SCREEN_BOUNDS * bound) return true;
  *error = own_error;
  refuse_row(task, rows, row, own_error, bound);
  return error_set("%s, once %s had changed: the answer may be a stored one", error_message(),
                   problem_changing_input(task)->name);
}

static double relative_distance(double squared_difference, double squared_norm) {
  return squared_difference == 0 ? 0 : sqrt(squared_difference / squared_norm);
}

static double distance_from(const anydim_tensor *got, const double *want) {
  double difference = 0, norm = 0;
  for (int64_t row = 0; row < ref_row_count(got); row++) {
    for (int64_t column = 0; column < ref_row_width(got); column++, want++) {
      difference += pow(ref_get(got, row, column) - *want, 2);
      norm += *want * *want;
    }
  }
  return relative_distance(difference, norm);
}

static bool check_whole(const expectation *expected, char *outputs, double bound, double *error) {
  problem placed = *expected->task;
  const size_t count = (size_t)placed.operand_count;
  placed.operands = memcpy(allocate(count, sizeof(operand)), placed.operands, count * sizeof(operand));
  double **wants = allocate(count, sizeof *wants);
  for (size_t i = 0; i < count; i++) {
    operand *item = &placed.operands[i];
    if (!item->is_output) continue;
    item->tensor.data = outputs + item->offset;
    wants[i] = allocate((size_t)view_elements(&item->tensor), sizeof(double));
  }
  expected->whole(&placed, wants);

  const char *worst = NULL;
  for (size_t i = 0; i < count; i++) {
    const double distance = wants[i] ? distance_from(&placed.operands[i].tensor, wants[i]) : 0;
    if (distance > *error) worst = placed.operands[i].name;
    *error = fmax(*error, distance);
    free(wants[i]);
  }
  free(wants);
  free(placed.operands);
  return *error <= bound || error_set("%s has an error of %.2g, over the bound of %.2g", worst, *error, bound);
}

double outputs_distance(const problem *task, char *outputs, char *others, const operand **farthest) {
  double largest = 0;
  for (const operand *item = task->operands; item < task->operands + task->operand_count; item++) {
    if (!item->is_output) continue;
    const int64_t count = (int64_t)view_elements(&item->tensor);
    double difference = 0, norms = 0;
    for (int64_t i = 0; i < count; i++) {
      const double one = ref_load(outputs + item->offset, item->tensor.dtype, i);
      const double other = ref_load(others + item->offset, item->tensor.dtype, i);
      difference += (one - other) * (one - other);
      norms += (one * one + other * other) / 2;
    }
    const double distance = relative_distance(difference, norms);
    if (distance >= largest) *farthest = item;
    largest = fmax(largest, distance);
  }
  return largest;
}

bool expectation_check(const expectation *expected, char *outputs, double bound, double *error) {
  *error = 0;
  for (size_t i = 0; i < expected->sample_count; i++) {
    const sample *rows = &expected->samples[i];
    anydim_tensor got = rows->output->tensor;
    got.data = outputs + rows->output->offset;
    if (!check_every_element(expected->task, rows, &got)) {
      *error = INFINITY;
      return false;
    }
    const bool has_changed_piece = expected->is_after_change && i == 0 && rows->source.compute;
    if (!check_sample(expected->task, rows, &got, bound, error) ||
        (expected->fingerprints && !check_strays(expected, rows, &got, bound, error)) ||
        (has_changed_piece && !check_changed_piece(expected->task, rows, &got, bound, error)))
      return false;
  }
  return !expected->whole || check_whole(expected, outputs, bound, error);
}
