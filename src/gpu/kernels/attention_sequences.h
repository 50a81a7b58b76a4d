// How a block finds its sequence, its tile within it, and that sequence's rows of each tensor. See ad_tiling.
#ifndef AD_GPU_KERNELS_ATTENTION_SEQUENCES_H
#define AD_GPU_KERNELS_ATTENTION_SEQUENCES_H

#include "gpu/kernels/attention_tensors.h"

/// One segment of a batch: a sequence, or a gap, which is the rows before the first packed sequence or after the last.
/// A gap's queries see no key and no sink, and its keys no query, so the kernels write zeros there without a special
/// case.
typedef struct {
  ad_sequence own;
  int segment, batch;
  bool is_gap;
} found_sequence;

DEVICE int batches_of_queries(const ad_gpu_attention *p) { return p->sequences.q_offsets.data ? 1 : p->batch; }

/// Device code cannot read global memory through a plain pointer, so sequence_at is given a copy of the elements.
DEVICE ad_sequence read_sequence(const ad_sequences *all, int batch) {
  const int32_t queries[2] = {load_element_or(all->q_offsets, batch, 0),
                              load_element_or(all->q_offsets, batch + 1, INT32_MAX)};
  const int32_t keys[2] = {load_element_or(all->kv_offsets, batch, 0),
                           load_element_or(all->kv_offsets, batch + 1, INT32_MAX)};
  const int32_t start = load_element_or(all->kv_starts, batch, 0);
  const int32_t length = load_element_or(all->kv_lengths, batch, INT32_MAX);
  const ad_sequences one = {{queries, 1}, {keys, 1},   {&start, 0},   {&length, 0},
                            all->whole,   all->offset, all->align_end};
  return sequence_at(&one, 0);
}

/// The first or the last gap of a tensor with `rows` rows. It is empty if there are no `offsets`.
DEVICE ad_range rows_of_gap(const ad_gpu_attention *p, ad_i32_vector offsets, int64_t rows, bool is_first) {
  const int64_t edge = clamp_i64(load_element_or(offsets, is_first ? 0 : p->batch, is_first ? 0 : INT32_MAX), 0, rows);
  const ad_range gap = {is_first ? 0 : edge, is_first ? edge : rows};
  return gap;
}

DEVICE found_sequence sequence_in_segment(const ad_gpu_attention *p, int segment) {
  const ad_sequences *all = &p->sequences;
  if (segment > 0 && segment <= p->batch) {
    const found_sequence sequence = {read_sequence(all, segment - 1), segment, segment - 1, false};
    return sequence;
  }
  const ad_range queries = rows_of_gap(p, all->q_offsets, all->whole.queries, segment == 0);
  const ad_range keys = rows_of_gap(p, all->kv_offsets, all->whole.keys, segment == 0);
  const found_sequence gap = {
      {{range_size(queries), 0, 0, 0}, queries.first, keys.first, 0, range_size(keys), 0}, segment, 0, true};
  return gap;
}

DEVICE int first_tile_of(const ad_tiling *tiling, int segment, int first_row) {
  return (int)((unsigned)first_row / (unsigned)tiling->granule_rows) + segment * tiling->spare_tiles;
}

/// `offsets` count the tensor's `rows`. Each of those is `fold` rows of a tile: the GQA group's size, or 1.
DEVICE int first_tile_in_segment(ad_i32_vector offsets, int rows, const ad_tiling *tiling, int fold, int segment) {
  return segment > 0
             ? first_tile_of(tiling, segment, (int)clamp_i64(load_element_or(offsets, segment - 1, 0), 0, rows) * fold)
             : 0;
}

/// The last segment that starts at or before `tile`. If the offsets wrongly decrease, it is still one that does.
DEVICE int find_segment(const ad_gpu_attention *p, ad_i32_vector offsets, int rows, const ad_tiling *tiling, int fold,
                        int tile) {
  int low = 0, high = p->batch + 1;
  NO_UNROLL while (low < high) {
    const int middle = (low + high + 1) / 2;
    const bool is_before = first_tile_in_segment(offsets, rows, tiling, fold, middle) <= tile;
    low = is_before ? middle : low;
    high = is_before ? high : middle - 1;
  }
  return low;
}

DEVICE found_sequence find_sequence(const ad_gpu_attention *p, ad_i32_vector offsets, int rows, const ad_tiling *tiling,
                                    int fold, int batch, int *tile) {
  int segment = batch + 1;
  if (offsets.data) {
    segment = find_segment(p, offsets, rows, tiling, fold, *tile);
    *tile -= first_tile_in_segment(offsets, rows, tiling, fold, segment);
  }
  return sequence_in_segment(p, segment);
}

/// Finds the sequence that holds tile `*tile` of this batch of q, where each query is `fold` rows. `*tile` then counts
/// from the sequence's start, and may lie past its end.
DEVICE found_sequence find_queries(const ad_gpu_attention *p, const ad_tiling *tiling, int fold, int batch, int *tile) {
  return find_sequence(p, p->sequences.q_offsets, (int)p->sequences.whole.queries, tiling, fold, batch, tile);
}

/// Likewise for k.
DEVICE found_sequence find_keys(const ad_gpu_attention *p, const ad_tiling *tiling, int batch, int *tile) {
  return find_sequence(p, p->sequences.kv_offsets, (int)p->sequences.whole.keys, tiling, 1, batch, tile);
}

