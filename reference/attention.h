// Attention in float64, a row at a time, so that a large problem can be checked on a sample of its rows.
// The arguments must be ones that the library accepts, with their tensors in host memory.
#ifndef REFERENCE_ATTENTION_H
#define REFERENCE_ATTENTION_H

#include <anydim/attention.h>

/// Computes row `(b * Hq + h) * Lq + i` of the output into `out[Dv]`, and its `lse` unless that is NULL. `args->out`
/// and `args->lse` are not used. Returns the row's squared terms, for ref_compare_row.
double ref_attention_row(const anydim_attention_args *args, int64_t row, double *out, double *lse);

/// The keys `first..end-1` that lengths, `causal` and the window leave to query `i` of batch `b`; first <= end.
typedef struct ref_key_range {
  int64_t first, end;
} ref_key_range;

ref_key_range ref_attention_keys(const anydim_attention_args *args, int64_t b, int64_t i);

#endif
