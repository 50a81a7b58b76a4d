// What is known of each query beside its vector, in a table in shared memory.
//
// Options look a query up where they need it, so they cost the main loops no registers, and work the same whether the
// queries are a tile's rows or its columns. A table is [query, field]. Its entries of 48 bytes
// are read both ways without bank conflicts.
#ifndef AD_GPU_KERNELS_ATTENTION_TABLE_H
#define AD_GPU_KERNELS_ATTENTION_TABLE_H

#include "base/dropout.h"
#include "gpu/kernels/attention_sequences.h"

typedef enum {
  FIELD_KEYS,        ///< The first key that it sees, and the end of them.
  FIELD_MASK_ROW,    ///< Where its row has the sequence's key 0, in bytes from the mask's data.
  FIELD_DROPOUT_KEY, ///< Its row's key.
  FIELD_POSITION,    ///< The key at which it stands, in 64 bits.
  FIELD_SLOPE_DELTA, ///< ALiBi's slope, and in the backward pass -grad_out·out.
  FIELD_SOFTMAX,     ///< Backward only: see softmax_field.
} query_field;

typedef struct {
  char *base;
  int queries;
} query_table;

DEVICE query_table table_at(char *base, int queries) {
  const query_table table = {base, queries};
  return table;
}

DEVICE char *field_address(query_table table, int field, int entry) {
  return table.base + wide(entry) * table_bytes(1) + field * AD_QUERY_FIELD_BYTES;
}

/// The second word of a field.
enum { SECOND_WORD = 4 };

DEVICE uint64_t join_words(bits64 bits) { return (uint64_t)bits.words[1] << 32 | bits.words[0]; }

DEVICE bits64 split_words(uint64_t x) {
  const bits64 bits = {{(uint32_t)x, (uint32_t)(x >> 32)}};
  return bits;
}

/// A weight is exp2((score - shift) * rate). Where this holds of shift * rate, one fused multiply-add takes the place
/// of the subtraction and the multiply. Rounding that product then moves a weight by under 1e-5, and tensor cores round
/// it to 16 bits anyway.
DEVICE bool can_fuse_shift(anydim_dtype tile_dtype, float product) {
  return tile_dtype != ANYDIM_F32 && fabsf(product) < 256;
}

/// weight = exp((score - shift) * score_unit - log_sum). The field holds the shift, and the logarithm to base 2.
DEVICE bits64 softmax_field(float shift, float log_sum) {
  const bits64 field = {{bits_of_float(shift), bits_of_float(log_sum * LOG2_E)}};
  return field;
}

/// The forward pass's fields. A query beyond the last sees no key.
DEVICE void describe_query(bits64 fields[], const ad_gpu_attention *p, const found_sequence *found, int head,
                           int query) {
  const ad_sequence *own = &found->own;
  const ad_range keys = band_keys(&own->band, query, query);
  fields[FIELD_KEYS].words[0] = (uint32_t)keys.first;
  fields[FIELD_KEYS].words[1] = query < own->band.queries ? (uint32_t)keys.end : 0;
  const int64_t mask_row = row_offset(&p->mask, found->batch, head, (int)own->first_query + query);
  fields[FIELD_MASK_ROW] = split_words((uint64_t)(mask_row + own->first_key * p->mask.stride_bytes[3]));
  const uint64_t row_key = p->dropout_threshold ? dropout_row_key(p->seed, found->batch, head, query) : 0;
  fields[FIELD_DROPOUT_KEY] = split_words(dropout_skip_keys(row_key, (uint32_t)own->padding));
  fields[FIELD_POSITION] = split_words((uint64_t)(own->position + query));
  const bool has_slope = p->alibi_slopes.data && !found->is_gap;
  fields[FIELD_SLOPE_DELTA] =
      split_words(has_slope ? global_load_32(entry_address(&p->alibi_slopes, found->batch, head)) : 0);
}

/// The backward pass fills in a table for each batch of q and each head beforehand, in the workspace. This is where a
/// sequence starts in those.
DEVICE int first_entry_of(const ad_backward_launch *launch, const found_sequence *found) {
  if (!launch->problem.sequences.q_offsets.data) return 0;
  return first_tile_of(&launch->table_tiling, found->segment, (int)found->own.first_query) * AD_DESCRIBE_ROWS;
}

/// One of them, from an entry on.
DEVICE query_table sequence_table(const ad_backward_launch *launch, int batch, int head, int first_entry) {
  const ad_gpu_attention *p = &launch->problem;
  const int queries = launch->table_tiling.tiles * AD_DESCRIBE_ROWS;
  const int64_t index = wide((p->sequences.q_offsets.data ? 0 : batch) * p->kv_heads * p->group + head);
  return table_at(launch->tables + (index * wide(queries) + first_entry) * table_bytes(1), queries);
}

/// A table has no more queries than a block has threads.
enum { TABLE_THREAD_CHUNKS = AD_QUERY_FIELDS * AD_QUERY_FIELD_BYTES / CHUNK_BYTES };

/// A copy of a part of such a table, in the manner of transfer.h.
typedef struct {
  query_table to;
  const char *from;
  team threads;
  bits128 held[TABLE_THREAD_CHUNKS];
} table_transfer;

DEVICE table_transfer table_transfer_of(query_table to, query_table from, int first_query, team threads) {
  const table_transfer planned = {to, field_address(from, 0, first_query), threads, {{{0}}}};
  return planned;
}

DEVICE bool has_chunk(const table_transfer *t, int i) {
  const int chunks_left = table_bytes(t->to.queries) / CHUNK_BYTES - i * t->threads.size;
  return chunks_left >= t->threads.size || (chunks_left > 0 && t->threads.member < chunks_left);
}

DEVICE void start_table(table_transfer *t) {
  char *to = t->to.base + t->threads.member * CHUNK_BYTES;
  const char *from = t->from + wide(t->threads.member * CHUNK_BYTES);
  UNROLL for (int i = 0; i < TABLE_THREAD_CHUNKS; i++) {
    const int byte = i * t->threads.size * CHUNK_BYTES;
    if (has_chunk(t, i) && HAS_ASYNC_COPIES) async_copy_128(to + byte, from + byte, CHUNK_BYTES);
    if (has_chunk(t, i) && !HAS_ASYNC_COPIES) t->held[i] = global_load_128(from + byte);
  }
}

DEVICE void finish_table(const table_transfer *t) {
  UNROLL for (int i = 0; i < TABLE_THREAD_CHUNKS; i++) {
    // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): only a card without asynchronous copies reads it.
    const int byte = (i * t->threads.size + t->threads.member) * CHUNK_BYTES;
    if (has_chunk(t, i) && !HAS_ASYNC_COPIES) shared_store_128(t->to.base + byte, t->held[i]);
  }
}

DEVICE void stage_table(query_table to, query_table from, int first_query, team threads) {
  table_transfer whole = table_transfer_of(to, from, first_query, threads);
  start_table(&whole);
  finish_table(&whole);
}

#endif
