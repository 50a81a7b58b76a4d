// The query table: what the options need to know of each query, in shared memory.
//
// Each option looks its field up where it needs it. So options cost the main loop no registers, and work the same
// whether the queries are a tile's rows or its columns. The layout is [query, field], and entries of 48 bytes can be
// read either way without bank conflicts.
#ifndef AD_GPU_KERNELS_ATTENTION_TABLE_H
#define AD_GPU_KERNELS_ATTENTION_TABLE_H

#include "base/dropout.h"
#include "gpu/kernels/attention_sequences.h"

typedef enum {
  FIELD_KEYS,        ///< The first key of the query's band, and one past the last.
  FIELD_MASK_ROW,    ///< The byte offset in the mask of this query and the sequence's key 0.
  FIELD_DROPOUT_KEY, ///< Its row's hash key: see dropout_row_key.
  FIELD_POSITION,    ///< Its position among the keys, for ALiBi, in 64 bits.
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

/// A weight is exp2((score - shift) * scale_log2). This says whether `product` = shift * scale_log2 is small enough to
/// compute that by one FMA instead. Rounding the product then changes a weight by under 1e-5, and the tensor-core
/// kernels round the weight to 16 bits anyway.
DEVICE bool can_fuse_shift(anydim_dtype tile_dtype, float product) {
  return tile_dtype != ANYDIM_F32 && fabsf(product) < 256;
}

/// The backward pass computes P = exp((score - shift) * logit_scale - log_sum). The field holds the shift and log_sum *
/// log2(e). Usually the shift is 0, and log_sum is lse.
DEVICE bits64 softmax_field(float shift, float log_sum) {
  const bits64 field = {{bits_of_float(shift), bits_of_float(log_sum * LOG2_E)}};
  return field;
}

/// Computes the fields that both passes use. A query past the sequence's end sees no key.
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

/// The backward pass keeps a table for each batch of q and each head in the workspace. This is a sequence's first entry
/// in it.
DEVICE int first_entry_of(const ad_backward_launch *launch, const found_sequence *found) {
  if (!launch->problem.sequences.q_offsets.data) return 0;
  return first_tile_of(&launch->table_tiling, found->segment, (int)found->own.first_query) * AD_DESCRIBE_ROWS;
}

/// The workspace's table for a batch and a head, from `first_entry` on.
DEVICE query_table sequence_table(const ad_backward_launch *launch, int batch, int head, int first_entry) {
  const ad_gpu_attention *p = &launch->problem;
  const int queries = launch->table_tiling.tiles * AD_DESCRIBE_ROWS;
  const int64_t index = wide((p->sequences.q_offsets.data ? 0 : batch) * p->kv_heads * p->group + head);
  return table_at(launch->tables + (index * wide(queries) + first_entry) * table_bytes(1), queries);
}

/// The most chunks that a thread copies, since a table has no more queries than a block has threads.
enum { TABLE_THREAD_CHUNKS = AD_QUERY_FIELDS * AD_QUERY_FIELD_BYTES / CHUNK_BYTES };

/// A copy of entries from the workspace to shared memory, with a start and a finish as in transfer.h.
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
