// Chooses the rows to check, and computes their float64 answers and the fingerprints of all rows. output_check.c
// compares an implementation's outputs with those.
#include "workloads/expectation_state.h"

#include "base/memory.h"
#include "reference/element.h"
#include "reference/random.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
  LEAST_ROWS = 16,
  MOST_ROWS = 96,
  MOST_PIECES_OF_A_ROW = 32,
};

// In multiply-adds: the float64 reference's budget for sampling one output, which is some tens of milliseconds.
static const double WORK_FOR_AN_OUTPUT = 2e7;

// An expectation with the workload's oracles registered, and no row computed yet.
static expectation *gather_oracles(const problem *task) {
  expectation *expected = allocate(1, sizeof *expected);
  expected->task = task;
  task->work->expect(task, expected);
  return expected;
}

void expectation_destroy(expectation *expected) {
  if (!expected) return;
  for (size_t i = 0; i < expected->sample_count; i++) {
    for (int64_t j = 0; j < expected->samples[i].piece_count; j++) free(expected->samples[i].pieces[j].values);
    free(expected->samples[i].pieces);
  }
  for (size_t i = 0; i < expected->possession_count; i++)
    expected->possessions[i].release(expected->possessions[i].object);
  for (int i = 0; expected->fingerprints && i < expected->task->operand_count; i++) free(expected->fingerprints[i]);
  free((void *)expected->fingerprints);
  free(expected->possessions);
  free(expected->samples);
  free(expected);
}

void *expectation_own(expectation *expected, void *object, void (*release)(void *object)) {
  expected->possessions = reallocate(expected->possessions, expected->possession_count + 1, sizeof(possession));
  expected->possessions[expected->possession_count++] = (possession){object, release};
  return object;
}

piece sample_compute_piece(const sample *rows, int64_t row, int64_t column) {
  const row_piece place = piece_at(&rows->output->tensor, row, column / rows->width);
  piece result = {row, place.first, allocate((size_t)rows->width, sizeof(double)), 0};
  result.squared_terms = rows->source.compute(rows->output, rows->source.state, place, result.values);
  return result;
}

static void add_piece(sample *rows, int64_t row, int64_t column) {
  rows->pieces = reallocate(rows->pieces, (size_t)rows->piece_count + 1, sizeof(piece));
  rows->pieces[rows->piece_count++] = sample_compute_piece(rows, row, column);
}

static void add_across_row(sample *rows, int64_t row) {
  const int64_t pieces = pieces_in_a_row(&rows->output->tensor);
  const int64_t count = pieces < MOST_PIECES_OF_A_ROW ? pieces : MOST_PIECES_OF_A_ROW;
  for (int64_t i = 0; i < count; i++) add_piece(rows, row, (i ? i * (pieces - 1) / (count - 1) : 0) * rows->width);
}

// The `index`th row to check in a matrix of that height. Bugs gather at the edges of tiles, so for each likely tile
// height these are the rows on either side of where the last tile starts, and of where the first ends. Every fifth row
// is random.
static int64_t telling_row(int64_t index, int64_t height, ref_random *random) {
  static const int64_t TILES[] = {64, 16, 6, 256, 32, 128, 8, 24, 48, 4, 96, 192, 14, 512};
  enum { EDGES = 4 };
  const size_t tile = (size_t)(index / (EDGES + 1));
  const int64_t edge = index % (EDGES + 1);
  if (edge == EDGES || tile >= COUNT_OF(TILES) || TILES[tile] >= height)
    return ref_random_between(random, 0, height - 1);
  return (edge < 2 ? (height - 1) / TILES[tile] * TILES[tile] : TILES[tile]) - edge % 2;
}

static void choose_pieces(sample *rows) {
  const anydim_tensor *tensor = &rows->output->tensor;
  const int64_t width = ref_row_width(tensor), all_rows = ref_row_count(tensor);
  const int64_t height = tensor->rank < 2 ? 1 : tensor->shape[tensor->rank - 2];
  const int64_t first_row = rows->source.keeps_to_last_matrix ? all_rows - height : 0;
  const double affordable = WORK_FOR_AN_OUTPUT / (rows->source.work_per_element * (double)rows->width);
  const int64_t count = (int64_t)fmin(fmax(affordable, LEAST_ROWS), MOST_ROWS);

  if (all_rows - first_row <= count && rows->width == width) {
    for (int64_t row = first_row; row < all_rows; row++) add_piece(rows, row, 0);
    return;
  }
  add_across_row(rows, all_rows - 1);
  if (first_row < all_rows - 1) add_across_row(rows, first_row);
  ref_random random = {.seed = (uint64_t)all_rows};
  for (int64_t i = 0; i < count - 2; i++) {
    const int64_t matrix = ref_random_between(&random, first_row / height, all_rows / height - 1);
    const int64_t row = matrix * height + telling_row(i, height, &random);
    add_piece(rows, row, ref_random_between(&random, 0, width - 1));
  }
}

