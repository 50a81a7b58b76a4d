// Forward attention for decoding: too few query rows to fill the lanes, and limited by memory. K and V are read in
// place, once for all the query heads that share them, and the next block of both is prefetched during the products.
#include "cpu/kernels/attention_cache.h"
#include "cpu/kernels/attention_mask.h"
#include "cpu/kernels/attention_softmax.h"
#include "cpu/kernels/rows.h"

enum { MAX_ROWS = 2 * VEC_LANES }; // Beyond this, prefill fills two thirds of its lanes, and is as fast at any dim.
_Static_assert((int)MAX_ROWS <= (int)AD_MOST_DECODE_ROWS, "the backward pass takes as many rows");

typedef struct {
  float max, alibi_rate;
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
  cache_reader *keys, *values;
} decode;

static int64_t lay_out(decode *work, const ad_attention_problem *p, int64_t rows, void *scratch) {
  ad_arena arena = {scratch, 0};
  work->query_floats = round_up(p->dim, VEC_LANES);
  work->output_floats = round_up(p->value_dim, VEC_LANES);
  work->rows = ad_arena_take(&arena, rows, sizeof(row_state));
  work->queries = ad_arena_floats(&arena, rows * work->query_floats);
  work->outputs = ad_arena_floats(&arena, rows * work->output_floats);
  work->weights = ad_arena_floats(&arena, rows * BLOCK_KEYS);
  work->keys = ad_arena_take(&arena, 1, reader_bytes(&p->k));
  work->values = ad_arena_take(&arena, 1, reader_bytes(&p->v));
  return arena.used_bytes;
}

static int64_t scratch_bytes(const ad_attention_problem *p, int64_t rows) {
  return lay_out(&(decode){0}, p, rows, NULL);
}

static void start_row(const decode *work, int64_t index) {
  const ad_attention_problem *p = work->problem;
  const ad_subproblem *subproblem = &work->task->subproblem;
  const ad_attention_row place = place_of_row(subproblem, work->task->rows.first + index);
  work->rows[index] = (row_state){.max = -INFINITY,
                                  .alibi_rate = alibi_rate(&work->rule, subproblem, place.head),
                                  .place = place,
                                  .keys = keys_of_query(subproblem, place.query)};
  if (p->dropout_threshold) work->rows[index].dropout_key = dropout_key_of(subproblem, place);
  memset(work->outputs + index * work->output_floats, 0, (size_t)work->output_floats * sizeof(float));
  load_query(work->queries + index * work->query_floats, &p->q, query_address(&p->q, subproblem, place),
             work->rule.query_factor);
}

static void finish(const decode *work, int64_t index) {
  float *output = work->outputs + index * work->output_floats;
  close_overlap(output, work->problem->value_dim);
  const row_state *row = &work->rows[index];
  finish_row(work->task, &work->rule, work->task->rows.first + index, row->max, vec_sum(row->sums), output);
}

// Scores from products: the rule, the mask, and -inf for the keys that the row does not see or the block lacks.
INLINE void apply_rule(int vectors, const decode *work, const row_state *row, ad_range block, vec scores[]) {
  const ad_attention_problem *p = work->problem;
  const bool masked = tensor_is_given(&p->mask);
  float mask[BLOCK_KEYS];
  if (masked) {
    UNROLL for (int i = 0; i < vectors; i++) vec_store(mask + i * VEC_LANES, vec_zero());
    load_row(mask, p->mask.dtype, mask_address(&p->mask, &work->task->subproblem, row->place, block.first),
             p->mask.strides[3], range_size(block));
  }
  const ad_range seen = range_intersection(row->keys, block);
  const vec distances =
      distance_to_key(&work->task->subproblem, row->place.query, block.first) - vec_float_lane_numbers();
  UNROLL for (int i = 0; i < vectors; i++) {
    const int64_t first_key = block.first + i * VEC_LANES;
    const score_terms terms = {vec_splat(row->alibi_rate), distances - (float)(i * VEC_LANES),
                               .mask = masked ? mask + i * VEC_LANES : NULL};
    if (first_key < seen.end) scores[i] = score_of(&work->rule, scores[i], terms);
    if (range_size(seen) < vectors * VEC_LANES) scores[i] = keep_seen_keys(scores[i], first_key, seen);
  }
}

