// Forward attention for a few queries, which could not fill the lanes. The lanes run along the head dim instead, and K
// and V are read where they lie, once for all the query heads that share them. Memory sets the pace, so while one of
// them is multiplied, the other's next rows are on their way.
//
// A row that is not a whole number of vectors ends with a vector that overlaps the one before, so nothing is masked and
// nothing is read past the row. The query holds zeros for the lanes that come twice.
#include "cpu/kernels/attention_softmax.h"
#include "cpu/kernels/rows.h"

enum {
  MAX_ROWS = VEC_LANES == 4 ? 4 : 12, // Beyond this, the prefill kernel is faster.
  BLOCK_KEYS = 32,
  PASS_ROWS = 4, // The rows that share each load of K or V.
  // Independent sums in flight: enough for two FMA units with a latency of 4, and few enough for the registers.
  SUMS = VEC_REGISTERS == 32 ? 16 : 8,
};

// A block of K or V whose rows are dense and at least a vector long.
typedef struct {
  const char *data;
  int64_t key_bytes;
  anydim_dtype dtype;
  int keys, columns;
} block_view;

// Rows to ask for ahead of their use.
typedef struct {
  const char *data;
  int64_t key_bytes, row_bytes;
} upcoming;

typedef struct {
  float max;
  vec sums; // Their total is the sum of the weights.
  ad_attention_row place;
  ad_range keys;
  uint64_t dropout_key;
} row_state;

typedef struct {
  const ad_attention_task *task;
  const ad_attention_problem *problem;
  score_rule rule;
  int64_t query_floats, output_floats; // The dims, in whole vectors.
  row_state *rows;
  float *queries, *outputs, *weights; // A row of each for each row.
  float *staged_keys, *staged_values; // For a block that cannot be read in place.
} decode;

static bool is_readable_in_place(const anydim_tensor *tensor) {
  return tensor->strides[3] == 1 && tensor->shape[3] >= VEC_LANES;
}

static int64_t lay_out(decode *work, const ad_attention_problem *p, int64_t rows, void *scratch) {
  ad_arena arena = {scratch, 0};
  work->query_floats = round_up(p->dim, VEC_LANES);
  work->output_floats = round_up(p->value_dim, VEC_LANES);
  work->rows = ad_arena_take(&arena, rows, sizeof(row_state));
  work->queries = ad_arena_floats(&arena, rows * work->query_floats);
  work->outputs = ad_arena_floats(&arena, rows * work->output_floats);
  work->weights = ad_arena_floats(&arena, rows * BLOCK_KEYS);
  work->staged_keys = ad_arena_floats(&arena, is_readable_in_place(&p->k) ? 0 : BLOCK_KEYS * work->query_floats);
  work->staged_values = ad_arena_floats(&arena, is_readable_in_place(&p->v) ? 0 : BLOCK_KEYS * work->output_floats);
  return arena.used_bytes;
}

static int64_t scratch_bytes(const ad_attention_problem *p, int64_t rows) {
  return lay_out(&(decode){0}, p, rows, NULL);
}

// How many lanes of a row's last vector repeat the vector before.
static int64_t overlap_of(int64_t columns) { return columns > VEC_LANES ? -columns & (VEC_LANES - 1) : 0; }

static void start_row(const decode *work, int64_t index) {
  const ad_attention_problem *p = work->problem;
  const ad_attention_unit *unit = &work->task->unit;
  const ad_attention_row place = unit_row(unit, work->task->rows.first + index);
  work->rows[index] = (row_state){.max = -INFINITY, .place = place, .keys = keys_of_query(unit, place.query)};
  if (p->dropout_threshold) work->rows[index].dropout_key = dropout_key_of(unit, place);
  memset(work->outputs + index * work->output_floats, 0, (size_t)work->output_floats * sizeof(float));

  float *query = work->queries + index * work->query_floats, *last = query + work->query_floats - VEC_LANES;
  vec_store(last, vec_zero());
  load_row(query, p->q.dtype, query_address(&p->q, unit, place), p->q.strides[3], p->dim);
  const int overlap = (int)overlap_of(p->dim);
  vec_store(last, vec_keep(vec_lane_numbers() >= overlap, vec_load(last - overlap)));
  for (; query <= last; query += VEC_LANES) vec_store(query, vec_load(query) * work->rule.query_factor);
}

