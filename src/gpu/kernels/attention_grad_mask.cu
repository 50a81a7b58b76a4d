// The gradient of an additive mask: dS, summed along the axes where the mask broadcasts.
//
// A block owns a tile of the gradient, and visits in order every tile of scores to which that part of the mask is
// added. Blocks are numbered as [batch, head, tile of queries, tile of keys], where a summed axis has size 1. The tiles
// are those of the mask, so one may cover parts of several packed sequences.
#include "gpu/kernels/attention_gradients.h"

enum { THREADS = AD_ATTENTION_WARPS * WARP_LANES };

/// Copies the entries of the queries from `first` on, which may be negative. Those outside the sequence see no key.
DEVICE void copy_table(query_table to, query_table from, int first, int queries) {
  if (thread_index() >= to.queries) return;
  const int query = first + thread_index(), entry = query >= 0 && query < queries ? query : queries;
  UNROLL for (int field = 0; field < AD_QUERY_FIELDS; field++) {
    shared_store_64(field_address(to, field, thread_index()), global_load_64(field_address(from, field, entry)));
  }
}

/// Adds one sequence's dS to `totals`, within the tile at that row and column of the mask.
DEVICE void add_sequence(const ad_backward_launch *launch, ad_attention_shape shape, accumulator totals[],
                         const found_sequence *found, int head, int row, int column) {
  const ad_gpu_attention *p = &launch->problem;
  const sequence_rows own = rows_of_sequence(found);
  const int query = row - own.first_query, key = column - own.first_key;
  const int64_t lowest = max_i64(query, 0), highest = min_i64(query + own_rows(shape), own.queries) - 1;
  const ad_range tile = {key, key + shape.inner_rows};
  if (lowest > highest || range_size(range_intersection(band_keys(&found->own.band, lowest, highest), tile)) == 0)
    return;

  char *memory = shared_memory();
  const shared_tile own_tile = take_tile(&memory, shape, own_rows(shape));
  const shared_tile inner_tile = take_tile(&memory, shape, shape.inner_rows);
  char *mask_tiles = take_bytes(&memory, mask_tiles_bytes(shape));
  const warp_tile at = warp_tile_at(shape, false, table_at(memory, own_rows(shape)), key, true, mask_tiles);
  block_barrier();
  copy_table(at.table, sequence_table(launch, own.batch, head, first_entry_of(launch, found)), query, own.queries);

  const sequence_rows up_to_end = {own.batch, 0, own.first_query + own.queries, 0, own.first_key + own.keys, false};
  const side queries = query_side(launch, &up_to_end, head), keys = key_side(p, &up_to_end, head / p->group);
  accumulator scores[MOST_SCORES], gradients[MOST_SCORES];
  clear_accumulators(scores, score_fragments(shape));
  block_barrier();
  start_gradients(&at, gradients);
  dot_sides_in_pieces(shape, scores, gradients, own_tile, inner_tile, &queries, row, &keys, column);
  differentiate(launch, &at, find_kept(p, &at), scores, gradients, true);
  // A select, since the tile's rows from outside the sequence may hold NaN.
  FOR_SCORES (shape, f, i, j) totals[f].at[i][j] += is_in_band(&at, f, i, j) ? gradients[f].at[i][j] : 0;
}

DEVICE void add_tile(const ad_backward_launch *launch, ad_attention_shape shape, accumulator totals[], int batch,
                     int head, int row, int column) {
  const ad_gpu_attention *p = &launch->problem;
  const ad_i32_vector offsets = p->sequences.q_offsets;
  const int rows = (int)p->sequences.whole.queries;
  const ad_tiling by_rows = {1, 0, rows};
  const int first = offsets.data ? find_segment(p, offsets, rows, &by_rows, 1, row) : batch + 1;
  NO_UNROLL for (int segment = first > 0 ? first : 1; segment <= (offsets.data ? p->batch : first); segment++) {
    const found_sequence found = sequence_in_segment(p, segment);
    if (found.own.first_query >= row + own_rows(shape)) break;
    add_sequence(launch, shape, totals, &found, head, row, column);
  }
}

/// Adds the tile's rows into its first row, or its columns into its first column.
DEVICE void fold_tile(shared_tile tile, int rows, bool along_rows) {
  const int own = thread_index();
  if (own < (along_rows ? tile.columns : rows)) {
    float sum = 0;
    NO_UNROLL for (int i = 0; i < (along_rows ? rows : tile.columns); i++) {
      sum += shared_load_float(along_rows ? tile_address(tile, i, own) : tile_address(tile, own, i));
    }
    shared_store_float(along_rows ? tile_address(tile, 0, own) : tile_address(tile, own, 0), sum);
  }
  block_barrier();
}

DEVICE void find_grad_mask(const ad_backward_launch *launch, ad_attention_shape shape) {
  const ad_gpu_attention *p = &launch->problem;
  const int queries = (int)p->sequences.whole.queries, keys = (int)p->sequences.whole.keys;
  const int sizes[4] = {batches_of_queries(p), p->kv_heads * p->group, tiles_over(queries, own_rows(shape)),
                        tiles_over(keys, shape.inner_rows)};
  int coord[4];
  bool has_tile = true;
  unsigned index = (unsigned)block_index();
  UNROLL for (int axis = 3; axis >= 0; axis--) {
    coord[axis] = launch->mask_sums[axis] ? 0 : take_axis(&index, sizes[axis]);
    has_tile &= sizes[axis] > 0;
  }

  accumulator totals[MOST_SCORES];
  clear_accumulators(totals, score_fragments(shape));
  NO_UNROLL while (has_tile) {
    add_tile(launch, shape, totals, coord[0], coord[1], coord[2] * own_rows(shape), coord[3] * shape.inner_rows);
    // Advance to the next coordinate of the summed axes. After the last, all of them are back at 0.
    has_tile = false;
    UNROLL for (int axis = 3; axis >= 0; axis--) {
      if (has_tile || !launch->mask_sums[axis]) continue;
      has_tile = coord[axis] + 1 < sizes[axis];
      coord[axis] = has_tile ? coord[axis] + 1 : 0;
    }
  }

  const shared_tile tile = tile_at(shared_memory(), ANYDIM_F32, shape.inner_rows);
  block_barrier();
  store_fragments(tile_from_row(tile, first_warp_row(shape)), totals, fragments_down(shape), scores_across(shape));
  block_barrier();
  if (launch->mask_sums[2]) fold_tile(tile, own_rows(shape), true);
  if (launch->mask_sums[3]) fold_tile(tile, own_rows(shape), false);
  const global_matrix to = head_matrix(&launch->grad_mask, coord[0], coord[1], 0, launch->mask_sums[2] ? 1 : queries,
                                       launch->mask_sums[3] ? 1 : keys);
  store_tile(&to, coord[2] * own_rows(shape), coord[3] * shape.inner_rows, tile, own_rows(shape), team_of(shape));
}

KERNEL(grad_mask_f16, ad_backward_launch, THREADS, 2) { find_grad_mask(&args, piecewise_shape(ANYDIM_F16)); }
KERNEL(grad_mask_bf16, ad_backward_launch, THREADS, 2) { find_grad_mask(&args, piecewise_shape(ANYDIM_BF16)); }
KERNEL(grad_mask_f32, ad_backward_launch, THREADS, 2) { find_grad_mask(&args, piecewise_shape(ANYDIM_F32)); }
