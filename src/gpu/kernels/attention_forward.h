// Flash attention's forward pass: one body for prefill and decode, on tensor cores and by FMA.
//
// A block owns a tile of the query rows that share a key head, and loops over tiles of the keys that they see, or under
// split-KV over one part of them. K and V have one buffer each, which fills while the other is read:
//
//   scores = Q·Kᵀ    while V arrives
//   weights, from the online softmax
//   sums += weights·V    while the next K arrives
//
// Layouts that cp.async cannot copy pass through registers. Both buffers are then filled at the start of an iteration.
#ifndef AD_GPU_KERNELS_ATTENTION_FORWARD_H
#define AD_GPU_KERNELS_ATTENTION_FORWARD_H

#include "gpu/kernels/attention_inner_loop.h"
#include "gpu/kernels/attention_softmax.h"

/// A block's shared memory.
typedef struct {
  shared_tile q, k, v, scratch;
  query_table table;
  char *mask_tiles, *info;
} forward_buffers;

DEVICE forward_buffers take_buffers(ad_attention_shape shape) {
  char *next = shared_memory();
  forward_buffers buffers;
  buffers.q = take_tile(&next, shape, own_rows(shape));
  buffers.k = take_tile(&next, shape, shape.inner_rows);
  buffers.v = take_tile(&next, shape, shape.inner_rows);
  buffers.scratch = take_weights(&next, shape);
  buffers.table = table_at(take_bytes(&next, table_bytes(own_rows(shape))), own_rows(shape));
  buffers.mask_tiles = take_bytes(&next, mask_tiles_bytes(shape));
  buffers.info = next;
  return buffers;
}

typedef struct {
  found_sequence found;
  block_info info;
  int first_part;
} forward_block;

/// Block `index` of a task.
DEVICE forward_block find_block(const ad_forward_task *task, ad_attention_shape shape, unsigned index) {
  const ad_gpu_attention *p = &task->problem;
  forward_block block;
  block.info = empty_block_info();
  block_info *info = &block.info;
  const int slices = is_in_pieces(shape, p->value_dim) ? tiles_over(p->value_dim, shape.slice) : 1;
  info->first_column = take_axis(&index, slices) * shape.slice;
  // Under `causal` the last rows have the most keys, so they start first.
  int tile = task->tiling.tiles - 1 - take_axis(&index, task->tiling.tiles);
  block.first_part = take_axis(&index, task->part_blocks);
  info->kv_head = take_axis(&index, p->kv_heads);
  info->first_head = info->kv_head * p->group;
  info->heads = p->group;

  block.found = find_queries(p, &task->tiling, p->group, (int)index, &tile);
  const ad_band *band = &block.found.own.band;
  info->sequence = rows_of_sequence(&block.found);
  info->rows = rows_of_tile(tile, own_rows(shape), info->sequence.queries * p->group);
  info->own.first = (int)((unsigned)info->rows.first / (unsigned)p->group);
  info->own.end = tiles_over(info->rows.end, p->group);
  info->inner = shorten(band_keys(band, info->own.first, info->own.end - 1));
  info->parts = parts_of_sequence(task, band);
  return block;
}

/// Whether the block has rows and a part to work on. A sequence's length assigns it to either decode or prefill.
DEVICE bool has_work(const ad_gpu_attention *p, ad_attention_shape shape, const forward_block *block) {
  const block_info *info = &block->info;
  const bool decodes = info->sequence.queries * p->group <= AD_MOST_DECODE_ROWS;
  return decodes == is_for_decoding(shape) && info->rows.first < info->rows.end && block->first_part < info->parts;
}

/// The keys of one split-KV part. Every part but the last is a whole number of tiles.
DEVICE short_range keys_of_part(const block_info *info, int part, int inner_rows) {
  const short_range keys = info->inner;
  const int size = keys.end > keys.first ? keys.end - keys.first : 0;
  const int share = tiles_over(tiles_over(size, info->parts), inner_rows) * inner_rows,
            first = keys.first + part * share;
  const short_range own = {first, share < keys.end - first ? first + share : keys.end};
  return own;
}

/// Fills in the query table of the block's rows, with a thread for each.
DEVICE void describe_rows(const ad_gpu_attention *p, const forward_block *block, query_table table, team threads) {
  if (threads.member >= table.queries) return;
  unsigned query = (unsigned)(block->info.rows.first + threads.member);
  const int head = block->info.first_head + take_axis(&query, p->group);
  bits64 fields[AD_FORWARD_FIELDS];
  describe_query(fields, p, &block->found, head, (int)query);
  UNROLL for (int field = 0; field < AD_FORWARD_FIELDS; field++) {
    shared_store_64(field_address(table, field, threads.member), fields[field]);
  }
}