static void finish(const decode *work, int64_t index) {
  float *output = work->outputs + index * work->output_floats, *last = output + work->output_floats - VEC_LANES;
  vec_store(last - overlap_of(work->problem->value_dim), vec_load(last));
  const row_state *row = &work->rows[index];
  finish_row(work->task, &work->rule, work->task->rows.first + index, row->max, vec_sum(row->sums), output);
}

static block_view view_block(const decode *work, const anydim_tensor *tensor, ad_range keys, float *staged) {
  const int count = (int)range_size(keys), columns = (int)max_i64(tensor->shape[3], VEC_LANES);
  if (is_readable_in_place(tensor))
    return (block_view){key_address(tensor, &work->task->unit, keys.first),
                        tensor->strides[2] * dtype_bytes(tensor->dtype), tensor->dtype, count, columns};
  for (int key = 0; key < count; key++) {
    const void *row = key_address(tensor, &work->task->unit, keys.first + key);
    vec_store(staged + key * columns, vec_zero());
    load_row(staged + key * columns, tensor->dtype, row, tensor->strides[3], tensor->shape[3]);
  }
  return (block_view){(const char *)staged, columns * (int64_t)sizeof(float), ANYDIM_F32, count, columns};
}

static upcoming rows_from(const decode *work, const anydim_tensor *tensor, int64_t key) {
  if (key >= work->task->unit.keys || tensor->strides[3] != 1) return (upcoming){0};
  const int64_t bytes = dtype_bytes(tensor->dtype);
  return (upcoming){key_address(tensor, &work->task->unit, key), tensor->strides[2] * bytes, tensor->shape[3] * bytes};
}

INLINE void prefetch_keys(const upcoming *next, int first, int end) {
  for (int key = first; key < end; key++)
    for (int64_t byte = 0; byte < next->row_bytes; byte += AD_CACHE_LINE_BYTES)
      prefetch_l1(next->data, key * next->key_bytes + byte);
}

// Up to PASS_ROWS rows against a block.
typedef struct {
  block_view block;
  upcoming next;
  float *rows; // The queries, or the outputs.
  int64_t row_floats;
  float *weights;
  const float *carry;
} pass;

// weights[r][key] = queries[r] · K[key]. Keys past the block's end repeat its last.
INLINE void multiply_keys(anydim_dtype dtype, int rows, const pass *work) {
  const int at_once = (int)min_i64(SUMS / (rows == 3 ? 4 : rows), min_i64(VEC_LANES, 8));
  const block_view k = work->block;
  const int last = k.columns - VEC_LANES;
  for (int first = 0; first < k.keys; first += VEC_LANES) {
    vec products[PASS_ROWS][VEC_LANES];
    for (int key = 0; key < VEC_LANES; key += at_once) {
      prefetch_keys(&work->next, first + key, first + key + at_once);
      const char *starts[8];
      vec sums[PASS_ROWS][8];
      UNROLL for (int i = 0; i < at_once; i++) {
        starts[i] = k.data + min_i64(first + key + i, k.keys - 1) * k.key_bytes;
        const vec lanes = vec_load_as(dtype, starts[i], last);
        UNROLL for (int r = 0; r < rows; r++) sums[r][i] =
            lanes * vec_load(work->rows + (r + 1) * work->row_floats - VEC_LANES);
      }
      for (int64_t column = 0; column < last; column += VEC_LANES) {
        vec queries[PASS_ROWS];
        UNROLL for (int r = 0; r < rows; r++) queries[r] = vec_load(work->rows + r * work->row_floats + column);
        UNROLL for (int i = 0; i < at_once; i++) {
          const vec lanes = vec_load_as(dtype, starts[i], column);
          UNROLL for (int r = 0; r < rows; r++) sums[r][i] = vec_fma(lanes, queries[r], sums[r][i]);
        }
      }
      UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int i = 0; i < at_once; i++) products[r][key + i] = sums[r][i];
      }
    }
    UNROLL for (int r = 0; r < rows; r++) vec_store(work->weights + r * BLOCK_KEYS + first, vec_sums(products[r]));
  }
}

