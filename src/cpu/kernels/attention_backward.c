// The gradients of attention's inputs, from the P and dS of attention_recompute.h. For each step of rows:
//
//   dVᵀ [dv, lane] += dOᵀ [dv, row] · P [row, lane]       for each tile of keys
//   dKᵀ [d, lane]  += Qᵀ [d, row] · dS [row, lane]        likewise
//   dQ [row, d]    += dS [row, key] · K [key, d]          once, over the span, with the head dim in the lanes
#include "anydim/attention.h"
#include "cpu/kernels/attention_product.h"
#include "cpu/kernels/attention_recompute.h"
#include "cpu/kernels/rows.h"

typedef struct {
  recompute core;
  const ad_attention_backward_problem *gradients;
  float *grad_key_tiles, *grad_value_tiles;
  float *transposed_queries, *transposed_grad_outs; // The step, in panels.
  float *key_columns;                               // [d / TILE_LANES] tiles, with a step for each key of the span.
  float *grad_query_columns;                        // Likewise, with a step for each row.
  float *key;                                       // On its way into key_columns.
} backward;

static int64_t lay_out(backward *work, const ad_attention_problem *p, void *scratch) {
  ad_arena arena = {scratch, 0};
  lay_out_recompute(&work->core, p, &arena);
  work->grad_key_tiles = ad_arena_floats(&arena, AD_SPAN_KEYS * p->dim);
  work->grad_value_tiles = ad_arena_floats(&arena, AD_SPAN_KEYS * p->value_dim);
  work->transposed_queries = ad_arena_floats(&arena, panel_floats(p->dim, transposed_steps(AD_STEP_ROWS)));
  work->transposed_grad_outs = ad_arena_floats(&arena, panel_floats(p->value_dim, transposed_steps(AD_STEP_ROWS)));
  work->key_columns = ad_arena_floats(&arena, AD_SPAN_KEYS * round_up(p->dim, TILE_LANES));
  work->grad_query_columns = ad_arena_floats(&arena, AD_STEP_ROWS * round_up(p->dim, TILE_LANES));
  work->key = ad_arena_floats(&arena, round_up(p->dim, TILE_LANES));
  return arena.used_bytes;
}

static int64_t scratch_bytes(const ad_attention_problem *p) {
  backward work;
  return lay_out(&work, p, NULL);
}

static bool is_finer_than_bf16(const anydim_tensor *tensor) {
  return tensor_is_given(tensor) && tensor->dtype != ANYDIM_BF16;
}

static bool runs_in_pairs(const ad_attention_backward_problem *g) {
  return attends_in_pairs(&g->forward) && !is_finer_than_bf16(&g->grad_out) && !is_finer_than_bf16(&g->grad_q) &&
         !is_finer_than_bf16(&g->grad_k) && !is_finer_than_bf16(&g->grad_v);
}

static void start(backward *work, const ad_backward_pass *pass, void *scratch) {
  work->core.pass = pass;
  work->core.paired = runs_in_pairs(pass->problem);
  work->gradients = pass->problem;
  lay_out(work, &pass->problem->forward, scratch);
}

static void start_rows(const ad_backward_pass *pass, const ad_attention_unit *unit, ad_range rows) {
  const ad_attention_problem *p = unit->problem;
  const anydim_tensor *grad_out = &pass->problem->grad_out;
  float outs[ANYDIM_MAX_HEAD_DIM], grads[ANYDIM_MAX_HEAD_DIM];
  vec_store(outs + round_down(p->value_dim - 1, VEC_LANES), vec_zero());
  vec_store(grads + round_down(p->value_dim - 1, VEC_LANES), vec_zero());
  for (int64_t row = rows.first; row < rows.end; row++) {
    const ad_attention_row place = unit_row(unit, row);
    load_row(outs, p->out.dtype, query_address(&p->out, unit, place), p->out.strides[3], p->value_dim);
    load_row(grads, grad_out->dtype, query_address(grad_out, unit, place), grad_out->strides[3], p->value_dim);
    vec sums = vec_zero();
    for (int i = 0; i < p->value_dim; i += VEC_LANES) sums = vec_fma(vec_load(outs + i), vec_load(grads + i), sums);
    *(float *)query_address(&pass->deltas, unit, place) = vec_sum(sums);
    if (tensor_is_given(&pass->sums_q))
      memset(query_address(&pass->sums_q, unit, place), 0, (size_t)p->dim * sizeof(float));
  }
}