/// Empty if the tile lies beyond the `rows`.
DEVICE short_range rows_of_tile(int tile, int tile_rows, int rows) {
  const int64_t first = wide(tile) * tile_rows;
  const short_range own = {(int)min_i64(first, rows), (int)min_i64(first + tile_rows, rows)};
  return own;
}

/// Where a sequence lies in the tensors.
typedef struct {
  int batch;
  int first_query, queries;
  int first_key, keys;
  int is_gap;
} sequence_rows;

DEVICE sequence_rows rows_of_sequence(const found_sequence *found) {
  const ad_sequence *own = &found->own;
  const sequence_rows rows = {found->batch,        (int)own->first_query, (int)own->band.queries,
                              (int)own->first_key, (int)own->band.keys,   found->is_gap};
  return rows;
}

DEVICE global_matrix query_matrix(const ad_gpu_view *view, const sequence_rows *sequence, int head, int columns) {
  return head_matrix(view, sequence->batch, head, sequence->first_query, sequence->queries, columns);
}

/// For keys that are not in pages.
DEVICE global_matrix key_matrix(const ad_gpu_view *view, const sequence_rows *sequence, int kv_head, int columns) {
  return head_matrix(view, sequence->batch, kv_head, sequence->first_key, sequence->keys, columns);
}

/// GQA: the query heads that share a key head, as one matrix. Row r is query r / group of the group's head r % group.
/// One pass over K and V then serves them all, and neighbouring rows see nearly the same keys.
DEVICE global_matrix group_matrix(const ad_gpu_attention *p, const ad_gpu_view *view, const sequence_rows *sequence,
                                  int kv_head, int columns) {
  global_matrix matrix = query_matrix(view, sequence, kv_head * p->group, columns);
  matrix.rows = wide(sequence->queries * p->group);
  matrix.fold = p->group;
  matrix.fold_bytes = view->stride_bytes[1];
  return matrix;
}

DEVICE char *lse_address(const ad_gpu_attention *p, const sequence_rows *sequence, int head, int query) {
  return row_address(&p->lse, sequence->batch, head, sequence->first_query + query);
}

/// What a block works on, like FlashAttention's BlockInfo. The main loops have no registers to spare, so it is kept in
/// shared memory, and each field is reloaded where it is needed. Queries and keys count within the sequence.
typedef struct {
  sequence_rows sequence;
  int kv_head;
  int first_head, heads; ///< The query heads in one tile of scores.
  int passes;            ///< Backward, over `inner`: one for each query head in grad_kv, else 1. 0 if empty.
  short_range rows;      ///< The rows of the result that the block stores.
  int first_column;
  short_range own, inner; ///< The queries or keys of those rows, and the range of the other side that they meet.
  int parts;              ///< Forward: the sequence's split-KV parts.
  /// Backward: the sequence's row 0 in the inner loop's two tensors, and in the query table, for the first pass.
  char *q_or_k, *do_or_v, *table;
} block_info;

DEVICE block_info empty_block_info(void) {
  const block_info info = {{0, 0, 0, 0, 0, 0}, 0, 0, 1, 1, {0, 0}, 0, {0, 0}, {0, 0}, 1, NULL, NULL, NULL};
  return info;
}

enum { BLOCK_INFO_WORDS = sizeof(block_info) / sizeof(uint32_t) };

DEVICE void store_block_info(char *to, const block_info *info) {
  uint32_t words[AD_BLOCK_INFO_BYTES / sizeof(uint32_t)];
  __builtin_memcpy(words, info, sizeof *info);
  UNROLL for (int i = 0; i < BLOCK_INFO_WORDS; i++) shared_store_32(to + 4 * i, words[i]);
}

/// Every thread of the block calls this.
DEVICE void share_block_info(char *to, const block_info *info) {
  if (thread_index() == 0) store_block_info(to, info);
  block_barrier();
}

/// The compiler drops the loads of the fields that the caller does not use.
DEVICE block_info load_block_info(const char *from) {
  int words[BLOCK_INFO_WORDS];
  UNROLL for (int i = 0; i < BLOCK_INFO_WORDS; i++) words[i] = same_in_warp((int)shared_load_32(from + 4 * i));
  block_info info;
  __builtin_memcpy(&info, words, sizeof info);
  return info;
}

/// K or V, paged or not, up to the sequence's key `end`. The sequence's key j is row first_key + j.
DEVICE global_matrix cache_matrix(const ad_gpu_attention *p, const block_info *info, int end, bool of_values) {
  const ad_gpu_view *view = of_values ? &p->v : &p->k;
  const int batch = info->sequence.batch;
  global_matrix matrix = head_matrix(view, p->block_table.data ? 0 : batch, info->kv_head, 0,
                                     info->sequence.first_key + end, of_values ? p->value_dim : p->dim);
  if (!p->block_table.data) return matrix;
  const page_list pages = {entry_address(&p->block_table, batch, 0), p->block_table.stride_bytes[1], p->last_page};
  matrix.pages = pages;
  matrix.fold = p->page_keys;
  matrix.fold_bytes = view->stride_bytes[2];
  matrix.row_bytes = view->stride_bytes[0];
  return matrix;
}

#endif
