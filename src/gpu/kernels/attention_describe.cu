// The backward pass's preprocessing: fills in each head's query table. See attention_table.h.
//
// Most of the work is delta = grad_out·out for each query, which several neighbouring threads share. Blocks are
// numbered as [batch, head, tile of queries].
#include "gpu/kernels/attention_table.h"

enum { ROW_THREADS = AD_DESCRIBE_THREADS / AD_DESCRIBE_ROWS };

DEVICE float find_delta(const global_matrix *grad_out, const global_matrix *out, int first_query) {
  const shared_tile grad_tile = tile_at(shared_memory(), ANYDIM_F32, AD_DESCRIBE_COLUMNS);
  const shared_tile out_tile = tile_from_row(grad_tile, AD_DESCRIBE_ROWS);
  const int row = thread_index() / ROW_THREADS;
  float delta = 0;
  NO_UNROLL for (int piece = 0; piece < out->columns; piece += AD_DESCRIBE_COLUMNS) {
    block_barrier();
    stage_tile(grad_tile, AD_DESCRIBE_ROWS, grad_out, first_query, piece, block_team(AD_DESCRIBE_THREADS));
    stage_tile(out_tile, AD_DESCRIBE_ROWS, out, first_query, piece, block_team(AD_DESCRIBE_THREADS));
    async_commit();
    async_wait(0);
    block_barrier();
    for (int column = thread_index() % ROW_THREADS * 4; column < AD_DESCRIBE_COLUMNS; column += ROW_THREADS * 4) {
      const bits128 a = shared_load_128(tile_address(grad_tile, row, column));
      const bits128 b = shared_load_128(tile_address(out_tile, row, column));
      UNROLL for (int i = 0; i < 4; i++) delta = fmaf(float_of_bits(a.words[i]), float_of_bits(b.words[i]), delta);
    }
  }
  UNROLL for (int lane_mask = 1; lane_mask < ROW_THREADS; lane_mask *= 2) delta += warp_shuffle_xor(delta, lane_mask);
  return delta;
}

/// A query's FIELD_SOFTMAX. An lse of ordinary size needs no shift. Otherwise the shift is lse / logit_scale, and the
/// small remainder comes exactly from an FMA.
DEVICE bits64 split_lse(anydim_dtype tile_dtype, float lse, float logit_scale) {
  // A row with no key has lse = -inf, and -inf - -inf is NaN. Subtracting +inf keeps its weights at 0.
  if (lse == -INFINITY) return softmax_field(0, INFINITY);
  if (can_fuse_shift(tile_dtype, lse * LOG2_E)) return softmax_field(0, lse);
  const float quotient = lse / logit_scale, shift = fabsf(quotient) < INFINITY ? quotient : 0;
  return softmax_field(shift, fmaf(-shift, logit_scale, lse));
}

KERNEL(describe_queries, ad_backward_launch, AD_DESCRIBE_THREADS, 2) {
  const ad_gpu_attention *p = &args.problem;
  unsigned index = (unsigned)block_index();
  int tile = take_axis(&index, args.table_tiling.tiles);
  const int head = take_axis(&index, p->kv_heads * p->group);
  const found_sequence found = find_queries(p, &args.table_tiling, 1, (int)index, &tile);
  const sequence_rows rows = rows_of_sequence(&found);
  const int first_query = tile * AD_DESCRIBE_ROWS, queries = found.is_gap ? 0 : rows.queries;
  const global_matrix grad_out = query_matrix(&args.grad_out, &rows, head, p->value_dim);
  const global_matrix out = query_matrix(&p->out, &rows, head, p->value_dim);
  const float delta = first_query < queries ? find_delta(&grad_out, &out, first_query) : 0;
  if (thread_index() % ROW_THREADS != 0) return;

  const int query = first_query + thread_index() / ROW_THREADS;
  bits64 fields[AD_QUERY_FIELDS];
  describe_query(fields, p, &found, head, query);
  const float lse = query < queries ? global_load_float(lse_address(p, &rows, head, query)) : -INFINITY;
  fields[FIELD_SOFTMAX] = split_lse(args.tile_dtype, lse, p->logit_scale);
  fields[FIELD_SLOPE_DELTA].words[1] = bits_of_float(-delta);
  const query_table table = sequence_table(&args, rows.batch, head, first_entry_of(&args, &found));
  UNROLL for (int field = 0; field < AD_QUERY_FIELDS; field++) {
    global_store_64(field_address(table, field, query), fields[field]);
  }
}