static double typical_norm(const sample *rows) {
  double squares = 0;
  for (const piece *each = rows->pieces; each < rows->pieces + rows->piece_count; each++)
    for (int64_t i = 0; i < rows->width; i++) squares += isfinite(each->values[i]) ? pow(each->values[i], 2) : 0;
  return sqrt(squares / (double)rows->piece_count);
}

expectation *expectation_create(const problem *task) {
  expectation *expected = gather_oracles(task);
  for (size_t i = 0; i < expected->sample_count && expected->samples[i].source.compute; i++) {
    choose_pieces(&expected->samples[i]);
    expected->samples[i].typical_norm = typical_norm(&expected->samples[i]);
  }
  return expected;
}

expectation *expectation_after_change(const expectation *original) {
  expectation *expected = gather_oracles(original->task);
  expected->is_after_change = true;
  expected->samples[0].typical_norm = original->samples[0].typical_norm;
  return expected;
}

// An oracle has state, so each thread has its own.
static void fingerprint_by_oracles(const problem *task, const fingerprint_job *job) {
  expectation *own = gather_oracles(task);
  double values[WIDEST_PIECE];
  for (const sample *rows = own->samples; rows < own->samples + own->sample_count; rows++) {
    const anydim_tensor *tensor = &rows->output->tensor;
    const int64_t pieces = pieces_in_a_row(tensor);
    const index_range share = fingerprint_share(job, ref_row_count(tensor) * pieces);
    for (int64_t i = share.first; i < share.end; i++) {
      rows->source.compute(rows->output, rows->source.state, piece_at(tensor, i / pieces, i % pieces), values);
      job->by_operand[rows->output - task->operands][i] = fingerprint_of_values(values, rows->width);
    }
  }
  expectation_destroy(own);
}

typedef struct helper {
  const problem *task;
  fingerprint_job job;
  pthread_t thread;
  bool has_thread;
} helper;

static void *run_helper(void *data) {
  const helper *self = data;
  (self->task->work->fingerprint ? self->task->work->fingerprint : fingerprint_by_oracles)(self->task, &self->job);
  return NULL;
}

void expectation_cover_all(expectation *expected, int64_t threads) {
  const problem *task = expected->task;
  if (!expected->samples[0].source.compute) return; // it is judged whole
  expected->fingerprints = (double **)allocate((size_t)task->operand_count, sizeof(double *));
  for (int i = 0; i < task->operand_count; i++) {
    const anydim_tensor *tensor = &task->operands[i].tensor;
    if (task->operands[i].is_output)
      expected->fingerprints[i] = allocate((size_t)(ref_row_count(tensor) * pieces_in_a_row(tensor)), sizeof(double));
  }
  helper *helpers = allocate((size_t)threads, sizeof *helpers);
  for (int64_t i = threads; i-- > 0;) {
    helpers[i] = (helper){.task = task, .job = {expected->fingerprints, i, threads}};
    helpers[i].has_thread = i > 0 && pthread_create(&helpers[i].thread, NULL, run_helper, &helpers[i]) == 0;
    if (!helpers[i].has_thread) run_helper(&helpers[i]);
  }
  for (int64_t i = 0; i < threads; i++)
    if (helpers[i].has_thread) pthread_join(helpers[i].thread, NULL);
  free(helpers);
}

void expectation_sample(expectation *expected, const operand *output, oracle source) {
  expected->samples = reallocate(expected->samples, expected->sample_count + 1, sizeof(sample));
  expected->samples[expected->sample_count++] =
      (sample){.output = output, .source = source, .width = piece_at(&output->tensor, 0, 0).width};
}

// Caches the latest whole row, since its pieces are asked for one after another.
typedef struct latest_row {
  oracle source;
  int64_t row;
  double squared_terms, values[];
} latest_row;

static double piece_of_whole_row(const operand *output, void *state, row_piece part, double *values) {
  latest_row *latest = state;
  const row_piece whole = {part.row, 0, ref_row_width(&output->tensor)};
  if (latest->row != part.row)
    latest->squared_terms = latest->source.compute(output, latest->source.state, whole, latest->values);
  latest->row = part.row;
  memcpy(values, latest->values + part.first, (size_t)part.width * sizeof *values);
  return latest->squared_terms * (double)part.width / (double)whole.width;
}

void expectation_sample_whole_rows(expectation *expected, const operand *output, oracle source) {
  const size_t bytes = sizeof(latest_row) + (size_t)ref_row_width(&output->tensor) * sizeof(double);
  latest_row *latest = expectation_own(expected, allocate(1, bytes), free);
  latest->source = source;
  latest->row = -1;
  source.compute = piece_of_whole_row;
  source.state = latest;
  expectation_sample(expected, output, source);
}

void expectation_judge_whole(expectation *expected, whole_oracle *source) {
  expected->whole = source;
  expected->samples = reallocate(expected->samples, (size_t)expected->task->operand_count, sizeof(sample));
  for (int i = 0; i < expected->task->operand_count; i++)
    if (expected->task->operands[i].is_output)
      expected->samples[expected->sample_count++] = (sample){.output = &expected->task->operands[i]};
}
