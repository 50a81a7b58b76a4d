// Attention's checked arguments, and the rules of position that every kernel shares.
#ifndef AD_PROBLEMS_ATTENTION_H
#define AD_PROBLEMS_ATTENTION_H

#include "base/tensor.h"
#include "problems/band.h"

typedef struct {
  anydim_tensor q, k, v, out, lse, kv_lengths;
  anydim_tensor mask; ///< Broadcast to [B, Hq, Lq, Lk].
  int64_t batch, heads, kv_heads, queries, keys, dim, value_dim;
  int64_t group; ///< Query heads to a key head.
  float scale, softcap;

  /// `offset`, `causal` and the window, combined: query i keeps the keys from i + band_first to i + band_last, moved by
  /// (the batch's keys - queries) when `align_end`. Both lie within +-2^61, so those sums cannot overflow.
  int64_t band_first, band_last;
  bool align_end;

  int32_t dropout_threshold; ///< 0 for no dropout.
  float dropout_scale;       ///< What the weights that stay are multiplied by.
  uint64_t seed;
} ad_attention_problem;

typedef struct {
  ad_attention_problem forward;
  anydim_tensor grad_out, grad_q, grad_k, grad_v;
  anydim_tensor grad_mask; ///< Of rank 4, with size 1 along the axes that are summed.
} ad_attention_backward_problem;

/// The queries that share one key head of one batch. Their rows count the query heads fastest: row r is query
/// r / group, in head r % group of the group. Neighbouring rows so see nearly the same keys.
typedef struct {
  const ad_attention_problem *problem;
  int64_t batch, kv_head;
  int64_t keys; ///< After kv_lengths.
  ad_band band;
} ad_attention_unit;

static inline ad_band whole_band(const ad_attention_problem *p) {
  return (ad_band){p->queries, p->keys, p->band_first, p->band_last};
}

/// Unit `index` of batch * kv_heads.
static inline ad_attention_unit attention_unit(const ad_attention_problem *p, int64_t index) {
  const int64_t batch = index / p->kv_heads;
  int64_t length = p->keys;
  if (tensor_is_given(&p->kv_lengths))
    length = *(const int32_t *)tensor_at(&p->kv_lengths, batch * p->kv_lengths.strides[0]);
  const ad_band band = band_of_batch(whole_band(p), p->align_end, length);
  return (ad_attention_unit){p, batch, index % p->kv_heads, band.keys, band};
}

typedef struct {
  int64_t head, query;
} ad_attention_row;

static inline ad_attention_row unit_row(const ad_attention_unit *unit, int64_t row) {
  const int64_t group = unit->problem->group;
  if (group == 1) return (ad_attention_row){unit->kv_head, row}; // Spares a division.
  return (ad_attention_row){unit->kv_head * group + row % group, row / group};
}

/// The keys that position leaves to a query. Neither end ever falls from one query to the next.
static inline ad_range keys_of_query(const ad_attention_unit *unit, int64_t query) {
  return band_keys(&unit->band, query, query);
}

/// The keys that any of these rows sees.
static inline ad_range keys_of_rows(const ad_attention_unit *unit, ad_range rows) {
  const int64_t group = unit->problem->group;
  return band_keys(&unit->band, rows.first / group, (rows.end - 1) / group);
}

/// The rows that see any of these keys.
static inline ad_range rows_of_keys(const ad_attention_unit *unit, ad_range keys) {
  const ad_range queries = band_queries(&unit->band, keys.first, keys.end - 1);
  return (ad_range){queries.first * unit->problem->group, queries.end * unit->problem->group};
}

/// Where a row starts in a tensor whose first axes are [B, Hq, Lq].
static inline void *query_address(const anydim_tensor *tensor, const ad_attention_unit *unit, ad_attention_row row) {
  const int64_t *strides = tensor->strides;
  return tensor_at(tensor, unit->batch * strides[0] + row.head * strides[1] + row.query * strides[2]);
}

/// Where a row's keys start from `key` on, in a tensor of [B, Hq, Lq, Lk].
static inline void *mask_address(const anydim_tensor *tensor, const ad_attention_unit *unit, ad_attention_row row,
                                 int64_t key) {
  return (char *)query_address(tensor, unit, row) + key * tensor->strides[3] * dtype_bytes(tensor->dtype);
}

/// Where a key starts in a tensor whose first axes are [B, Hkv, Lk].
static inline void *key_address(const anydim_tensor *tensor, const ad_attention_unit *unit, int64_t key) {
  const int64_t *strides = tensor->strides;
  return tensor_at(tensor, unit->batch * strides[0] + unit->kv_head * strides[1] + key * strides[2]);
}

#endif