/// Finishes the softmax, and returns the matrix in which the caller must store the sums. Without split-KV, this
/// normalizes them and writes lse, and the matrix is the output. With it, this writes each row's max and sum, and the
/// matrix is the part's partial rows.
DEVICE global_matrix finish_sums(const ad_forward_task *task, const block_info *info, int part,
                                 ad_attention_shape shape, softmax_row rows[], accumulator sums[]) {
  const ad_gpu_attention *p = &task->problem;
  const bool is_whole = info->parts == 1;
  const global_matrix to = is_whole ? group_matrix(p, &p->out, &info->sequence, info->kv_head, p->value_dim)
                                    : partial_matrix(task, &info->sequence, info->kv_head, info->parts, part);
  const int first_row = info->rows.first + opaque(first_warp_row(shape) + lane_row(0));
  UNROLL for (int r = 0; r < fragments_down(shape) * LANE_ROWS; r++) {
    const int m = r / LANE_ROWS, i = r % LANE_ROWS, row = first_row + m * FRAGMENT + lane_row(i) - lane_row(0);
    const bool speaks_for_row = row < to.rows && info->first_column + opaque(lane_column(0)) == 0;
    rows[r].sum = row_sum(rows[r].sum);
    const bits64 state = {{bits_of_float(rows[r].max), bits_of_float(rows[r].sum)}};
    if (!is_whole && speaks_for_row) global_store_64(partial_state(&to, row), state);
    const float factor = is_whole ? finish_row(p, &info->sequence, info->kv_head, row, rows[r], speaks_for_row) : 1;
    UNROLL for (int n = 0; n < sums_across(shape); n++) {
      float *values = sums[m * sums_across(shape) + n].at[i];
      FOR_LANE_COLUMNS (j) values[j] = finish_value(values[j], factor / probability_gain(shape));
    }
  }
  return to;
}

/// What the main loop keeps in registers.
typedef struct {
  const ad_forward_task *task;
  tile_range tiles;
  /// The fast path. A tile that starts before key `plain_end` has all its rows, in whole chunks, and is copied straight
  /// from these matrices.
  global_matrix k, v;
  int plain_end;
  int first_column;
} forward_loop;

/// Starts to copy the tile of K or V from `key` on. It does nothing for AD_KEYS_IN_ANY_LAYOUT: see stage_other_layouts.
DEVICE transfer start_keys(const forward_loop *loop, shared_tile tile, int key, bool of_values) {
  const ad_attention_shape shape = loop->tiles.shape;
  const int column = of_values ? loop->first_column : 0;
  global_matrix plain = of_values ? loop->v : loop->k;
  plain.rows = INT64_MAX; // So the copy has no bounds check.
  transfer t = transfer_of(tile, shape.inner_rows, &plain, wide(key), wide(column), team_of(shape), true);
  if (key < loop->plain_end) {
    start_transfer(&t);
  } else if (key < loop->tiles.rows.end && loop->task->key_layout != AD_KEYS_IN_ANY_LAYOUT) {
    const block_info info = load_block_info(loop->tiles.info);
    const global_matrix cache = cache_matrix(&loop->task->problem, &info, loop->tiles.rows.end, of_values);
    stage_pages(tile, shape.inner_rows, &cache, wide(info.sequence.first_key + key), wide(column),
                opaque_team(team_of(shape)));
  }
  async_commit();
  return t;
}

DEVICE void finish_keys(const forward_loop *loop, const transfer *t) {
  if (t->row < loop->plain_end) finish_transfer(t);
}

/// For AD_KEYS_IN_ANY_LAYOUT, fills the tiles of K and V and waits for them. A K that is wider than its tile is left to
/// dot_in_pieces.
DEVICE void stage_other_layouts(const forward_loop *loop, const forward_buffers *in, int key) {
  const ad_gpu_attention *p = &loop->task->problem;
  const ad_attention_shape shape = loop->tiles.shape;
  if (loop->task->key_layout != AD_KEYS_IN_ANY_LAYOUT) return;
  NO_UNROLL for (int of_values = is_in_pieces(shape, p->dim); of_values < 2; of_values++) {
    const block_info info = load_block_info(loop->tiles.info);
    const global_matrix cache = cache_matrix(p, &info, loop->tiles.rows.end, of_values);
    stage_tile(tile_from_row(in->k, of_values * shape.inner_rows), shape.inner_rows, &cache,
               wide(info.sequence.first_key + key), wide(of_values ? loop->first_column : 0),
               opaque_team(team_of(shape)));
  }
  async_commit();
  await_tiles();
}

DEVICE void find_scores(const forward_loop *loop, const forward_buffers *in, int key, accumulator scores[]) {
  const ad_gpu_attention *p = &loop->task->problem;
  const ad_attention_shape shape = loop->tiles.shape;
  clear_accumulators(scores, score_fragments(shape));
  if (is_in_pieces(shape, p->dim)) {
    const block_info info = load_block_info(in->info);
    const global_matrix q = group_matrix(p, &p->q, &info.sequence, info.kv_head, p->dim);
    const global_matrix k = cache_matrix(p, &info, loop->tiles.rows.end, false);
    dot_in_pieces(shape, scores, in->q, in->k, &q, info.rows.first, &k, info.sequence.first_key + key);
  } else {
    dot(shape, scores, in->q, in->k, p->dim);
  }
}

