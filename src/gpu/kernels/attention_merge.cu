// Split-KV's merge: combines the partial rows of a sequence's parts, in a fixed order.
//
// A block takes up to 128 columns of one row at a time, four to a thread. A long cache has hundreds of parts, so they
// are shared round-robin among subgroups of threads, whose results the first subgroup adds up. Blocks are numbered as
// [batch, kv_head, tile of rows, slice].
#include "gpu/kernels/attention_softmax.h"

enum { SUBGROUP_THREADS = AD_MERGE_COLUMNS / 4 };

DEVICE void merge_row(const ad_forward_task *task, const sequence_rows *sequence, int kv_head, int parts, int row,
                      int column) {
  const ad_gpu_attention *p = &task->problem;
  const int subgroup = thread_index() / SUBGROUP_THREADS;
  const global_matrix first = partial_matrix(task, sequence, kv_head, parts, 0);
  const int64_t part_bytes = first.rows * first.row_bytes;
  const char *states = partial_state(&first, row), *values = matrix_row(&first, row) + column * first.column_bytes;
  softmax_row whole = empty_row();
  for (int part = lane_index(); part < parts; part += WARP_LANES)
    whole.max = fmaxf(whole.max, global_load_float(states + part * part_bytes));
  whole.max = warp_max(whole.max);

  float sums[5] = {0}; // Four of values, and one of weights.
  const float shift = shift_for(whole.max), logit_scale = p->logit_scale;
  for (int part = subgroup; part < parts && column < p->value_dim; part += AD_MERGE_SUBGROUPS) {
    const bits64 state = global_load_64(states + part * part_bytes);
    const bits128 four = global_load_128(values + part * part_bytes);
    const float weight = weight_of(float_of_bits(state.words[0]), shift, logit_scale);
    UNROLL for (int i = 0; i < 4; i++) sums[i] = fmaf(weight, float_of_bits(four.words[i]), sums[i]);
    sums[4] = fmaf(weight, float_of_bits(state.words[1]), sums[4]);
  }

  float *shared = (float *)shared_memory() + thread_index();
  UNROLL for (int i = 0; i < 5; i++) shared_store_float(shared + i * AD_MERGE_THREADS, sums[i]);
  block_barrier();
  if (subgroup > 0) return;
  UNROLL for (int other = 1; other < AD_MERGE_SUBGROUPS; other++) {
    UNROLL for (int i = 0; i < 5; i++) sums[i] +=
        shared_load_float(shared + i * AD_MERGE_THREADS + other * SUBGROUP_THREADS);
  }

  whole.sum = sums[4];
  const float factor = finish_row(p, sequence, kv_head, row, whole, column == 0);
  const global_matrix out = group_matrix(p, &p->out, sequence, kv_head, p->value_dim);
  UNROLL for (int i = 0; i < 4; i++) {
    char *to = matrix_row(&out, row) + (column + i) * out.column_bytes;
    if (column + i < p->value_dim) global_store_element(out.dtype, to, finish_value(sums[i], factor));
  }
}

KERNEL(merge_parts, ad_forward_launch, AD_MERGE_THREADS, 8) {
  unsigned index = (unsigned)block_index();
  const ad_forward_task *task = find_task(&args, &index);
  const ad_gpu_attention *p = &task->problem;
  const int slice = take_axis(&index, tiles_over(p->value_dim, AD_MERGE_COLUMNS));
  int tile = take_axis(&index, task->tiling.tiles);
  const int kv_head = take_axis(&index, p->kv_heads);
  const found_sequence found = find_queries(p, &task->tiling, p->group, (int)index, &tile);
  const sequence_rows sequence = rows_of_sequence(&found);
  const int parts = parts_of_sequence(task, &found.own.band);
  if (parts == 1) return;

  const short_range rows = rows_of_tile(tile, task->tiling.granule_rows, sequence.queries * p->group);
  NO_UNROLL for (int row = rows.first; row < rows.end; row++) {
    merge_row(task, &sequence, kv_head, parts, row, slice * AD_MERGE_COLUMNS + thread_index() % SUBGROUP_THREADS * 4);
    block_barrier();
  }
}
