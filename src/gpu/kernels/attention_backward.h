// Flash attention's backward pass: one body for the gradients of q and for those of k and v, on tensor cores and by
// FMA.
//
// Each element of a gradient is summed by one block, so there are no atomics and the result is deterministic. The price
// is two kernels, each of which recomputes the scores: seven products in all, where FlashAttention has five. They
// mirror each other:
//
//   a block owns    and loops over       to sum
//   q, grad_out     k, v                 grad_q = scale * dS·K
//   k, v            q, grad_out          grad_k = scale * dSᵀ·Q    grad_v = dropout(P)ᵀ·grad_out
//
// The inner loop has one buffer for q or k, and one for grad_out or v. Each fills while the other is read:
//
//   dP                  while q or k arrives
//   scores, dS, and grad_v
//   grad_q or grad_k    while the next grad_out or v arrives
#ifndef AD_GPU_KERNELS_ATTENTION_BACKWARD_H
#define AD_GPU_KERNELS_ATTENTION_BACKWARD_H

#include "gpu/kernels/attention_gradients.h"
#include "gpu/kernels/attention_inner_loop.h"

/// These must match the warps that backward_shape gives.
enum {
  THREADS = AD_ATTENTION_WARPS * WARP_LANES,
  NARROW_THREADS = AD_NARROW_WARPS * WARP_LANES,
  THREADS_AT_256 = FAMILY == AD_NVIDIA ? THREADS : NARROW_THREADS,
};

/// The left padding of `found`, as a sequence of keys that no query sees, whose gradients are therefore 0.
DEVICE found_sequence padding_of(found_sequence found) {
  const ad_sequence gap = {{0, 0, 0, 0}, 0, found.own.first_key - found.own.padding, 0, found.own.padding, 0};
  found.own = gap;
  return found;
}

DEVICE bool has_slices(ad_attention_shape shape) { return shape.dtype == ANYDIM_F32 || shape.slice < shape.width; }

DEVICE side side_of(const ad_backward_launch *launch, const block_info *block, bool of_keys) {
  return of_keys ? key_side(&launch->problem, &block->sequence, block->kv_head)
                 : query_side(launch, &block->sequence, block->first_head);
}

/// Blocks are numbered as [batch, head, tile of rows, slice]. A sequence's tiles of keys start after those of its left
/// padding.
DEVICE block_info find_block(const ad_backward_launch *launch, ad_attention_shape shape, bool owns_keys) {
  const ad_gpu_attention *p = &launch->problem;
  block_info block = empty_block_info();
  unsigned index = (unsigned)block_index();
  const int columns = owns_keys && p->value_dim > p->dim ? p->value_dim : p->dim;
  block.first_column = take_axis(&index, has_slices(shape) ? tiles_over(columns, shape.slice) : 1) * shape.slice;
  // Under `causal` the first keys and the last queries have the most work, so they start first.
  int tile = take_axis(&index, launch->tiling.tiles);
  if (!owns_keys) tile = launch->tiling.tiles - 1 - tile;
  const int head = take_axis(&index, owns_keys ? p->kv_heads : p->kv_heads * p->group);
  block.kv_head = owns_keys ? head : head / p->group;
  block.first_head = owns_keys ? head * p->group : head;

  found_sequence found = owns_keys ? find_keys(p, &launch->tiling, (int)index, &tile)
                                   : find_queries(p, &launch->tiling, 1, (int)index, &tile);
  const int padding_tiles = owns_keys ? tiles_over((int)found.own.padding, own_rows(shape)) : 0;
  if (tile < padding_tiles) {
    found = padding_of(found);
  } else {
    tile -= padding_tiles;
  }
  const ad_band *band = &found.own.band;
  block.sequence = rows_of_sequence(&found);
  block.rows = rows_of_tile(tile, own_rows(shape), (int)(owns_keys ? found.own.key_room : band->queries));
  block.own = owns_keys ? rows_of_tile(tile, own_rows(shape), (int)band->keys) : block.rows;
  block.inner = shorten(owns_keys ? band_queries(band, block.own.first, block.own.end - 1)
                                  : band_keys(band, block.own.first, block.own.end - 1));
  block.passes = block.own.first >= block.own.end || block.inner.first >= block.inner.end ? 0
                 : owns_keys                                                              ? p->group
                                                                                          : 1;

  const side inner = side_of(launch, &block, !owns_keys);
  block.q_or_k = inner.q_or_k.data;
  block.do_or_v = inner.do_or_v.data;
  block.table = sequence_table(launch, found.batch, block.first_head, first_entry_of(launch, &found)).base;
  return block;
}

