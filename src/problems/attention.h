// Attention's checked arguments, and the rules of position that every kernel shares.
#ifndef AD_PROBLEMS_ATTENTION_H
#define AD_PROBLEMS_ATTENTION_H

#include "base/tensor.h"
#include "problems/sequence.h"

typedef struct {
  anydim_tensor q, k, v, out, lse;
  anydim_tensor mask; ///< Broadcast to the first three axes of q, and `keys`.
  anydim_tensor q_offsets, kv_offsets, kv_starts, kv_lengths, block_table, sinks;
  anydim_tensor alibi_slopes; ///< Broadcast to [B, Hq].
  int64_t batch;              ///< The number of sequences.
  int64_t queries, keys;      ///< The most that a sequence can have. For packed sequences, the total.
  int64_t heads, kv_heads, dim, value_dim;
  int64_t group; ///< The GQA group size: heads / kv_heads.
  float scale, softcap;

  /// `offset`, `causal` and the window, combined: query i keeps the keys from i + band_first to i + band_last, moved by
  /// (the sequence's length - queries) when `align_end`. All three lie within +-2^61, so those sums cannot overflow.
  int64_t band_first, band_last, offset;
  bool align_end;

  int32_t dropout_threshold; ///< 0 for no dropout.
  float dropout_scale;       ///< What the weights that stay are multiplied by.
  uint64_t seed;
} ad_attention_problem;

typedef struct {
  ad_attention_problem forward;
  anydim_tensor grad_out, grad_q, grad_k, grad_v;
  anydim_tensor grad_mask; ///< Of rank 4, with size 1 along the axes that are summed.
  anydim_tensor grad_sinks;
} ad_attention_backward_problem;

static inline ad_i32_vector i32_vector_of(const anydim_tensor *tensor) {
  return (ad_i32_vector){tensor_is_given(tensor) ? tensor->data : NULL, tensor->strides[0]};
}

static inline ad_sequences sequences_of(const ad_attention_problem *p) {
  return (ad_sequences){i32_vector_of(&p->q_offsets),
                        i32_vector_of(&p->kv_offsets),
                        i32_vector_of(&p->kv_starts),
                        i32_vector_of(&p->kv_lengths),
                        {p->queries, p->keys, p->band_first, p->band_last},
                        p->offset,
                        p->align_end};
}

static inline ad_sequence attention_sequence(const ad_attention_problem *p, int64_t batch) {
  const ad_sequences all = sequences_of(p);
  return sequence_at(&all, batch);
}

static inline bool is_packed(const ad_attention_problem *p) {
  return tensor_is_given(&p->q_offsets) || tensor_is_given(&p->kv_offsets);
}

/// One key head of one sequence, with the query heads that share it under GQA. Their queries are stacked as rows, heads
/// fastest: row r is query r / group, in head r % group of the group. So neighbouring rows see nearly the same keys.
typedef struct {
  const ad_attention_problem *problem;
  int64_t batch, kv_head;
  ad_sequence sequence;
  int64_t rows, keys;
} ad_subproblem;

/// Subproblem `index` of batch * kv_heads.
static inline ad_subproblem subproblem_at(const ad_attention_problem *p, int64_t index) {
  const int64_t batch = index / p->kv_heads;
  const ad_sequence own = attention_sequence(p, batch);
  return (ad_subproblem){p, batch, index % p->kv_heads, own, own.band.queries * p->group, own.band.keys};
}

typedef struct {
  int64_t head, query;
} ad_attention_row;

static inline ad_attention_row place_of_row(const ad_subproblem *subproblem, int64_t row) {
  const int64_t group = subproblem->problem->group;
  if (group == 1) return (ad_attention_row){subproblem->kv_head, row}; // Spares a division.
  return (ad_attention_row){subproblem->kv_head * group + row % group, row / group};
}

/// The keys that a query sees under `causal` and the window. Both ends are non-decreasing in the query.
static inline ad_range keys_of_query(const ad_subproblem *subproblem, int64_t query) {
  return band_keys(&subproblem->sequence.band, query, query);
}

/// The keys that any of these rows sees.
static inline ad_range keys_of_rows(const ad_subproblem *subproblem, ad_range rows) {
  const int64_t group = subproblem->problem->group;
  return band_keys(&subproblem->sequence.band, rows.first / group, (rows.end - 1) / group);
}

/// The rows that see any of these keys.
static inline ad_range rows_of_keys(const ad_subproblem *subproblem, ad_range keys) {
  const ad_range queries = band_queries(&subproblem->sequence.band, keys.first, keys.end - 1);
  return (ad_range){queries.first * subproblem->problem->group, queries.end * subproblem->problem->group};
}

/// Where a row starts in a tensor whose first three axes are those of q. With packed queries, the first has stride 0.
static inline void *query_address(const anydim_tensor *tensor, const ad_subproblem *subproblem, ad_attention_row row) {
  const int64_t *strides = tensor->strides, query = subproblem->sequence.first_query + row.query;
  return tensor_at(tensor, subproblem->batch * strides[0] + row.head * strides[1] + query * strides[2]);
}

/// Where a row's keys start from `key` on, in a tensor that is shaped as the mask.
static inline void *mask_address(const anydim_tensor *tensor, const ad_subproblem *subproblem, ad_attention_row row,
                                 int64_t key) {
  const int64_t column = subproblem->sequence.first_key + key;
  return (char *)query_address(tensor, subproblem, row) + column * tensor->strides[3] * dtype_bytes(tensor->dtype);
}

/// Keys that are evenly spaced in a tensor that is shaped as k or v.
typedef struct {
  char *start;
  int64_t count;
} ad_key_run;

/// The first of `keys`, and those after it that lie in the same page. Without pages, that is all of them.
static inline ad_key_run key_run(const anydim_tensor *tensor, const ad_subproblem *subproblem, ad_range keys) {
  const anydim_tensor *table = &subproblem->problem->block_table;
  int64_t outer = subproblem->batch, row = subproblem->sequence.first_key + keys.first, count = range_size(keys);
  if (tensor_is_given(table)) {
    const int64_t page_keys = tensor->shape[2];
    outer = ((const int32_t *)table->data)[subproblem->batch * table->strides[0] + row / page_keys * table->strides[1]];
    row %= page_keys;
    count = min_i64(count, page_keys - row);
  }
  const int64_t *strides = tensor->strides;
  return (ad_key_run){tensor_at(tensor, outer * strides[0] + subproblem->kv_head * strides[1] + row * strides[2]),
                      count};
}

static inline void *key_address(const anydim_tensor *tensor, const ad_subproblem *subproblem, int64_t key) {
  return key_run(tensor, subproblem, (ad_range){key, key + 1}).start;
}

/// Fills `starts` with the address of each of `keys`.
static inline void list_key_addresses(const void *starts[], const anydim_tensor *tensor,
                                      const ad_subproblem *subproblem, ad_range keys) {
  const int64_t key_bytes = tensor->strides[2] * dtype_bytes(tensor->dtype);
  while (range_size(keys) > 0) {
    const ad_key_run run = key_run(tensor, subproblem, keys);
    for (int64_t i = 0, offset = 0; i < run.count; i++, offset += key_bytes) starts[i] = run.start + offset;
    starts += run.count;
    keys.first += run.count;
  }
}

#endif