// The online softmax's update for one block. Returns the carry, exp(old max - new max), which rescales the output.
INLINE float weigh_row(int vectors, const decode *work, row_state *row, ad_range block, float *weights) {
  const ad_attention_problem *p = work->problem;
  const float logit_scale = work->rule.logit_scale;
  vec x[BLOCK_VECTORS], largest = vec_splat(row->max);
  UNROLL for (int i = 0; i < vectors; i++) x[i] = vec_load(weights + i * VEC_LANES);
  if (edits_every_score(&work->rule) || tensor_is_given(&p->mask) ||
      range_size(range_intersection(row->keys, block)) < vectors * VEC_LANES)
    apply_rule(vectors, work, row, block, x);

  UNROLL for (int i = 0; i < vectors; i++) largest = vec_max(x[i], largest);
  float carry = 1;
  if (vec_any(largest > row->max)) { // Rare after the first few blocks.
    const float max = vec_largest(largest);
    carry = row->max == -INFINITY ? 0 : exponential(vec_splat(row->max - max), logit_scale)[0];
    row->max = max;
    row->sums *= carry;
  }
  UNROLL for (int i = 0; i < vectors; i++) x[i] -= shift_for(vec_splat(row->max));
  exponentials(vectors, x, logit_scale);
  vec sum = x[0];
  UNROLL for (int i = 1; i < vectors; i++) sum += x[i];
  row->sums += sum;
  UNROLL for (int i = 0; i < vectors; i++) {
    if (p->dropout_threshold) {
      const uvec keys = (uvec)vec_lane_numbers() + (uint32_t)(block.first + i * VEC_LANES);
      x[i] = vec_keep(dropout_keeps(p, dropout_keys_splat(row->dropout_key), keys), x[i]);
    }
    vec_store(weights + i * VEC_LANES, x[i]);
  }
  return carry;
}

INLINE void weigh_rows(int vectors, const decode *work, ad_range block, float carry[]) {
  for (int64_t i = 0; i < range_size(work->task->rows); i++)
    carry[i] = weigh_row(vectors, work, &work->rows[i], block, work->weights + i * BLOCK_KEYS);
}

// A short block takes fewer exponentials.
static void weigh(const decode *work, ad_range block, float carry[]) {
  if (range_size(block) <= VEC_LANES)
    weigh_rows(1, work, block, carry);
  else if (range_size(block) <= BLOCK_KEYS / 2)
    weigh_rows(BLOCK_VECTORS / 2, work, block, carry);
  else
    weigh_rows(BLOCK_VECTORS, work, block, carry);
}

// The keys that are read after `block`: the task's next, or else the first of the thread's next task.
static ad_range keys_after(const ad_attention_task *task, ad_range block, int64_t end,
                           const ad_subproblem **subproblem) {
  ad_range keys = {block.end, end};
  *subproblem = &task->subproblem;
  if (block.end == end && task->next && task->next->subproblem.problem == task->subproblem.problem) {
    keys = task->next->keys;
    *subproblem = &task->next->subproblem;
  }
  return (ad_range){keys.first, min_i64(keys.first + BLOCK_KEYS, keys.end)};
}

static void run(const ad_attention_task *task, void *scratch) {
  const ad_attention_problem *p = task->subproblem.problem;
  const int64_t rows = range_size(task->rows);
  decode work = {.task = task, .problem = p, .rule = score_rule_of(p)};
  lay_out(&work, p, rows, scratch);
  for (int64_t i = 0; i < rows; i++) start_row(&work, i);

  // Skip the keys at either end that the mask removes from every row, such as a static cache's unused part.
  const ad_range seen = range_intersection(task->keys, keys_of_rows(&task->subproblem, task->rows));
  const bool trims = tensor_is_given(&p->mask) && range_size(seen) > VEC_LANES;
  const ad_range keys = trims ? trim_masked_keys(&task->subproblem, task->rows, seen) : seen;
  for (int64_t first = keys.first; first < keys.end; first += BLOCK_KEYS) {
    const ad_range block = {first, min_i64(first + BLOCK_KEYS, keys.end)};
    float carry[AD_MOST_DECODE_ROWS];
    const ad_subproblem *subproblem;
    const ad_range next = keys_after(task, block, keys.end, &subproblem);
    stream_product product = {.keys_ahead = look_ahead(work.keys, &p->k, subproblem, next, (int)rows),
                              .values_ahead = look_ahead(work.values, &p->v, subproblem, next, (int)rows),
                              .rows = (int)rows,
                              .weights = work.weights,
                              .carry = carry};
    // On few keys, much of what the next task touches is its own rows.
    if (subproblem != &task->subproblem && rows > PASS_ROWS && 4 * rows > range_size(next)) {
      add_rows_ahead(product.keys_ahead, &p->q, task->next);
      if (!task->next->partials) add_rows_ahead(product.values_ahead, &p->out, task->next);
    }
    product.block = read_block(work.keys, &p->k, &task->subproblem, block);
    product.vectors = work.queries;
    multiply_by_keys(&product);
    weigh(&work, block, carry);
    product.block = read_block(work.values, &p->v, &task->subproblem, block);
    product.vectors = work.outputs;
    multiply_by_values(&product);
  }
  for (int64_t i = 0; i < rows; i++) finish(&work, i);
}

const ad_decode_loops PER_ISA(ad_decode_loops) = {
    .lanes = VEC_LANES,
    .tile_rows = MAX_ROWS,
    .max_task_tiles = 1,
    .key_block = BLOCK_KEYS,
    .part_keys = 512,
    .scratch_bytes = scratch_bytes,
    .run = run,
    .merge = merge_rows,
};