static void finish_rows(const ad_backward_pass *pass, const ad_attention_unit *unit, ad_range rows) {
  const anydim_tensor *grad_q = &pass->problem->grad_q;
  for (int64_t row = rows.first; row < rows.end; row++) {
    const ad_attention_row place = unit_row(unit, row);
    store_row(grad_q->dtype, query_address(grad_q, unit, place), grad_q->strides[3],
              query_address(&pass->sums_q, unit, place), unit->problem->dim);
  }
}

static void pack_key_columns(const backward *work) {
  const recompute *core = &work->core;
  const anydim_tensor *k = &core->problem->k;
  const int64_t dim = core->problem->dim;
  memset(work->key + round_down(dim - 1, TILE_LANES), 0, TILE_LANES * sizeof(float));
  for (int64_t key = 0; key < range_size(core->keys); key++) {
    load_row(work->key, k->dtype, key_address(k, &core->unit, core->keys.first + key), k->strides[3], dim);
    for (int64_t d = 0; d < dim; d += TILE_LANES)
      memcpy(work->key_columns + d * AD_SPAN_KEYS + key * TILE_LANES, work->key + d, TILE_LANES * sizeof(float));
  }
  for (int64_t d = 0; core->paired && d < dim; d += TILE_LANES)
    pair_tile(work->key_columns + d * AD_SPAN_KEYS, range_size(core->keys));
}

static void pack_step(const recompute *core, float *panels, const row_list *rows) {
  pack_transposed_panels(panels, transposed_steps(AD_STEP_ROWS), rows);
  if (core->paired) pair_panels(panels, transposed_steps(AD_STEP_ROWS), rows->columns, rows->count);
}

// sums += the step's `panels` · `tile`, over `rows`. Uses up the tile.
static void add_to_keys(bool paired, float *sums, int64_t dim, const float *panels, float *tile, ad_range rows) {
  if (paired) pair_tile(tile, range_size(rows));
  float ones[TILE_LANES];
  UNROLL for (int i = 0; i < TILE_LANES; i += VEC_LANES) vec_store(ones + i, vec_splat(1));
  multiply_panels(&(tile_product){.panels = panels + floats_for_steps(paired, rows.first) * PANEL_ROWS,
                                  .panel_steps = transposed_steps(AD_STEP_ROWS),
                                  .tile = tile,
                                  .out = sums,
                                  .carry = ones,
                                  .rows = (int)dim,
                                  .steps = (int)range_size(rows),
                                  .vectors = TILE_VECTORS,
                                  .transposed = true,
                                  .paired = paired});
}

// One tile of dQ's columns. Each panel of rows takes just the keys that it sees, which are the ones that have a dS.
// A short last panel is multiplied whole: its spare rows were zeroed, and their results are never read.
INLINE void multiply_key_columns(bool paired, int vectors, const recompute *core, const float *columns, float *out) {
  for (int row = 0; row < core->rows; row += PANEL_ROWS) {
    const ad_range seen = {core->row_keys[row].first, core->row_keys[min_i64(row + PANEL_ROWS, core->rows) - 1].end};
    const ad_range keys = range_intersection(seen, core->keys);
    if (range_size(keys) == 0) {
      memset(out + row * TILE_LANES, 0, sizeof(float[PANEL_ROWS][TILE_LANES]));
      continue;
    }
    const int64_t first = round_down(keys.first, paired ? 2 : 1),
                  skipped = floats_for_steps(paired, first - core->keys.first);
    const tile_product product = {.tile = columns + skipped * TILE_LANES, .steps = (int)(keys.end - first)};
    multiply_panel(paired, PANEL_ROWS, vectors, (spacing){.row = SPAN_ROW_FLOATS, .step = 1}, &product,
                   core->span_rows + row * SPAN_ROW_FLOATS + skipped, out + row * TILE_LANES);
  }
}

INLINE void multiply_keys(bool paired, const backward *work) {
  const recompute *core = &work->core;
  memset(core->span_rows + core->rows * SPAN_ROW_FLOATS, 0,
         (size_t)(round_up(core->rows, PANEL_ROWS) - core->rows) * SPAN_ROW_FLOATS * sizeof(float));
  for (int64_t d = 0; d < core->problem->dim; d += TILE_LANES) {
    const float *columns = work->key_columns + d * AD_SPAN_KEYS;
    if (core->problem->dim - d <= VEC_LANES)
      multiply_key_columns(paired, 1, core, columns, work->grad_query_columns + d * AD_STEP_ROWS);
    else
      multiply_key_columns(paired, TILE_VECTORS, core, columns, work->grad_query_columns + d * AD_STEP_ROWS);
  }
}