/// A block's shared memory.
typedef struct {
  shared_tile own_q_or_k, own_do_or_v, q_or_k, do_or_v, scratch;
  query_table table;
  char *mask_tiles, *info;
} backward_buffers;

DEVICE backward_buffers take_buffers(ad_attention_shape shape, bool owns_keys) {
  char *next = shared_memory();
  const int queries = owns_keys ? shape.inner_rows : own_rows(shape);
  backward_buffers buffers;
  buffers.own_q_or_k = take_tile(&next, shape, own_rows(shape));
  buffers.own_do_or_v = take_tile(&next, shape, own_rows(shape));
  buffers.q_or_k = take_tile(&next, shape, shape.inner_rows);
  buffers.do_or_v = take_tile(&next, shape, shape.inner_rows);
  buffers.scratch = take_weights(&next, shape);
  buffers.table = table_at(take_bytes(&next, table_bytes(queries)), queries);
  buffers.mask_tiles = take_bytes(&next, mask_tiles_bytes(shape));
  buffers.info = next;
  return buffers;
}

/// The main loop's constants. Only its cursor stays in registers: the rest is reloaded from the block_info.
typedef struct {
  const ad_backward_launch *launch;
  ad_attention_shape shape;
  bool owns_keys;
  backward_buffers in;
} backward_loop;

DEVICE tile_range tiles_of_block(const backward_loop *loop, const block_info *block) {
  const tile_range tiles = {&loop->launch->problem, loop->shape,   loop->owns_keys,
                            block->inner,           block->passes, loop->in.info};
  return tiles;
}

DEVICE side inner_side_of_pass(const backward_loop *loop, const block_info *block, int pass) {
  const ad_backward_launch *launch = loop->launch;
  side inner = side_of(launch, block, !loop->owns_keys);
  inner.q_or_k.data = block->q_or_k + (loop->owns_keys ? wide(pass) * launch->problem.q.stride_bytes[1] : 0);
  inner.do_or_v.data = block->do_or_v + (loop->owns_keys ? wide(pass) * launch->grad_out.stride_bytes[1] : 0);
  return inner;
}

DEVICE query_table table_of_pass(const backward_loop *loop, const block_info *block, int pass) {
  const int queries = loop->launch->table_tiling.tiles * AD_DESCRIBE_ROWS;
  return table_at(block->table + wide(pass) * wide(queries) * table_bytes(1), queries);
}

DEVICE transfer inner_transfer(const backward_loop *loop, const block_info *block, tile_cursor at, bool is_q_or_k) {
  const side inner = inner_side_of_pass(loop, block, at.pass);
  const global_matrix from = is_q_or_k ? inner.q_or_k : inner.do_or_v;
  return transfer_of_rows(loop->shape, is_q_or_k ? loop->in.q_or_k : loop->in.do_or_v, loop->shape.inner_rows, &from,
                          at.row, loop->shape.dtype == ANYDIM_F32 ? block->first_column : 0);
}

/// The copies of what the next iteration needs first: its tile of grad_out or v, and in grad_kv its query table.
typedef struct {
  transfer do_or_v;
  table_transfer table;
  bool is_started; ///< False after the last tile.
} prefetch;