// outputs[r] = outputs[r] * carry[r] + sum over keys of weights[r][key] * V[key].
INLINE void multiply_values(anydim_dtype dtype, int rows, const pass *work) {
  const int at_once = (int)min_i64(SUMS / (rows == 3 ? 4 : rows), 8);
  const block_view v = work->block;
  const int64_t last = v.columns - VEC_LANES;
  const int share = (int)divide_up(BLOCK_KEYS, divide_up(work->row_floats, at_once * VEC_LANES));
  for (int first = 0, fetched = 0; first < work->row_floats; first += at_once * VEC_LANES, fetched += share) {
    prefetch_keys(&work->next, fetched, (int)min_i64(fetched + share, BLOCK_KEYS));
    int64_t columns[8];
    vec sums[PASS_ROWS][8];
    UNROLL for (int i = 0; i < at_once; i++) {
      columns[i] = min_i64(first + i * VEC_LANES, last);
      UNROLL for (int r = 0; r < rows; r++) sums[r][i] = vec_zero();
    }
    for (int64_t key = 0; key < v.keys; key++) {
      vec weights[PASS_ROWS];
      UNROLL for (int r = 0; r < rows; r++) weights[r] = vec_splat(work->weights[r * BLOCK_KEYS + key]);
      UNROLL for (int i = 0; i < at_once; i++) {
        const vec lanes = vec_load_as(dtype, v.data + key * v.key_bytes, columns[i]);
        UNROLL for (int r = 0; r < rows; r++) sums[r][i] = vec_fma(lanes, weights[r], sums[r][i]);
      }
    }
    UNROLL for (int i = 0; i < at_once; i++) {
      if (first + i * VEC_LANES >= work->row_floats) break;
      UNROLL for (int r = 0; r < rows; r++) {
        float *output = work->rows + r * work->row_floats + first + i * VEC_LANES;
        vec_store(output, vec_fma(vec_load(output), vec_splat(work->carry[r]), sums[r][i]));
      }
    }
  }
}

typedef enum { KEYS, VALUES } operand;

INLINE void multiply_as(operand which, anydim_dtype dtype, int rows, const pass *work) {
  UNROLL for (int count = 1; count <= PASS_ROWS; count++) {
    if (rows == count && which == KEYS) multiply_keys(dtype, count, work);
    if (rows == count && which == VALUES) multiply_values(dtype, count, work);
  }
}

// All the rows, in passes. The first brings the block into the cache, and asks for the next.
static void multiply(operand which, int64_t rows, pass work) {
  for (; rows > 0; rows -= PASS_ROWS) {
    const int count = (int)min_i64(rows, PASS_ROWS);
    switch (work.block.dtype) {
    case ANYDIM_F16: multiply_as(which, ANYDIM_F16, count, &work); break;
    case ANYDIM_BF16: multiply_as(which, ANYDIM_BF16, count, &work); break;
    default: multiply_as(which, ANYDIM_F32, count, &work); break;
    }
    work.next = (upcoming){0};
    work.rows += count * work.row_floats;
    work.weights += count * BLOCK_KEYS;
    work.carry += count;
  }
}