static void add_to_queries(const backward *work) {
  const recompute *core = &work->core;
  const int dim = (int)core->problem->dim;
  const vec scale = vec_splat(core->problem->scale);
  for (int row = 0; row < core->rows; row++) {
    float *sums = query_address(&core->pass->sums_q, &core->unit, core->places[row]);
    for (int d = 0; d < dim; d += VEC_LANES) {
      const int lane = d % TILE_LANES;
      const vec terms = vec_load(work->grad_query_columns + (d - lane) * AD_STEP_ROWS + row * TILE_LANES + lane);
      if (d + VEC_LANES <= dim)
        vec_store(sums + d, vec_fma(terms, scale, vec_load(sums + d)));
      else
        vec_store_first(sums + d, vec_fma(terms, scale, vec_load_first(sums + d, dim - d)), dim - d);
    }
  }
}

// What this step adds to, and what the next one packs.
static void expect_rows(recompute *core, int64_t first_seen) {
  const ad_backward_pass *pass = core->pass;
  const ad_range next = {max_i64(core->first_row - AD_STEP_ROWS, first_seen), core->first_row};
  expect_queries(&core->upcoming, &core->problem->q, &core->unit, next);
  expect_queries(&core->upcoming, &pass->problem->grad_out, &core->unit, next);
  if (tensor_is_given(&pass->sums_q))
    expect_queries(&core->upcoming, &pass->sums_q, &core->unit,
                   (ad_range){core->first_row, core->first_row + core->rows});
  core->upcoming.per_turn = 2;
}

static void run_step(backward *work) {
  recompute *core = &work->core;
  const int64_t dim = core->problem->dim, value_dim = core->problem->value_dim;
  const bool for_k = tensor_is_given(&work->gradients->grad_k), for_v = tensor_is_given(&work->gradients->grad_v);
  if (for_k) pack_step(core, work->transposed_queries, &core->queries);
  if (for_v) pack_step(core, work->transposed_grad_outs, &core->grad_outs);
  for (int tile = 0; tile < tiles_of_span(core); tile++) {
    const ad_range rows = recompute_tile(core, tile, FOR_INPUTS);
    if (range_size(rows) == 0) continue;
    const int64_t key = tile * TILE_LANES;
    if (for_k)
      add_to_keys(core->paired, work->grad_key_tiles + key * dim, dim, work->transposed_queries, core->gradients, rows);
    if (for_v)
      add_to_keys(core->paired, work->grad_value_tiles + key * value_dim, value_dim, work->transposed_grad_outs,
                  core->weights, rows);
  }
}

// Keys beyond kv_lengths get zeros.
static void store_keys(const recompute *core, const anydim_tensor *to, const float *tiles, float scale, ad_range keys) {
  if (!tensor_is_given(to)) return;
  for (int64_t first = 0; first < range_size(keys); first += VEC_LANES) {
    row_targets rows = {.dtype = to->dtype, .stride = to->strides[3], .columns = (int)to->shape[3]};
    for (int64_t i = first; i < min_i64(first + VEC_LANES, range_size(keys)); i++) {
      rows.starts[rows.count] = key_address(to, &core->unit, keys.first + i);
      rows.factors[rows.count++] = i < range_size(core->keys) ? scale : 0;
    }
    unpack_tile(&rows, tiles + round_down(first, TILE_LANES) * rows.columns + first % TILE_LANES);
  }
}