DEVICE prefetch start_prefetch(const backward_loop *loop, tile_cursor at) {
  const block_info block = load_block_info(loop->in.info);
  const tile_range tiles = tiles_of_block(loop, &block);
  prefetch t = {inner_transfer(loop, &block, at, false),
                table_transfer_of(loop->in.table, table_of_pass(loop, &block, at.pass), at.row, team_of(loop->shape)),
                is_in_range(&tiles, at)};
  if (t.is_started) {
    start_transfer(&t.do_or_v);
    if (loop->owns_keys) start_table(&t.table);
  }
  async_commit();
  return t;
}

DEVICE void finish_prefetch(const backward_loop *loop, const prefetch *t) {
  if (!t->is_started) return;
  finish_transfer(&t->do_or_v);
  if (loop->owns_keys) finish_table(&t->table);
}

DEVICE bool has_pieces(const ad_gpu_attention *p, ad_attention_shape shape) {
  return is_in_pieces(shape, p->dim) || is_in_pieces(shape, p->value_dim);
}

/// Computes dP while the tile of q or k arrives, and returns the cursor of the next tile.
DEVICE tile_cursor begin_tile(const backward_loop *loop, tile_cursor now, accumulator gradients[]) {
  const ad_gpu_attention *p = &loop->launch->problem;
  const ad_attention_shape shape = loop->shape;
  await_tiles();
  const block_info block = load_block_info(loop->in.info);
  const tile_range tiles = tiles_of_block(loop, &block);
  transfer q_or_k = inner_transfer(loop, &block, now, true);
  start_transfer(&q_or_k);
  async_commit();
  const tile_cursor next = tile_after(&tiles, now);
  const warp_tile at = warp_tile_at(shape, loop->owns_keys, loop->in.table, 0, false, NULL);
  start_gradients(&at, gradients);
  if (!has_pieces(p, shape)) dot(shape, gradients, loop->in.own_do_or_v, loop->in.do_or_v, p->value_dim);
  finish_transfer(&q_or_k);
  await_tiles();
  return next;
}

/// Recomputes P, and turns dP into dS.
DEVICE void find_weights(const backward_loop *loop, tile_cursor now, accumulator scores[], accumulator gradients[]) {
  const ad_gpu_attention *p = &loop->launch->problem;
  const ad_attention_shape shape = loop->shape;
  const backward_buffers *in = &loop->in;
  const block_info block = load_block_info(in->info);
  const int first_key = loop->owns_keys ? block.rows.first : now.row;
  const warp_tile at = warp_tile_at(shape, loop->owns_keys, in->table, first_key, is_masked(now), in->mask_tiles);
  const score_bits kept = find_kept(p, &at);
  clear_accumulators(scores, score_fragments(shape));
  if (has_pieces(p, shape)) {
    const side own = side_of(loop->launch, &block, loop->owns_keys), inner = inner_side_of_pass(loop, &block, now.pass);
    dot_sides_in_pieces(shape, scores, gradients, in->own_q_or_k, in->own_do_or_v, &own, block.rows.first, &inner,
                        now.row);
  } else {
    dot(shape, scores, in->own_q_or_k, in->q_or_k, p->dim);
  }
  differentiate(loop->launch, &at, kept, scores, gradients, false);
}

