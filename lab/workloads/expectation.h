// What a case's outputs should be: float64 answers for a sample of their rows, and the fingerprints of all rows. They
// are computed once, and every implementation is checked against them.
#ifndef LAB_WORKLOADS_EXPECTATION_H
#define LAB_WORKLOADS_EXPECTATION_H

#include "workloads/fingerprints.h"

typedef struct expectation expectation;

// Computes a piece of an output. Gives the sum of the squares of the products that went into it, for ref_compare_row.
typedef double row_oracle(const operand *output, void *state, row_piece piece, double *values);

typedef struct oracle {
  row_oracle *compute;
  void *state;
  double work_per_element;   // multiply-adds or the like: costly rows are sampled more thinly
  bool keeps_to_last_matrix; // one row costs as much as its whole matrix, so sample only the last matrix
} oracle;

// Asks the workload, once the problem is placed and its inputs are filled. The problem must outlive the result.
expectation *expectation_create(const problem *task);
void expectation_destroy(expectation *expected);

// Extends it from a sample to every element, on that many threads.
void expectation_cover_all(expectation *expected, int64_t threads);

// The expectation after the lab has changed the last row of the problem's changing input. It covers only the last piece
// of the first output, which a cached result gets wrong. Its bound is looser, since a single piece cannot show how much
// cancellation is usual.
expectation *expectation_after_change(const expectation *original);

// For a workload's `expect`. Samples an output: its first and last rows, the edges of likely tiles, and some at random.
void expectation_sample(expectation *expected, const operand *output, oracle source);

// The same, from a reference that computes only whole rows, however wide. `source` is never asked for less.
void expectation_sample_whole_rows(expectation *expected, const operand *output, oracle source);

// Computes every output, in row-major order, into `wants[i]` for operand i, which starts as zeros. `task` has the
// implementation's outputs in place.
typedef void whole_oracle(const problem *task, double **wants);

// In place of samples: no element may be NaN or infinite, and, unless `source` is NULL, each whole tensor's distance
// from the oracle's counts as its error.
void expectation_judge_whole(expectation *expected, whole_oracle *source);

// Has `release(object)` called when the expectation is destroyed, and gives `object`.
void *expectation_own(expectation *expected, void *object, void (*release)(void *object));

// Marks every element of the outputs, which lie at `outputs`, as not yet written. The mark is a NaN.
void outputs_poison(const problem *task, char *outputs);

// Checks all of the outputs for elements that are unwritten, or NaN or infinite where the oracle's are not, and against
// `bound` the sampled rows and those whose fingerprints are off. Sets `*error` to the worst, which may be infinite. If
// they are wrong, says why.
bool expectation_check(const expectation *expected, char *outputs, double bound, double *error);

// The largest relative distance between two implementations' outputs, and which output has it.
double outputs_distance(const problem *task, char *outputs, char *others, const operand **farthest);

#endif