static void run_span(const ad_span_task *task, void *scratch) {
  const ad_attention_problem *p = task->unit.problem;
  const bool for_q = tensor_is_given(&task->pass->sums_q);
  backward work;
  start(&work, task->pass, scratch);
  load_span(&work.core, &task->unit, task->keys);
  const size_t lanes = (size_t)tiles_of_span(&work.core) * TILE_LANES;
  memset(work.grad_key_tiles, 0, lanes * (size_t)p->dim * sizeof(float));
  memset(work.grad_value_tiles, 0, lanes * (size_t)p->value_dim * sizeof(float));
  if (for_q) pack_key_columns(&work);

  const int64_t steps = divide_up(p->queries * p->group, AD_STEP_ROWS);
  const ad_range seen = lanes ? rows_of_keys(&task->unit, work.core.keys) : (ad_range){0};
  for (int64_t step = divide_up(seen.end, AD_STEP_ROWS) - 1; step >= seen.first / AD_STEP_ROWS; step--) {
    const ad_range rows = range_intersection(seen, (ad_range){step * AD_STEP_ROWS, (step + 1) * AD_STEP_ROWS});
    if (range_size(rows) == 0) continue;
    load_step(&work.core, rows.first, 1, (int)range_size(rows));
    expect_rows(&work.core, seen.first);
    run_step(&work);
    if (!for_q) continue;
    if (VEC_HAS_PAIRS && work.core.paired)
      multiply_keys(true, &work);
    else
      multiply_keys(false, &work);
    if (task->steps_before) ad_wait_for(task->steps_before, steps - step);
    add_to_queries(&work);
    atomic_store(task->steps, steps - step);
  }
  store_keys(&work.core, &work.gradients->grad_k, work.grad_key_tiles, p->scale, task->keys);
  store_keys(&work.core, &work.gradients->grad_v, work.grad_value_tiles, 1, task->keys);
  if (for_q && task->steps_before) ad_wait_for(task->steps_before, steps);
  atomic_store(task->steps, steps);
}

// What an index of grad_mask stands for along an axis of `size`: itself, or the whole axis if the mask broadcasts.
static ad_range stretch(const anydim_tensor *grad_mask, int axis, ad_range own, int64_t size) {
  return grad_mask->shape[axis] == 1 ? (ad_range){0, size} : own;
}

static void sum_mask_block(recompute *core, const ad_mask_task *task) {
  const ad_attention_problem *p = core->problem;
  const anydim_tensor *grad_mask = &task->pass->problem->grad_mask;
  const ad_range batches = stretch(grad_mask, 0, (ad_range){task->batch, task->batch + 1}, p->batch);
  const ad_range heads = stretch(grad_mask, 1, (ad_range){task->head, task->head + 1}, p->heads);
  const ad_range queries = stretch(grad_mask, 2, task->queries, p->queries);
  for (int64_t batch = batches.first; batch < batches.end; batch++)
    for (int64_t head = heads.first; head < heads.end; head++) {
      const ad_attention_unit unit = attention_unit(p, batch * p->kv_heads + head / p->group);
      load_span(core, &unit, task->keys);
      for (int64_t query = queries.first; query < queries.end; query += AD_STEP_ROWS) {
        load_step(core, query * p->group + head % p->group, p->group, (int)min_i64(queries.end - query, AD_STEP_ROWS));
        for (int tile = 0; tile < tiles_of_span(core); tile++) recompute_tile(core, tile, FOR_MASK);
      }
    }
}

// A mask that broadcasts gathers its gradient from many units. Recomputing dS for a block of it costs two more
// products, and in return the sum has one order, one owner, and no f32 copy of the mask's size.
static void run_mask_block(const ad_mask_task *task, void *scratch) {
  const anydim_tensor *grad_mask = &task->pass->problem->grad_mask;
  backward work;
  start(&work, task->pass, scratch);
  float *sums = work.core.span_rows;
  memset(sums, 0, sizeof(float[AD_STEP_ROWS][SPAN_ROW_FLOATS]));
  // A mask that is the same for all of a row's keys changes nothing in a softmax: its gradient is exactly 0.
  if (grad_mask->shape[3] > 1) sum_mask_block(&work.core, task);
  if (grad_mask->shape[2] == 1)
    for (int row = 1; row < AD_STEP_ROWS; row++)
      for (int key = 0; key < AD_SPAN_KEYS; key++) sums[key] += sums[row * SPAN_ROW_FLOATS + key];

  const int64_t *strides = grad_mask->strides;
  const int64_t corner = task->batch * strides[0] + task->head * strides[1] + task->keys.first * strides[3];
  for (int64_t query = task->queries.first; query < task->queries.end; query++, sums += SPAN_ROW_FLOATS)
    store_row(grad_mask->dtype, tensor_at(grad_mask, corner + query * strides[2]), strides[3], sums,
              range_size(task->keys));
}

const ad_backward_loops PER_ISA(ad_backward_loops) = {
    .scratch_bytes = scratch_bytes,
    .start_rows = start_rows,
    .run_span = run_span,
    .finish_rows = finish_rows,
    .run_mask_block = run_mask_block,
};