/// Adds the tile at `*at` to the gradients, advances `*at`, and returns whether a tile is left. The copy of this tile's
/// grad_out or v must have been started.
DEVICE bool process_tile(const backward_loop *loop, tile_cursor *at, accumulator grad_q_or_k[], accumulator grad_v[]) {
  const ad_gpu_attention *p = &loop->launch->problem;
  const ad_attention_shape shape = loop->shape;
  const backward_buffers *in = &loop->in;
  accumulator scores[MOST_SCORES], gradients[MOST_SCORES];
  const tile_cursor now = *at;
  *at = begin_tile(loop, now, gradients);
  prefetch next;
  next.is_started = false;
  if (!loop->owns_keys) next = start_prefetch(loop, *at);
  find_weights(loop, now, scores, gradients);
  const int column = has_slices(shape) ? load_block_info(in->info).first_column : 0;
  if (loop->owns_keys) {
    accumulate(shape, grad_v, scores, PROBABILITIES, in->scratch, in->do_or_v, column, p->value_dim);
    block_barrier();
    next = start_prefetch(loop, *at);
  }
  accumulate(shape, grad_q_or_k, gradients, GRADIENTS, in->scratch, in->q_or_k, column, p->dim);
  finish_prefetch(loop, &next);
  return next.is_started;
}

/// The prologue: stages the block's own rows and what the first inner tile needs. Returns false if there is no such
/// tile.
DEVICE bool start_loop(const backward_loop *loop, tile_cursor *first) {
  const ad_attention_shape shape = loop->shape;
  const block_info block = load_block_info(loop->in.info);
  const tile_range tiles = tiles_of_block(loop, &block);
  *first = first_tile(&tiles);
  if (block.passes == 0 || !is_in_range(&tiles, *first)) return false;
  if (!has_pieces(&loop->launch->problem, shape)) {
    const side own = side_of(loop->launch, &block, loop->owns_keys);
    stage_rows(shape, loop->in.own_q_or_k, own_rows(shape), &own.q_or_k, block.rows.first, 0);
    stage_rows(shape, loop->in.own_do_or_v, own_rows(shape), &own.do_or_v, block.rows.first, 0);
  }
  const int first_query = loop->owns_keys ? first->row : block.rows.first;
  stage_table(loop->in.table, table_of_pass(loop, &block, first->pass), first_query, team_of(shape));
  const transfer do_or_v = inner_transfer(loop, &block, *first, false);
  stage_at_once(&do_or_v);
  async_commit();
  return true;
}

DEVICE void store_gradient(const block_info *block, ad_attention_shape shape, bool owns_keys, const ad_gpu_view *view,
                           int columns, accumulator sums[], float factor) {
  if (view->dtype == ANYDIM_NO_DTYPE) return;
  UNROLL for (int f = 0; f < sum_fragments(shape); f++) {
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) sums[f].at[i][j] *= factor;
    }
  }
  const sequence_rows *sequence = &block->sequence;
  const global_matrix to =
      head_matrix(view, sequence->batch, owns_keys ? block->kv_head : block->first_head,
                  owns_keys ? sequence->first_key : sequence->first_query, block->rows.end, columns);
  store_sums(shape, sums, &to, block->rows.first, block->first_column);
}

DEVICE void find_gradients(const ad_backward_launch *launch, ad_attention_shape shape, bool owns_keys) {
  const ad_gpu_attention *p = &launch->problem;
  const backward_loop loop = {launch, shape, owns_keys, take_buffers(shape, owns_keys)};
  const block_info found = find_block(launch, shape, owns_keys);
  if (found.rows.first >= found.rows.end) return;
  share_block_info(loop.in.info, &found);

  tile_cursor at;
  bool has_tile = start_loop(&loop, &at);
  accumulator grad_q_or_k[MOST_SUMS], grad_v[MOST_SUMS];
  clear_accumulators(grad_q_or_k, sum_fragments(shape));
  clear_accumulators(grad_v, sum_fragments(shape));
  NO_UNROLL while (has_tile) has_tile = process_tile(&loop, &at, grad_q_or_k, grad_v);

  block_barrier();
  const block_info block = load_block_info(loop.in.info);
  store_gradient(&block, shape, owns_keys, owns_keys ? &launch->grad_k : &launch->grad_q, p->dim, grad_q_or_k,
                 p->scale);
  if (owns_keys)
    store_gradient(&block, shape, true, &launch->grad_v, p->value_dim, grad_v,
                   p->dropout_scale / probability_gain(shape));
}

#endif
