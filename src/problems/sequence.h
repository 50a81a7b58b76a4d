// Where a sequence lies in attention's tensors: the one place that reads offsets and lengths, on every device.
#ifndef AD_PROBLEMS_SEQUENCE_H
#define AD_PROBLEMS_SEQUENCE_H

#include "problems/band.h"

typedef struct {
  const int32_t *data; ///< NULL if it was left out.
  int64_t stride;
} ad_i32_vector;

/// The arguments that describe all the sequences of a call.
typedef struct {
  ad_i32_vector q_offsets, kv_offsets, kv_starts, kv_lengths;
  ad_band whole; ///< The band of a sequence that has all the queries and keys, aligned at the start.
  int64_t offset;
  bool align_end;
} ad_sequences;

/// One sequence. A kernel counts its queries from 0, and its keys from the first after the left padding, so padding
/// changes neither the work nor the bits.
typedef struct {
  ad_band band;
  int64_t first_query; ///< The row of q that holds query 0.
  int64_t first_key;   ///< The row of k that holds key 0, as if the sequence's pages stood in order.
  int64_t padding;     ///< The keys of left padding before that, which dropout's coordinates count.
  int64_t key_room;    ///< The rows of k that it owns from `first_key` on, used or not.
  int64_t position;    ///< Query i stands at key i + position.
} ad_sequence;

PORTABLE int64_t element_or(ad_i32_vector vector, int64_t index, int64_t otherwise) {
  return vector.data ? vector.data[index * vector.stride] : otherwise;
}

/// The rows that sequence `batch` owns in a tensor of `rows` rows: all of them if there are no offsets. Wrong offsets
/// are clamped.
PORTABLE ad_range owned_rows(ad_i32_vector offsets, int64_t batch, int64_t rows) {
  const int64_t first = clamp_i64(element_or(offsets, batch, 0), 0, rows);
  const ad_range owned = {first, clamp_i64(element_or(offsets, batch + 1, rows), first, rows)};
  return owned;
}

PORTABLE ad_sequence sequence_at(const ad_sequences *all, int64_t batch) {
  const ad_range queries = owned_rows(all->q_offsets, batch, all->whole.queries);
  const ad_range room = owned_rows(all->kv_offsets, batch, all->whole.keys);
  const int64_t length = clamp_i64(element_or(all->kv_lengths, batch, range_size(room)), 0, range_size(room));
  const int64_t padding = clamp_i64(element_or(all->kv_starts, batch, 0), 0, length);
  const int64_t shift = (all->align_end ? length - range_size(queries) : 0) - padding;
  const ad_sequence sequence = {
      {range_size(queries), length - padding, all->whole.first + shift, all->whole.last + shift},
      queries.first,
      room.first + padding,
      padding,
      range_size(room) - padding,
      all->offset + shift};
  return sequence;
}

#endif
