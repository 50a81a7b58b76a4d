// The inside of an expectation, private to expectation.c, which builds it, and output_check.c, which reads it.
#ifndef LAB_WORKLOADS_EXPECTATION_STATE_H
#define LAB_WORKLOADS_EXPECTATION_STATE_H

#include "workloads/expectation.h"

// The float64 answer for a piece of a row, from column `first` on.
typedef struct piece {
  int64_t row, first;
  double *values, squared_terms;
} piece;

// The sampled pieces of one output, and the oracle that can compute more of them.
typedef struct sample {
  const operand *output;
  oracle source;
  int64_t width; // of each piece
  piece *pieces;
  int64_t piece_count;
  double typical_norm; // the RMS of the sampled pieces' norms
} sample;

typedef struct possession {
  void *object;
  void (*release)(void *object);
} possession;

struct expectation {
  const problem *task;
  whole_oracle *whole;
  double **fingerprints; // by operand; NULL unless it covers all
  bool is_after_change;
  sample *samples;
  possession *possessions;
  size_t sample_count, possession_count;
};

// Asks the oracle for the piece of `row` that holds `column`. The caller frees its `values`.
piece sample_compute_piece(const sample *rows, int64_t row, int64_t column);

#endif