/// One iteration of the main loop: updates the softmax and the sums with the tile at `now`, and returns the next
/// cursor. The copy of this tile's K must have been started.
DEVICE tile_cursor process_tile(const forward_loop *loop, const forward_buffers *in, tile_cursor now,
                                softmax_row rows[], accumulator sums[]) {
  const ad_gpu_attention *p = &loop->task->problem;
  const ad_attention_shape shape = loop->tiles.shape;
  await_tiles();
  if (now.row >= loop->plain_end) stage_other_layouts(loop, in, opaque(now.row));
  const transfer values = start_keys(loop, in->v, now.row, true);
  const tile_cursor next = tile_after(&loop->tiles, now);
  const warp_tile at = warp_tile_at(shape, false, in->table, now.row, is_masked(now), in->mask_tiles);
  accumulator scores[MOST_SCORES];
  find_scores(loop, in, now.row, scores);
  find_logits(p, &at, scores, NULL);
  remove_keys(p, &at, scores);
  finish_keys(loop, &values);

  await_tiles();
  const transfer next_keys = start_keys(loop, in->k, next.row, false);
  advance_softmax(shape, rows, scores, sums, p->logit_scale);
  if (p->dropout_threshold) drop(shape, scores, find_kept(p, &at));
  accumulate(shape, sums, scores, PROBABILITIES, in->scratch, in->v, loop->first_column, p->value_dim);
  finish_keys(loop, &next_keys);
  return next;
}

/// Keeps the matrix's address in registers, where nvcc would recompute it for every tile. Only a width of 64 has the
/// registers to spare.
DEVICE global_matrix opaque_matrix(ad_attention_shape shape, global_matrix matrix) {
  const bits64 address = split_words((uintptr_t)matrix.data);
  const bits64 same = {{(uint32_t)opaque((int)address.words[0]), (uint32_t)opaque((int)address.words[1])}};
  if (FAMILY == AD_NVIDIA && shape.width == 64) matrix.data = (char *)(uintptr_t)join_words(same);
  return matrix;
}

/// Returns whether the block has another part after this one.
DEVICE bool attend_to_part(const ad_forward_task *task, ad_attention_shape shape, const forward_buffers *in, int part) {
  const ad_gpu_attention *p = &task->problem;
  const block_info start = load_block_info(in->info);
  const tile_range tiles = {p, shape, false, keys_of_part(&start, part, shape.inner_rows), 1, in->info};
  const int plain_end = task->key_layout == AD_KEYS_IN_WHOLE_CHUNKS ? tiles.rows.end - shape.inner_rows + 1 : 0;
  const forward_loop loop = {task,
                             tiles,
                             opaque_matrix(shape, key_matrix(&p->k, &start.sequence, start.kv_head, p->dim)),
                             opaque_matrix(shape, key_matrix(&p->v, &start.sequence, start.kv_head, p->value_dim)),
                             opaque(plain_end),
                             shape.dtype == ANYDIM_F32 ? start.first_column : 0};
  tile_cursor now = first_tile(&tiles);
  if (is_in_range(&tiles, now) && !is_in_pieces(shape, p->dim)) {
    const transfer keys = start_keys(&loop, in->k, now.row, false);
    finish_keys(&loop, &keys);
    const global_matrix q = group_matrix(p, &p->q, &start.sequence, start.kv_head, p->dim);
    stage_tile(in->q, own_rows(shape), &q, start.rows.first, 0, opaque_team(team_of(shape)));
    async_commit();
  }

  softmax_row rows[MOST_DOWN * LANE_ROWS];
  accumulator sums[MOST_SUMS];
  UNROLL for (int r = 0; r < fragments_down(shape) * LANE_ROWS; r++) rows[r] = empty_row();
  clear_accumulators(sums, sum_fragments(shape));
  NO_UNROLL while (is_in_range(&tiles, now)) now = process_tile(&loop, in, now, rows, sums);

  block_barrier();
  const block_info info = load_block_info(in->info);
  const global_matrix to = finish_sums(task, &info, part, shape, rows, sums);
  store_sums(shape, sums, &to, info.rows.first, info.first_column);
  return part + task->part_blocks < info.parts;
}

DEVICE void attend(const ad_forward_launch *launch, ad_attention_shape shape) {
  unsigned index = (unsigned)block_index();
  const ad_forward_task *task = find_task(launch, &index);
  const forward_block block = find_block(task, shape, index);
  if (!has_work(&task->problem, shape, &block)) return;
  const forward_buffers in = take_buffers(shape);
  describe_rows(&task->problem, &block, in.table, team_of(shape));
  share_block_info(in.info, &block.info);
  NO_UNROLL for (int part = block.first_part; attend_to_part(task, shape, &in, part); part += task->part_blocks) {
    block_barrier();
  }
}

#endif
