// Recomputes the softmax's max and sum for the queries whose lse is too coarse: see problems/lse.h. Most blocks have no
// such query, and exit at once. Blocks are numbered as [batch, head, tile of queries].
#include "gpu/kernels/attention_gradients.h"
#include "gpu/kernels/attention_softmax.h"
#include "problems/lse.h"

enum { THREADS = AD_ATTENTION_WARPS * WARP_LANES };

DEVICE float lse_of(const ad_gpu_attention *p, const sequence_rows *sequence, int head, int query) {
  return query < sequence->queries ? global_load_float(lse_address(p, sequence, head, query)) : 0;
}

/// Every warp looks at all of the block's queries, so they agree without a barrier.
DEVICE bool has_coarse_lse(const ad_gpu_attention *p, const sequence_rows *sequence, int head, short_range queries) {
  float any = 0;
  for (int query = queries.first + lane_index(); query < queries.end; query += WARP_LANES)
    any = lse_is_coarse(lse_of(p, sequence, head, query)) ? 1 : any;
  return warp_max(any) != 0;
}

/// Adds the sink to a row. Dividing it by logit_scale rounds, so its weight is computed from the logit itself.
DEVICE softmax_row with_sink(softmax_row row, float sink, float logit_scale) {
  if (sink == -INFINITY) return row;
  const float max = fmaxf(row.max, sink / logit_scale);
  const softmax_row both = {max,
                            fmaf(row.sum, weight_of(row.max, max, logit_scale), expf(fmaf(-max, logit_scale, sink)))};
  return both;
}

DEVICE void renormalize(const ad_backward_launch *launch, ad_attention_shape shape) {
  const ad_gpu_attention *p = &launch->problem;
  unsigned index = (unsigned)block_index();
  int tile = take_axis(&index, launch->tiling.tiles);
  const int head = take_axis(&index, p->kv_heads * p->group);
  const found_sequence found = find_queries(p, &launch->tiling, 1, (int)index, &tile);
  const sequence_rows sequence = rows_of_sequence(&found);
  const short_range own = rows_of_tile(tile, own_rows(shape), sequence.queries);
  if (found.is_gap || !has_coarse_lse(p, &sequence, head, own)) return;

  char *memory = shared_memory();
  const shared_tile q_tile = take_tile(&memory, shape, own_rows(shape));
  const shared_tile k_tile = take_tile(&memory, shape, shape.inner_rows);
  char *mask_tiles = take_bytes(&memory, mask_tiles_bytes(shape));
  const query_table table = table_at(memory, own_rows(shape));
  const query_table all = sequence_table(launch, sequence.batch, head, first_entry_of(launch, &found));
  const short_range keys = shorten(band_keys(&found.own.band, own.first, own.end - 1));
  const side queries = query_side(launch, &sequence, head), cache = key_side(p, &sequence, head / p->group);
  stage_table(table, all, own.first, team_of(shape));
  async_commit();

  softmax_row rows[LANE_ROWS];
  FOR_LANE_ROWS (i) rows[i] = empty_row();
  NO_UNROLL for (int key = keys.first; key < keys.end; key += shape.inner_rows) {
    accumulator scores[MOST_SCORES], no_values[MOST_SUMS];
    clear_accumulators(scores, score_fragments(shape));
    clear_accumulators(no_values, sum_fragments(shape));
    dot_in_pieces(shape, scores, q_tile, k_tile, &queries.q_or_k, own.first, &cache.q_or_k, key);
    const warp_tile at = warp_tile_at(shape, false, table, key, p->mask.dtype != ANYDIM_NO_DTYPE, mask_tiles);
    find_logits(p, &at, scores, NULL);
    remove_keys(p, &at, scores);
    advance_softmax(shape, rows, scores, no_values, p->logit_scale);
  }

  await_tiles();
  FOR_LANE_ROWS (i) {
    const int query = own.first + first_warp_row(shape) + lane_row(i);
    rows[i].sum = row_sum(rows[i].sum);
    const softmax_row whole = with_sink(rows[i], sink_of(p, head), p->logit_scale);
    const float log_sum = logf(whole.sum), lse = lse_of(p, &sequence, head, query);
    if (lane_column(0) == 0 && lse_is_coarse(lse) && lse_agrees(lse, fmaf(whole.max, p->logit_scale, log_sum)))
      global_store_64(field_address(all, FIELD_SOFTMAX, query), softmax_field(whole.max, log_sum));
  }
}

KERNEL(renormalize_f16, ad_backward_launch, THREADS, 2) { renormalize(&args, piecewise_shape(ANYDIM_F16)); }
KERNEL(renormalize_bf16, ad_backward_launch, THREADS, 2) { renormalize(&args, piecewise_shape(ANYDIM_BF16)); }
KERNEL(renormalize_f32, ad_backward_launch, THREADS, 2) { renormalize(&args, piecewise_shape(ANYDIM_F32)); }
