// A KV cache whose rows are dense is read in place. Any other is staged as f32, by transposes in registers if it is
// stored transposed.
#include "cpu/kernels/attention_cache.h"

#include "cpu/kernels/rows.h"

static bool is_transposed(const anydim_tensor *tensor) {
  return tensor->strides[2] == 1 && tensor->strides[3] != 1 && tensor->shape[3] >= VEC_LANES;
}

// `from` is [columns, keys], with `stride` between its rows. The last square overlaps the one before, each way.
INLINE void transpose_as(anydim_dtype dtype, float *to, const void *from, int64_t stride, int keys, int columns) {
  for (int next_column = 0; next_column < columns; next_column += VEC_LANES)
    for (int next_key = 0; next_key < keys; next_key += VEC_LANES) {
      const int64_t column = min_i64(next_column, columns - VEC_LANES), key = min_i64(next_key, keys - VEC_LANES);
      vec square[VEC_LANES];
      UNROLL for (int i = 0; i < VEC_LANES; i++) square[i] = vec_load_as(dtype, from, (column + i) * stride + key);
      vec_transpose(square);
      UNROLL for (int i = 0; i < VEC_LANES; i++) vec_store(to + (key + i) * columns + column, square[i]);
    }
}

static void transpose(float *to, const anydim_tensor *tensor, const void *from, int keys) {
  const int columns = (int)tensor->shape[3];
  switch (tensor->dtype) {
  case ANYDIM_F16: transpose_as(ANYDIM_F16, to, from, tensor->strides[3], keys, columns); break;
  case ANYDIM_BF16: transpose_as(ANYDIM_BF16, to, from, tensor->strides[3], keys, columns); break;
  case ANYDIM_F32: transpose_as(ANYDIM_F32, to, from, tensor->strides[3], keys, columns); break;
  case NOT_A_FLOAT: break;
  }
}

static void stage_run(float *to, int columns, const anydim_tensor *tensor, ad_key_run run) {
  if (is_transposed(tensor) && run.count >= VEC_LANES) {
    transpose(to, tensor, run.start, (int)run.count);
    return;
  }
  const int64_t key_bytes = tensor->strides[2] * dtype_bytes(tensor->dtype);
  for (int64_t key = 0; key < run.count; key++, to += columns) {
    vec_store(to, vec_zero());
    load_row(to, tensor->dtype, run.start + key * key_bytes, tensor->strides[3], tensor->shape[3]);
  }
}

key_block read_block(cache_reader *reader, const anydim_tensor *tensor, const ad_subproblem *subproblem,
                     ad_range keys) {
  const int count = (int)range_size(keys), columns = (int)max_i64(tensor->shape[3], VEC_LANES);
  if (is_readable_in_place(tensor)) {
    list_key_addresses(reader->rows, tensor, subproblem, keys);
    return (key_block){reader->rows, tensor->dtype, count, columns};
  }
  for (int64_t done = 0; done < count;) {
    const ad_key_run run = key_run(tensor, subproblem, (ad_range){keys.first + done, keys.end});
    stage_run(reader->staged + done * columns, columns, tensor, run);
    done += run.count;
  }
  for (int64_t key = 0; key < count; key++) reader->rows[key] = reader->staged + key * columns;
  return (key_block){reader->rows, ANYDIM_F32, count, columns};
}

static int64_t multiplied_bytes(const anydim_tensor *tensor) {
  return tensor->shape[3] * dtype_bytes(is_readable_in_place(tensor) ? tensor->dtype : ANYDIM_F32);
}

lookahead *look_ahead(cache_reader *reader, const anydim_tensor *tensor, const ad_subproblem *subproblem, ad_range keys,
                      int rows) {
  const ad_attention_problem *p = subproblem->problem;
  prefetch_queue *queue = &reader->ahead.queue;
  clear_queue(queue);
  enqueue_keys(queue, tensor, subproblem, keys);
  start_queue(queue);
  const int64_t multiplied = (multiplied_bytes(&p->k) + multiplied_bytes(&p->v)) * divide_up(rows, PASS_ROWS);
  reader->ahead.pace = queue->bytes == 0 ? 0 : (float)queue->bytes / (float)(multiplied * range_size(keys));
  return &reader->ahead;
}

void add_rows_ahead(lookahead *ahead, const anydim_tensor *tensor, const ad_attention_task *task) {
  const int64_t key_bytes = ahead->queue.bytes;
  if (key_bytes == 0) return;
  enqueue_queries(&ahead->queue, tensor, &task->subproblem, task->rows);
  start_queue(&ahead->queue);
  ahead->pace *= (float)ahead->queue.bytes / (float)key_bytes;
}

void load_query(float *to, const anydim_tensor *tensor, const void *start, float factor) {
  const int64_t columns = tensor->shape[3], overlap = overlap_of(columns);
  float *last = to + round_up(columns, VEC_LANES) - VEC_LANES;
  vec_store(last, vec_zero());
  load_row(to, tensor->dtype, start, tensor->strides[3], columns);
  // The last vector overlaps the one before, so the columns that they share are halved in both. Zeroing them in one
  // would turn an infinite key into 0 * inf, which is NaN.
  for (float *twice = last - overlap; twice < last; twice++) *twice *= 0.5f;
  vec_store(last, vec_load(last - overlap));
  for (; to <= last; to += VEC_LANES) vec_store(to, vec_load(to) * factor);
}