// Scores from products: the softcap, the mask, and -inf for the keys that the row does not see or the block lacks.
static void apply_rule(const decode *work, const row_state *row, ad_range block, float *scores) {
  const ad_attention_problem *p = work->problem;
  const bool masked = tensor_is_given(&p->mask);
  float mask[BLOCK_KEYS] = {0};
  if (masked)
    load_row(mask, p->mask.dtype, mask_address(&p->mask, &work->task->unit, row->place, block.first),
             p->mask.strides[3], range_size(block));
  const int32_t first = (int32_t)clamp_i64(row->keys.first - block.first, 0, range_size(block));
  const int32_t end = (int32_t)clamp_i64(row->keys.end - block.first, 0, range_size(block));
  for (int i = 0; i < BLOCK_KEYS; i += VEC_LANES) {
    const ivec keys = vec_lane_numbers() + i;
    vec x = i < end ? score_of(p, &work->rule, vec_load(scores + i)) : vec_zero();
    if (masked) x = apply_mask(p, x, vec_load(mask + i));
    vec_store(scores + i, vec_select((keys < first) | (keys >= end), vec_splat(-INFINITY), x));
  }
}

// One step of the online softmax. Returns the carry: what the new max does to all that was summed before.
static float weigh(const decode *work, row_state *row, ad_range block, float *weights) {
  enum { VECTORS = BLOCK_KEYS / VEC_LANES };
  const ad_attention_problem *p = work->problem;
  const float unit = work->rule.score_unit;
  if (work->rule.needs_logits || tensor_is_given(&p->mask) ||
      range_size(range_intersection(row->keys, block)) < BLOCK_KEYS)
    apply_rule(work, row, block, weights);

  vec x[VECTORS], largest = vec_splat(row->max);
  UNROLL for (int i = 0; i < VECTORS; i++) x[i] = vec_load(weights + i * VEC_LANES);
  UNROLL for (int i = 0; i < VECTORS; i++) largest = vec_max(x[i], largest);
  float carry = 1;
  if (vec_any(largest > row->max)) { // Rare after the first few blocks.
    const float max = vec_largest(largest);
    carry = exponential(vec_splat(row->max - max), unit)[0];
    row->max = max;
    row->sums *= carry;
  }
  UNROLL for (int i = 0; i < VECTORS; i++) x[i] -= shift_for(vec_splat(row->max));
  exponentials(VECTORS, x, unit);
  vec sum = x[0];
  UNROLL for (int i = 1; i < VECTORS; i++) sum += x[i];
  row->sums += sum;
  UNROLL for (int i = 0; i < VECTORS; i++) {
    if (p->dropout_threshold) {
      const uvec keys = (uvec)vec_lane_numbers() + (uint32_t)(block.first + i * VEC_LANES);
      x[i] = vec_keep(dropout_keeps(p, dropout_keys_splat(row->dropout_key), keys), x[i]);
    }
    vec_store(weights + i * VEC_LANES, x[i]);
  }
  return carry;
}

static void run(const ad_attention_task *task, void *scratch) {
  const ad_attention_problem *p = task->unit.problem;
  const int64_t rows = range_size(task->rows);
  decode work = {.task = task, .problem = p, .rule = score_rule_of(p)};
  lay_out(&work, p, rows, scratch);
  for (int64_t i = 0; i < rows; i++) start_row(&work, i);

  const ad_range keys = range_intersection(task->keys, keys_of_rows(&task->unit, task->rows));
  for (int64_t first = keys.first; first < keys.end; first += BLOCK_KEYS) {
    const ad_range block = {first, min_i64(first + BLOCK_KEYS, keys.end)};
    float carry[MAX_ROWS];
    multiply(KEYS, rows,
             (pass){view_block(&work, &p->k, block, work.staged_keys), rows_from(&work, &p->v, first), work.queries,
                    work.query_floats, work.weights, carry});
    for (int64_t i = 0; i < rows; i++) carry[i] = weigh(&work, &work.rows[i], block, work.weights + i * BLOCK_KEYS);
    multiply(VALUES, rows,
             (pass){view_block(&work, &p->v, block, work.staged_values), rows_from(&work, &p->k, block.end),
                    work.outputs, work.output_floats, work.weights, carry});
  }
  for (int64_t i = 0; i < rows; i++) finish(&work, i);
}

const ad_decode_loops PER_ISA(ad_decode_loops) = {
    .tile_rows = MAX_ROWS,
    .key_block = BLOCK_KEYS,
    .min_part_keys = 512,
    .scratch_bytes = scratch_bytes,
    .run = run,
    .merge = merge_rows,
};
