// What the forward and backward references share: the score of one query and one key, and whether dropout keeps it.
#ifndef REFERENCE_ATTENTION_PAIR_H
#define REFERENCE_ATTENTION_PAIR_H

#include "reference/attention.h"

typedef struct ref_query {
  const anydim_attention_args *args;
  int64_t key_head; ///< b * Hkv + the key head that this query uses.
  ref_key_range keys;
  double scale;
  int64_t mask_start, mask_stride;
  uint64_t dropout_key;
  double q[ANYDIM_MAX_HEAD_DIM];
} ref_query;

void ref_query_load(ref_query *query, const anydim_attention_args *args, int64_t row);

/// False for a key that lengths, `causal`, the window or the mask removes. Such a key is not even read.
bool ref_query_sees(const ref_query *query, int64_t j);

typedef struct ref_pair {
  double score;   ///< After the softcap and the mask.
  double slope;   ///< The derivative of the score by q·k.
  double dropout; ///< What multiplies the weight: 0, or 1 / (1 - dropout).
} ref_pair;

ref_pair ref_pair_of(const ref_query *query, int64_t j, const double *k);

double ref_dot(const double *a, const double *b, int64_t count);

#endif
