// A screen for every element of an output. A row is cut into pieces, and a piece's fingerprint is the sum of its
// elements times fixed random weights. Where an output is linear in its last factor, the right fingerprints cost far
// less than the output: (a·b)·w = a·(b·w), as in Freivalds' check. A wrong fingerprint only marks a row as suspect, and
// the float64 oracle decides.
#ifndef LAB_WORKLOADS_FINGERPRINTS_H
#define LAB_WORKLOADS_FINGERPRINTS_H

#include "workloads/problem.h"

// Columns first..first+width-1 of a row.
typedef struct row_piece {
  int64_t row, first, width;
} row_piece;

enum { WIDEST_PIECE = 1024, PIECE_OF_A_WIDER_ROW = 256 };

int64_t pieces_in_a_row(const anydim_tensor *tensor);

// The `index`th piece of a row. The last overlaps the one before it, so that all have the same width.
row_piece piece_at(const anydim_tensor *tensor, int64_t row, int64_t index);

// What is not finite counts as 0.
double fingerprint_of_values(const double *values, int64_t width);
double fingerprint_of_piece(const anydim_tensor *tensor, row_piece piece);

// One thread's share of computing the expected fingerprints.
typedef struct fingerprint_job {
  double *const *by_operand; // for each output, its rows' pieces in order; they start as zeros
  int64_t thread, thread_count;
} fingerprint_job;

// The thread's part of `count` things.
index_range fingerprint_share(const fingerprint_job *job, int64_t count);

double *fingerprints_for(const fingerprint_job *job, const problem *task, const char *name, int part);

enum { MOST_STRAYS = 8 };

// Finds the pieces whose fingerprints differ from `right` by more than both `least` and `share` of the piece's norm.
// Returns their number, and puts the worst of them in `strays`.
int fingerprints_find_strays(const anydim_tensor *got, const double *right, double share, double least,
                             row_piece strays[MOST_STRAYS]);

#endif
